"""Which new inputs may be files that were solved before, at another path."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from dungeon_batch.inputs.files import InputFile
from dungeon_batch.outputs.receipts import Source
from dungeon_batch.stores.paths import base_name

_MOST_PAIRS = 64  # among files that look alike; of more, only the likeliest are tried


class Lookalike(NamedTuple):
    new: InputFile
    old: Source


def lookalikes(files: Sequence[InputFile], solved: Iterable[Source]) -> list[Lookalike]:
    """Pairs of one name, size and number of rows, the likeliest first. Only their rows can tell more."""
    old: dict[object, list[Source]] = defaultdict(list)
    known_paths = set()
    for source in solved:
        old[_looks(source)].append(source)
        known_paths.add(source.path)
    new: dict[object, list[InputFile]] = defaultdict(list)
    for file in files:
        if file.source.rows and file.source.path not in known_paths and _looks(file.source) in old:
            new[_looks(file.source)].append(file)

    present = {file.source.path for file in files}
    pairs: list[Lookalike] = []
    for looks, candidates in new.items():
        if len(candidates) * len(old[looks]) <= _MOST_PAIRS:
            pairs += map(Lookalike._make, product(candidates, old[looks]))
        else:
            pairs += _likeliest(candidates, [source for source in old[looks] if source.path not in present])
    return sorted(pairs, key=lambda pair: -_shared_names(pair.new.source.path, pair.old.path))


def _looks(source: Source) -> object:
    return base_name(source.path), source.size, source.rows, source.format


def _likeliest(files: list[InputFile], sources: list[Source]) -> list[Lookalike]:
    """For each file, the sources whose paths end most as its own does, and those of its modification time."""
    by_version: dict[str, list[Source]] = defaultdict(list)
    by_ending: dict[tuple[str, ...], list[Source]] = defaultdict(list)
    for source in sources:
        by_version[source.version].append(source)
        names = source.path.split("/")
        for depth in range(2, len(names)):
            by_ending[tuple(names[-depth:])].append(source)
    pairs = []
    for file in files:
        names = file.source.path.split("/")
        endings = (by_ending.get(tuple(names[-depth:]), []) for depth in range(len(names), 1, -1))
        closest = next(filter(None, endings), [])
        same_time = by_version.get(file.source.version, [])
        pairs += [Lookalike(file, source) for source in dict.fromkeys(closest[:2] + same_time[:_MOST_PAIRS])]
    return pairs


def _shared_names(one: str, other: str) -> int:
    endings = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return next((depth for depth, (a, b) in enumerate(endings) if a != b), 0)
