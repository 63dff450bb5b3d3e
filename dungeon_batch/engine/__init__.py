"""General machinery that knows nothing of dungeons: Parquet, storage, Dask and Numba."""
