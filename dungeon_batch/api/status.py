from collections.abc import Mapping
from typing import Any

from dungeon_batch.checks import PathLike
from dungeon_batch.engine.storage.registry import Stores
from dungeon_batch.options import checked, documented
from dungeon_batch.outputs import status as outputs
from dungeon_batch.results import Status


@documented
def status(output: PathLike, *, storage_options: Mapping[str, Any] | None = None) -> Status:
    """Whether an output is finished, running or stopped, and how far it is. It starts no cluster."""
    chosen = checked("status", locals())
    stores = Stores(chosen.storage_options)
    directory = stores.resolve(chosen.output)
    return outputs.status(stores.of(directory), directory)
