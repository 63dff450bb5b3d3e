"""All that we use of distributed and multiprocessing beyond their documented calls.

tests/test_private_interfaces.py names each.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import spawn
from typing import Any


def running_loop(client: Any) -> asyncio.AbstractEventLoop | None:
    """The loop of a synchronous client. Called there, its methods and futures can be awaited."""
    loop: asyncio.AbstractEventLoop | None = client.loop and client.loop.asyncio_loop
    return loop if loop and loop.is_running() else None


async def workers(client: Any) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address. On the loop, `scheduler_info` gives an old answer."""
    known: dict[str, dict[str, Any]] = (await client.scheduler.identity(n_workers=-1))["workers"]
    return known


@contextmanager
def main_hidden() -> Iterator[None]:
    """Keep worker processes from running the user's script again: they need nothing from it."""
    prepare = spawn.get_preparation_data

    def without_main(name: str) -> dict[str, Any]:
        return {key: value for key, value in prepare(name).items() if not key.startswith("init_main")}

    spawn.get_preparation_data = without_main
    try:
        yield
    finally:
        spawn.get_preparation_data = prepare
