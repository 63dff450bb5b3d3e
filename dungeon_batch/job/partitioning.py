"""`partition_by`: hive keys of the input become directories of the output."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, listed, quoted
from dungeon_batch.grids import buffers
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option


def partition_of(settings: SolveSettings, source: Source) -> Keys:
    """Return the directories that a file's results go to. A key that it lacks is null."""
    values = {key.lower(): value for key, value in source.keys} if settings.partition_by else {}
    return tuple((key, values.get(key.lower())) for key in settings.partition_by)


def refuse_other_columns(
    settings: SolveSettings, files: Sequence[InputFile], kept: Collection[Source]
) -> None:
    """Only hive keys will do, since they let each part come from one stretch of one file."""
    sources = [*(file.source for file in files), *kept] if settings.partition_by else []
    known = {key.lower(): key for source in sources for key, _ in source.keys}
    for key in settings.partition_by:
        for file in files:
            if file.source.rows and key in file.schema.arrow.names and not _has_key(file.source, key):
                raise _no_key(f"{quoted(key)} is a column of {file.source.path}, not a hive key", settings)
        if sources and key.lower() not in known:
            raise _no_key(
                f"{quoted(key)} is none. The input has: {listed(known.values()) or 'none'}", settings
            )


def _has_key(source: Source, key: str) -> bool:
    return any(name.lower() == key.lower() for name, _ in source.keys)


def _no_key(cause: str, settings: SolveSettings) -> DungeonBatchError:
    columns = ", ".join('"' + key.replace('"', '""') + '"' for key in settings.partition_by)
    return DungeonBatchError(
        f"{option('partition_by')} takes the input's hive keys, from directories such as date=2026-12-01, and "
        f"{cause}. To partition by any column, solve without it, and then run in DuckDB:\n"
        f"COPY (FROM 'solved/*.parquet') TO 'partitioned' (FORMAT parquet, PARTITION_BY ({columns}))"
    )


def check_stored_keys(table: pa.RecordBatch, keys: Keys, path: str) -> None:
    """Some writers store a key as a column too. Parts leave it out, so it must agree with the directory."""
    for key, value in keys:
        if key in table.schema.names and not _all_equal(buffers.plain(table[key]), value):
            raise DungeonBatchError(
                f"{path} stores other values in its column {quoted(key)} than its directory gives ({quoted(value)}). "
                f"Mend the file, or leave out {option('partition_by')}."
            )


def _all_equal(column: pa.Array, value: str | None) -> bool:
    import pyarrow.compute as pc  # slow to load

    if value is None or column.null_count:
        return value is None and column.null_count == len(column)
    try:
        return bool(pc.all(pc.equal(column, pa.scalar(value).cast(column.type))).as_py())
    except pa.ArrowException:  # a notation that Arrow does not parse, such as a local time for a zoned column
        return len(column.unique()) == 1
