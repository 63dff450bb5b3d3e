"""Where release 1.0 solved the wrong set of files, as far as the output and what is left of its inputs show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from dungeon_batch.errors import StorageError, listed
from dungeon_batch.outputs.output import Output
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import base_name
from dungeon_batch.stores.registry import Stores


def problems(stores: Stores, output: Output, checksums: Mapping[str, int | None]) -> list[str]:
    """`checksums` are by the part's path."""
    return list(_doubled(stores, output, checksums))


def notes(stores: Stores, output: Output) -> list[str]:
    return []


def _doubled(stores: Stores, output: Output, checksums: Mapping[str, int | None]) -> Iterator[str]:
    """A moved input was solved again, and its earlier results were kept."""
    totals: Counter[Source] = Counter()
    for part in output.parts:
        if part.input and (checksum := checksums.get(part.file.path)) is not None:
            totals[part.input] += checksum
    alike: dict[object, list[str]] = defaultdict(list)
    for source, total in totals.items():
        looks = base_name(source.path), source.size, source.version, source.rows, source.keys, total % 2**64
        alike[looks].append(source.path)
    twins = [paths for paths in alike.values() if len(paths) > 1 and any(_is_gone(stores, p) for p in paths)]
    if twins:
        samples = listed((" and ".join(sorted(paths)) for paths in twins), most=3, between="; ")
        yield (
            f"{output.directory} holds rows twice: release 1.0 solved inputs again after they had moved "
            f"({samples}). Run solve with every input present and {option('on_missing', 'drop')}, which removes "
            "the results of all files that are gone."
        )


def _is_gone(stores: Stores, path: str) -> bool:
    try:
        return stores.stat(path) is None
    except StorageError:  # such as a mount that has gone stale
        return True
