"""Local and remote file systems behind one interface."""
