"""Whether a footer agrees with itself and with its file.

pyarrow trusts a footer: it stops at a row count that is too low, and some contradictions abort the process.
"""

from collections.abc import Sequence

from dungeon_batch.errors import quoted
from dungeon_batch.parquet import thrift
from dungeon_batch.parquet.structs import Codec, ColumnChunk, FileMetaData, Physical, Statistics
from dungeon_batch.parquet.thrift import Malformed
from dungeon_batch.parquet.tree import Leaf

_DATA_START = 4  # after the magic number
_CODECS, _PHYSICAL_TYPES = frozenset(Codec), frozenset(Physical)
_WIDTHS: dict[int | None, int] = {
    Physical.BOOLEAN: 1,
    Physical.INT32: 4,
    Physical.INT64: 8,
    Physical.INT96: 12,
    Physical.FLOAT: 4,
    Physical.DOUBLE: 8,
    Physical.BYTE_ARRAY: 0,
}


def check(footer: FileMetaData, leaves: Sequence[Leaf], data_size: int) -> None:
    """Raise Malformed at the first contradiction. The file's own row count is wrong in some valid files."""
    spans = [(0, _DATA_START), (data_size, data_size)]
    for number, group in enumerate(footer.row_groups):
        if group.num_rows < 0:
            raise Malformed(f"row group {number} has a negative number of rows")
        if len(group.columns) != len(leaves) and (group.columns or group.num_rows):
            raise Malformed(f"row group {number} has {len(group.columns)} of {len(leaves)} columns")
        for chunk, leaf in zip(group.columns, leaves, strict=False):
            if fault := _fault(chunk, leaf, group.num_rows):
                name = quoted(leaf.path[0].decode())
                raise Malformed(f"in row group {number}, column {name} {fault}")
            if group.num_rows:
                start = chunk.meta_data.start
                spans.append((start, start + chunk.meta_data.total_compressed_size))
    reached = 0
    for start, end in sorted(spans):
        if not reached <= start <= end <= data_size:
            raise Malformed("its column chunks overlap, or reach outside its data")
        reached = end


def _fault(chunk: ColumnChunk, leaf: Leaf, rows: int) -> str | None:
    stated = chunk.meta_data
    if stated.type != leaf.element.type or stated.type not in _PHYSICAL_TYPES:
        return "has another type than the schema says"
    # Writers differ on where a name with dots is split.
    if stated.path_in_schema and b".".join(stated.path_in_schema) != b".".join(leaf.path):
        return "has another name than the schema says"
    if stated.codec not in _CODECS:
        return f"has the compression {stated.codec}, which does not exist"
    if chunk.crypto_metadata is not None:
        return "has a key, in a file with no encryption"
    if stated.num_values < rows or (stated.num_values > rows and not (rows and leaf.max_repetition)):
        return f"has {stated.num_values:,} values for {rows:,} rows"
    if stated.total_uncompressed_size < 0:
        return "has a negative size"
    if sizes := stated.size_statistics:
        fits = (
            len(sizes.repetition_level_histogram or ()) in (0, leaf.max_repetition + 1)
            and len(sizes.definition_level_histogram or ()) in (0, leaf.max_definition + 1)
            and (sizes.unencoded_byte_array_data_bytes is None or stated.type == Physical.BYTE_ARRAY)
        )
        if not fits:
            return "has statistics that do not fit the schema"
    return None


def readable_statistics(stored: bytes | None, leaf: Leaf) -> bytes | None:
    """None if a bound is too short for its type. pyarrow would then fail to read the column's sound pages."""
    width = _WIDTHS.get(leaf.element.type, leaf.element.type_length or 0)
    if stored is None or not width:
        return stored
    stated = thrift.decode(Statistics, stored)[0]
    bounds = stated.min, stated.max, stated.min_value, stated.max_value
    return stored if all(bound is None or len(bound) >= width for bound in bounds) else None
