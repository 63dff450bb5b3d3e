"""General machinery that knows nothing of this package's subject: Parquet, storage, Dask and Numba."""
