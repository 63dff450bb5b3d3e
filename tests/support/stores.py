"""The file systems that the docs call tested, and a file to put on them."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

WRITABLE = ["local", "memory", "s3", "ftp"]
READABLE = [*WRITABLE, "http", "https"]


def one_cell(cell):
    """Files of one size, whatever the cell."""
    pq.write_table(pa.table({"dungeon": [[[cell]]]}), stream := io.BytesIO(), compression="none")
    return stream.getvalue()
