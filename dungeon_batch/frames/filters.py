"""Row filters in pyarrow's form: skip the blocks that cannot match, and test the remaining rows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from dungeon_batch.engine import buffers
from dungeon_batch.engine.schemas import conform
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.errors import DungeonBatchError, UsageError, listed, option
from dungeon_batch.inputs import read
from dungeon_batch.inputs.files import InputFile
from dungeon_batch.inputs.formats.format import Condition, format_named


def expression_of(filters: Any) -> pc.Expression:
    try:
        expression = pq.filters_to_expression(filters)
    except (ValueError, TypeError, LookupError, OverflowError, pa.ArrowException) as error:
        raise UsageError(
            f'{option("filters")} takes a pyarrow expression, or a list such as [("min_hp", ">", 9)] ({error}).'
        ) from None
    if "FieldPath(" in str(expression):
        raise UsageError(f"{option('filters')} takes columns by name, not by number.")
    return expression


def columns_named(expression: pc.Expression, schema: pa.Schema) -> list[str]:
    """Return the columns that the filter uses, found by leaving out each in turn. pyarrow cannot list them."""
    schema = _plain_schema(schema)
    if error := _type_error(expression, schema):
        columns = listed((f"{field.name} ({field.type})" for field in schema), most=50)
        raise UsageError(
            f"{option('filters')} does not fit the columns: {error}. They are: {columns}. "
            "The keys of hive directories are text."
        )
    return [name for k, name in enumerate(schema.names) if _type_error(expression, schema.remove(k))]


def _plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema((field.name, buffers.without_views(buffers.plain_type(field.type))) for field in schema)


def _type_error(expression: pc.Expression, schema: pa.Schema) -> str | None:
    """Return why the expression is not a valid filter for this schema, or None if it is."""
    try:
        kind = ds.InMemoryDataset([], schema).scanner(columns={"": expression}).projected_schema.types[0]
    except pa.ArrowException as error:
        return str(error).partition("\n")[0].partition(" in ")[0]  # the schema follows
    return None if pa.types.is_boolean(kind) else f"it gives {kind}, not true or false"


@dataclass(frozen=True, slots=True)
class RowFilter:
    expression: pc.Expression
    schema: pa.Schema  # of the columns that it names
    trusts_statistics: bool

    @staticmethod
    def of(expression: pc.Expression, schema: pa.Schema) -> "RowFilter":
        """Build a filter. One that NaN can pass ignores Parquet's statistics, since they leave NaN out."""
        schema = _plain_schema(schema)
        nans = [
            pc.field(field.name) == pa.scalar(math.nan, field.type)
            for field in schema
            if pa.types.is_floating(field.type)
        ]
        may_pass_nan = any(_may_match(Condition(expression, schema, nan)) for nan in nans)
        # pyarrow also skips wrongly by a comparison with NaN itself.
        may_pass_nan |= bool(re.search(r"\bnan\b", str(expression)))
        return RowFilter(
            expression, schema, not may_pass_nan and not any(map(_has_nested_floats, schema.types))
        )

    def blocks(self, stores: Stores, file: InputFile) -> Sequence[bool]:
        """Return, for each block of the file, whether it may hold a matching row."""
        condition = Condition(self.expression, self.schema, self._true_of_all_rows(file))
        if not _may_match(condition):
            return [False] * len(file.blocks)
        matching_blocks = format_named(file.source.format).matching_blocks
        if matching_blocks is None or not self.trusts_statistics:
            return [True] * len(file.blocks)
        with read.unchanged(stores, file.source):
            matching = set(matching_blocks(stores.of(file.source.path), file.source, condition))
        return [k in matching for k in range(len(file.blocks))]

    def _true_of_all_rows(self, file: InputFile) -> pc.Expression:
        """Return an expression that is true of every row of the file, from its hive keys and missing columns."""
        known, constants, spelling = pc.scalar(True), dict(file.implied.constants), dict(file.implied.renamed)
        for field in self.schema:
            key = spelling.get(field.name, field.name)
            if constants.get(key) is not None:
                known &= pc.field(field.name) == pa.scalar(constants[key]).cast(field.type)
            elif key in constants or field.name not in file.schema.arrow.names:
                known &= pc.field(field.name).is_null()
        return known

    def passes(self, batch: pa.RecordBatch) -> pa.ChunkedArray:
        """Return, for each row, whether it matches. Null counts as False."""
        columns = conform(batch, self.schema) if len(self.schema) else batch
        try:
            return ds.dataset(columns).to_table(columns={"": self.expression}, use_threads=False).column(0)
        except pa.ArrowException as error:
            raise DungeonBatchError(f"{option('filters')} fails on these rows: {error}.") from None


def _has_nested_floats(kind: pa.DataType) -> bool:
    inner = [kind.field(k).type for k in range(kind.num_fields)]
    return any(pa.types.is_floating(child) or _has_nested_floats(child) for child in inner)


def _may_match(condition: Condition) -> bool:
    """Return False if no row can match. pyarrow can only tell for a dataset, so this builds a dummy one."""
    format = ds.ParquetFileFormat()
    fragment = format.make_fragment(pa.py_buffer(b""), partition_expression=condition.known)
    dataset = ds.FileSystemDataset([fragment], condition.schema, format)
    return bool(list(dataset.get_fragments(condition.expression)))
