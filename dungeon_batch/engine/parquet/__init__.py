"""Read and write Parquet: footers, Thrift, pages and column chunks."""
