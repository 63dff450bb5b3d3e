"""Data in memory: read and solve pandas, Polars, Arrow and Dask frames, and NumPy arrays."""
