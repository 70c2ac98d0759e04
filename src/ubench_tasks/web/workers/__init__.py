"""Worker processes, in which runs and trials execute the current version of the user's code."""
