"""The routes of the server, in one module for each group of pages."""
