"""Parquet's insides: footers, Thrift, pages, readers and writers. Nothing here knows about jobs."""
