"""File I/O and validation of user-written documents, with errors that name the file and line."""
