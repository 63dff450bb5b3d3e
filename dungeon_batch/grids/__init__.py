"""Arrow columns to batches of grids and back; a module for each encoding."""
