"""Table formats, such as Delta Lake, whose logs say which files in a directory are current ("live")."""
