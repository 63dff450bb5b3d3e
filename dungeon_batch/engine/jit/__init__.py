"""Compiled loops: NumPy arrays in, the caller's arrays filled. No Arrow, no Dask."""
