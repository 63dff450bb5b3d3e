"""Table formats, whose logs say which of the files in a directory are the data."""
