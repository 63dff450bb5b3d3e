"""Read files as a Dask DataFrame whose columns keep their Arrow types."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from dungeon_batch.engine.buffers import is_nested_integers
from dungeon_batch.engine.schemas import Schema, conform, unify, wider
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import UsageError, listed, option, quoted
from dungeon_batch.frames import dask_internals
from dungeon_batch.frames.filters import RowFilter, columns_named, expression_of
from dungeon_batch.frames.pandas_types import to_pandas, with_plain_types
from dungeon_batch.inputs import read as reading
from dungeon_batch.inputs.files import InputFile, deciding_the_schema
from dungeon_batch.inputs.find import open_files
from dungeon_batch.inputs.formats.format import Piece, Request

_PARTITION_BYTES = 2**24  # as stored; nested lists grow several times over in memory
_INT16_GRID = pa.list_(pa.list_(pa.int16()))


def read(
    paths: Sequence[str],
    *,
    columns: Sequence[str] | None,
    filters: object,
    unfinished: bool,
    format: str | None,
    as_files: bool,
    header: str,
    column: str | None,
    stores: Stores,
) -> dd.DataFrame:
    """Return a lazy frame of the files, with a partition for each piece that the filters may match."""
    files = open_files(
        stores, paths, format=format, as_files=as_files, unfinished=unfinished, header=header, column=column
    )
    deciding = deciding_the_schema(files)
    schema = _unified(deciding) if columns is None else _schema_of(deciding, columns)
    row_filter = None if filters is None else _row_filter(deciding, filters)
    reader = PartitionReader(stores, schema, row_filter)
    partitions = [(piece,) for piece in _pieces(stores, files, row_filter)]
    return dask_internals.from_map(reader, partitions or [()], reader((), schema.names))


def _unified(files: Sequence[InputFile], names: Collection[str] | None = None) -> pa.Schema:
    """Return the files' common schema for these columns, or for all. Other columns may disagree."""
    schemas = []
    for file in files:
        fields = [field for field in file.schema.arrow if names is None or field.name in names]
        schemas.append((file.source.path, Schema(pa.schema(fields))))
    return unify(schemas, option("columns")).arrow


def _every_column(files: Sequence[InputFile]) -> pa.Schema:
    """Return a schema of all the files' columns. A column with incompatible types keeps its first type."""
    types: dict[str, pa.DataType] = {}
    for file in files:
        for field in file.schema.arrow:
            known = types.setdefault(field.name, field.type)
            types[field.name] = wider(known, field.type) or known
    return pa.schema(types)


def _schema_of(files: Sequence[InputFile], names: Sequence[str]) -> pa.Schema:
    schema = _unified(files, names)
    if unknown := [name for name in names if name not in schema.names]:
        raise UsageError(
            f"{option('columns')} names {listed(map(quoted, unknown))}, which the files do not have. "
            f"Their columns are: {listed(_every_column(files).names, most=50)}."
        )
    return pa.schema(map(schema.field, names))


def _row_filter(files: Sequence[InputFile], filters: object) -> RowFilter:
    expression = expression_of(filters)
    return RowFilter.of(expression, _schema_of(files, columns_named(expression, _every_column(files))))


def _pieces(stores: Stores, files: Sequence[InputFile], row_filter: RowFilter | None) -> list[Piece]:
    def of_file(file: InputFile) -> list[Piece]:
        return list(file.pieces(row_filter.blocks(stores, file) if row_filter else None, _PARTITION_BYTES))

    store = stores.most_concurrent(file.source.path for file in files)
    return [piece for pieces in store.in_parallel(of_file, files) for piece in pieces]


@dataclass(frozen=True)
class PartitionReader:
    """Reads some pieces of the files as one partition of the frame."""

    stores: Stores
    schema: pa.Schema
    row_filter: RowFilter | None

    def __call__(self, pieces: tuple[Piece, ...], columns: list[str]) -> pd.DataFrame:
        return to_pandas(self.table(pieces, columns))

    def table(self, pieces: tuple[Piece, ...], names: list[str], dungeons: str | None = None) -> pa.Table:
        """Return these columns of the pieces. The column `dungeons` may have a narrower type than the schema's."""
        filtered = self.row_filter.schema.names if self.row_filter else []
        if not names and not filtered:
            return pa.table([pa.nulls(sum(piece.rows for piece in pieces))], ["rows"]).select([])
        request = Request({*names, *filtered}, None if dungeons in filtered else dungeons)
        read = [batch for piece in pieces for batch in reading.batches(self.stores, piece, request)]
        wanted = pa.schema(self._field(name, read if name == dungeons else []) for name in names)
        batches = []
        for batch in read:
            table = with_plain_types(pa.Table.from_batches([conform(batch, wanted) if names else batch]))
            if self.row_filter:
                table = table.filter(self.row_filter.passes(batch))
            batches += table.select(names).to_batches()
        return pa.Table.from_batches(batches, with_plain_types(pa.Table.from_batches([], wanted)).schema)

    def _field(self, name: str, batches: Sequence[pa.RecordBatch]) -> pa.Field:
        """Return the schema's field, with int16 cells if all these batches have those."""
        field = self.schema.field(name)
        types = {batch[name].type if name in batch.schema.names else None for batch in batches}
        is_narrow = types == {_INT16_GRID} and is_nested_integers(field.type)
        return field.with_type(_INT16_GRID) if is_narrow else field
