"""Which row groups a filter cannot exclude, by pyarrow's reading of their statistics."""

import pyarrow as pa
import pyarrow.compute as pc

from dungeon_batch.parquet.footer import MAGIC, Footer


def matching_groups(
    footer: Footer, expression: pc.Expression, schema: pa.Schema, known: pc.Expression
) -> list[int]:
    """`schema` has the filter's columns, and `known` holds for every row of the file."""
    import pyarrow.dataset as ds  # slow to load, and only `read` needs it

    footer_alone = MAGIC + footer.thrift + len(footer.thrift).to_bytes(4, "little") + MAGIC
    fragment = ds.ParquetFileFormat().make_fragment(pa.py_buffer(footer_alone), partition_expression=known)
    try:
        return [group.id for group in fragment.subset(expression, schema).row_groups]
    except pa.ArrowException:  # statistics of a type that it cannot compare
        return list(range(len(footer.group_rows)))
