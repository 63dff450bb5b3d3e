"""Which row groups a filter cannot exclude, by pyarrow's reading of their statistics."""

from itertools import product
from typing import TYPE_CHECKING

import pyarrow as pa

from dungeon_batch.parquet.footer import Footer, framed
from dungeon_batch.parquet.refusals import MAGIC

if TYPE_CHECKING:
    import pyarrow.compute as pc


def matching_groups(
    footer: Footer, expression: "pc.Expression", schema: pa.Schema, known: "pc.Expression"
) -> list[int]:
    """`schema` has the filter's columns, and `known` holds for every row of the file."""
    import pyarrow.dataset as ds  # slow to load, and only `read` needs it

    footer_alone = MAGIC + framed(footer.thrift)
    fragment = ds.ParquetFileFormat().make_fragment(pa.py_buffer(footer_alone), partition_expression=known)
    try:
        matching = {group.id for group in fragment.subset(expression, schema).row_groups}
    except pa.ArrowException:  # statistics of a type that it cannot compare
        return list(range(len(footer.group_rows)))
    return sorted(matching | _groups_of_zeros(footer, schema))


def _groups_of_zeros(footer: Footer, schema: pa.Schema) -> set[int]:
    """Where floats run from -0.0 to 0.0, pyarrow takes all for -0.0, and `isin([0.0])` would lose the others."""
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    leaves = [leaf.number for name in floats for leaf in footer.columns.leaves.get(name, [])]
    groups = set()
    for group, leaf in product(range(len(footer.group_rows)), leaves):
        statistics = footer.metadata.row_group(group).column(leaf).statistics
        if statistics and statistics.has_min_max and statistics.min_raw == statistics.max_raw == 0:
            groups.add(group)
    return groups
