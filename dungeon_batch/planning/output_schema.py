"""The one schema of a solved output."""

from collections.abc import Sequence

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError, quoted
from dungeon_batch.inputs.files import InputFile, deciding_the_schema
from dungeon_batch.parquet import metadata
from dungeon_batch.parquet.refusals import refuse_lacking_types
from dungeon_batch.schemas import Schema, enum_values, unify
from dungeon_batch.settings import SolveSettings
from dungeon_batch.spelling import option


def of(files: Sequence[InputFile], settings: SolveSettings, check_names: bool = True) -> Schema:
    """The kept columns of all the files, then those that solving adds."""
    files = deciding_the_schema(files)
    if check_names:
        settings.check_choice([name for file in files for name in file.schema.arrow.names])
    kept = unify([(file.source.path, _kept(file, settings)) for file in files])
    added = settings.added
    added.refuse_clashes(kept.arrow.names)
    whole = pa.schema([*kept.arrow, *added.schema])
    inputs = [file.schema.arrow for file in files]
    return Schema(metadata.with_shared(metadata.with_pandas(whole, inputs, added.schema), inputs), kept.int96)


def refuse_wider(output: str, fixed: Schema, files: Sequence[InputFile], settings: SolveSettings) -> None:
    """Every file must fit the schema that the output already has."""
    added, overwrite = settings.added, option("overwrite", True)
    old = Schema(
        pa.schema(field for field in fixed.arrow if field.name not in added.schema.names), fixed.int96
    )
    for file in deciding_the_schema(files):
        path, kept = file.source.path, _kept(file, settings)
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


def _kept(file: InputFile, settings: SolveSettings) -> Schema:
    schema = file.schema
    fields = [field for field in schema.arrow if settings.keeps(field.name)]
    refuse_lacking_types(file.source.path, fields)
    return Schema(pa.schema(fields), frozenset(filter(settings.keeps, schema.int96)))
