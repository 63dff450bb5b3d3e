"""The one schema of a solved output, and the hive keys that become its directories."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from dungeon_batch.engine import buffers
from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.schemas import Schema, enum_values, refuse_lacking_types, unify
from dungeon_batch.errors import DungeonBatchError, listed, option, quoted
from dungeon_batch.inputs.files import InputFile, deciding_the_schema, unify_column_case
from dungeon_batch.inputs.formats.format import Implied
from dungeon_batch.outputs.contents import Part
from dungeon_batch.outputs.names import Keys
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.settings import SolveSettings


def output_schema(
    output: str,
    settings: SolveSettings,
    files: Sequence[InputFile],
    current: Collection[Part],
    history: Iterable[tuple[Part, Source]],
    overwrite: bool,
) -> Schema:
    """Return the output's schema: the existing one, or a new one for a new output or with `overwrite`.

    `current` has the parts that would stay under that schema, and `history` those whose inputs cannot be read again.
    """
    json_texts = _json_texts(files)
    archived = _as_inputs(history, json_texts)
    files = unify_column_case([*files, *archived])
    same_job = [part for part in current if part.receipt.settings == settings]
    newest = max(same_job, key=lambda part: part.receipt.started, default=None)
    if newest and not overwrite:
        _refuse_wider(output, newest.schema, files, settings, json_texts)
        return newest.schema
    # A column that is dropped may have been in the archived files alone.
    fresh = _of_files(files, settings, check_names=not (archived and (newest or settings.keep is None)))
    if newest and _in_name_order(newest.schema).same_columns(_in_name_order(fresh)):
        return newest.schema
    return fresh


def _json_texts(files: Sequence[InputFile]) -> set[str]:
    """Return, in lower case, the fields of JSON files that stay JSON text because their values differ in type."""
    scanned = (
        file for file in deciding_the_schema(files) if file.source.scan and file.source.scan.json_types
    )
    return {field.name.lower() for file in scanned for field in file.schema.arrow if field.type == pa.json_()}


def _as_inputs(history: Iterable[tuple[Part, Source]], json_texts: Collection[str]) -> list[InputFile]:
    """Return a stand-in input file for each schema among the parts, without the added columns."""
    files = []
    for part, source in {id(part.schema): (part, source) for part, source in history}.values():
        assert part.receipt.settings.added
        arrow, added = part.schema.arrow, part.receipt.settings.added.schema.names
        fields = [field for field in arrow if field.name not in added]
        if source.scan and source.scan.json_types:  # `StoredRows` converts the values
            fields = [f.with_type(pa.json_()) if f.name.lower() in json_texts else f for f in fields]
        fields += [pa.field(key, pa.string()) for key, _ in part.file.keys]
        schema = Schema(pa.schema(fields, arrow.metadata), part.schema.int96)
        files.append(InputFile(source, schema, Implied((), None), ()))
    return files


def _in_name_order(schema: Schema) -> Schema:
    return Schema(pa.schema(sorted(schema.arrow, key=lambda field: field.name)), schema.int96)


def _of_files(files: Sequence[InputFile], settings: SolveSettings, check_names: bool) -> Schema:
    """Return the stored columns of all the files, then those that solving adds."""
    files = deciding_the_schema(files)
    if check_names and files:
        settings.check_choice([name for file in files for name in file.schema.arrow.names])
    kept = unify([(file.source.path, _stored(file, settings)) for file in files])
    added = settings.added
    added.refuse_clashes([*kept.arrow.names, *settings.partition_by])
    whole = pa.schema([*kept.arrow, *added.schema])
    inputs = list(map(_without_keys, files))
    return Schema(metadata.with_shared(metadata.with_pandas(whole, inputs, added.schema), inputs), kept.int96)


def _without_keys(file: InputFile) -> pa.Schema:
    """Return the file's schema without its hive keys. They are text, whatever pandas' metadata says that they were."""
    arrow, keys = file.schema.arrow, dict(file.implied.constants)
    return pa.schema([field for field in arrow if field.name not in keys], arrow.metadata)


def _refuse_wider(
    output: str,
    fixed: Schema,
    files: Sequence[InputFile],
    settings: SolveSettings,
    json_texts: Collection[str],
) -> None:
    """Refuse a file that does not fit the schema that the output already has."""
    added, overwrite = settings.added, option("overwrite", True)
    old = Schema(
        pa.schema(field for field in fixed.arrow if field.name not in added.schema.names), fixed.int96
    )
    if mixed := [f.name for f in old.arrow if f.name.lower() in json_texts and f.type != pa.json_()]:
        raise DungeonBatchError(
            f"The JSON inputs now have values of several types in {quoted(mixed[0])}, which the schema of {output} "
            f"does not allow. Pass {overwrite} to make every part again with that column as JSON text."
        )
    for file in deciding_the_schema(files):
        path, kept = file.source.path, _stored(file, settings)
        added.refuse_clashes(kept.arrow.names)
        both = unify([(output, old), (path, kept)], remedy=f"{option('drop')} and {overwrite}")
        for field in both.arrow:
            if field not in old.arrow or (field.name in old.int96) != (field.name in both.int96):
                kind = f"nullable {field.type}" if field.nullable else str(field.type)
            elif enum_values(field) != enum_values(old.arrow.field(field.name)):
                kind = "an Enum of other values"
            else:
                continue
            raise DungeonBatchError(
                f"{path} needs the column {quoted(field.name)} as {kind}, which the schema of {output} does "
                f"not allow. Pass {overwrite} to make every part again with a wider schema, or with "
                f"{option('drop')} as well to leave the column out."
            )


def _stored(file: InputFile, settings: SolveSettings) -> Schema:
    schema = file.schema
    fields = [field for field in schema.arrow if settings.stores(field.name)]
    refuse_lacking_types(file.source.path, fields)
    return Schema(pa.schema(fields), frozenset(filter(settings.stores, schema.int96)))


def directory_keys(settings: SolveSettings, source: Source) -> Keys:
    """Return the hive keys of the output directory that a file's results go to. A key that it lacks is null."""
    values = {key.lower(): value for key, value in source.keys} if settings.partition_by else {}
    return tuple((key, values.get(key.lower())) for key in settings.partition_by)


def refuse_other_columns(
    settings: SolveSettings, files: Sequence[InputFile], kept: Collection[Source]
) -> None:
    """Refuse to partition by anything but hive keys, which alone let a part copy whole row groups."""
    sources = [*(file.source for file in files), *kept] if settings.partition_by else []
    known = {key.lower(): key for source in sources for key, _ in source.keys}
    for key in settings.partition_by:
        for file in files:
            if file.source.rows and key in file.schema.arrow.names and not _has_key(file.source, key):
                raise _no_key(f"{quoted(key)} is a column of {file.source.path}, not a hive key", settings)
        if sources and key.lower() not in known:
            raise _no_key(
                f"{quoted(key)} is not one of them. The input has: {listed(known.values()) or 'none'}",
                settings,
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
    """Refuse a key that the file also stores as a column, with other values. Parts leave that column out."""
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
