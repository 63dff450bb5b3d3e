"""Decode an Arrow column into a batch of grids. `layout` detects the encoding, and `decode` dispatches on it."""
