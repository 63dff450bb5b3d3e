"""The command line: flags, config files, and the one place where errors become messages."""
