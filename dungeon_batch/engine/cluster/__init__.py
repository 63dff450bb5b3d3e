"""Dask: starting or reaching a cluster, and running tasks on it. Nothing here knows about files."""
