"""Plan a `generate`: the ids that the output lacks."""

from dataclasses import dataclass

import pyarrow as pa

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.outputs.contents import Contents
from dungeon_batch.outputs.receipts import GenerateReceipt, Receipt
from dungeon_batch.parquet import metadata
from dungeon_batch.planning import resume
from dungeon_batch.planning.plan import IdPartition, Plan, gaps
from dungeon_batch.planning.sizes import refuse_too_many, target_size
from dungeon_batch.recipes.by_function import BLOCK_IDS, Shipped
from dungeon_batch.schemas import Schema
from dungeon_batch.settings import GenerateSettings
from dungeon_batch.spelling import option

_ROW_OVERHEAD = 16  # the bytes of work that a dungeon is, apart from its cells


@dataclass(frozen=True, slots=True, kw_only=True)
class GeneratePlanner:
    output: str
    settings: GenerateSettings
    count: int
    partition_size: int | None = None
    overwrite: bool = False
    function: Shipped | None = None

    def plan(self, contents: Contents, cores: int) -> Plan:
        old = resume.same_job(contents, self.output, self.settings, self.overwrite)
        old = self._of_the_same_function(old)
        self._refuse_shrinking(max((receipt.stop for receipt in old), default=0))
        schema = self._schema()
        reused = resume.consistent(
            contents, [receipt for receipt in old if receipt.stop <= self.count], schema, {}
        )
        return Plan(
            settings=self.settings,
            schema=schema,
            totals={self.settings.recipe: self.count},
            reused=reused,
            stale=resume.all_but(contents, reused),
            partitions=self._cut(list(gaps(reused, self.count)), cores),
        )

    def _of_the_same_function(self, old: list[Receipt]) -> list[Receipt]:
        if self.function is None:
            return old
        same: list[Receipt] = [
            receipt
            for receipt in old
            if isinstance(receipt, GenerateReceipt) and self.function.agrees_with(receipt.generator_check)
        ]
        if len(same) < len(old) and not self.overwrite:
            raise DungeonBatchError(
                f"The generator {self.settings.recipe.generator} now gives other grids than {self.output} holds. "
                f"Restore the function and its version of NumPy, choose another {option('output')}, or pass "
                f"{option('overwrite', True)}."
            )
        return same

    def _refuse_shrinking(self, stored_ids: int) -> None:
        if stored_ids > self.count and not self.overwrite:
            raise DungeonBatchError(
                f"{self.output} holds dungeons up to id {stored_ids - 1:,}, and {option('count', self.count)} would "
                f"remove some. Raise {option('count')}, choose another {option('output')}, or pass "
                f"{option('overwrite', True)}."
            )

    def _schema(self) -> Schema:
        drawn = [pa.field(name, column.type) for name, column in self.settings.columns.items()]
        added = self.settings.added.schema if self.settings.added else pa.schema([])
        return Schema(metadata.with_pandas(pa.schema([*drawn, *added]), [], added))

    def _cut(self, missing: list[range], cores: int) -> list[IdPartition]:
        recipe = self.settings.recipe
        row_size = (self.function or recipe).mean_cells * recipe.cell_dtype.itemsize + _ROW_OVERHEAD
        target = target_size(int(sum(map(len, missing)) * row_size), cores, self.partition_size)
        step = int(target / row_size) + 1
        if self.function:  # a block that two partitions share is drawn twice
            step += -step % BLOCK_IDS
        refuse_too_many(sum(len(gap[::step]) for gap in missing))
        return [
            IdPartition(self.settings, range(start, min(start + step, gap.stop)), self.function)
            for gap in missing
            for start in gap[::step]
        ]
