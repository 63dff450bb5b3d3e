"""The `report` and `show` commands, and the terminal text of every command's result."""
