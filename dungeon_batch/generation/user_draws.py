"""Draw dungeons with the user's function, given as `generator`.

The function is called for fixed blocks of ids, and each block has a NumPy generator of its own. So a dungeon does
not depend on how the job is divided.
"""

import pickle
import threading
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xxhash

from dungeon_batch import codes
from dungeon_batch.checks import GridFunction
from dungeon_batch.engine.buffers import offsets_of
from dungeon_batch.engine.jit.compiling import Array
from dungeon_batch.errors import FatalError
from dungeon_batch.generation import attempts, user_function
from dungeon_batch.generation.recipe import BATCH_ROWS, ROUND_CELLS, Recipe
from dungeon_batch.generation.traits import Drawn, Traits, attempts_allowed
from dungeon_batch.grids import objects
from dungeon_batch.grids.batch import Batch
from dungeon_batch.solver import dp

BLOCK_IDS = 64  # stored datasets depend on it
_CHECKED_BLOCKS, _CHECKED_CELLS = 16, 2**20
_GLOBAL_RNG_LOCK = threading.Lock()  # for functions that draw from a global generator
_MOST_REPEATS = 8  # of one call to such a function
_ADVICE = (
    f"Return as many grids of whole numbers as the count, which is {BLOCK_IDS}: an array of shape "
    "(count, rows, cols), or a list of 2-D arrays."
)


@dataclass(frozen=True, slots=True)
class Shipped:
    """A user's function, pickled for the workers, with what its first calls showed."""

    pickled: bytes = field(repr=False)
    check: str  # a digest of each of its first blocks, one after another
    source: str  # a digest of its code
    mean_cells: float
    uses_global_rng: bool  # it seeds `random` or `numpy.random` from the generator that it is given
    repeats: bool  # its first blocks are equal, so it probably ignores its generator

    def agrees_with(self, check: str) -> bool:
        """Return whether another job saw the same first blocks. A smaller job has checked fewer of them."""
        return self.check.startswith(check) or check.startswith(self.check)


def ship(recipe: Recipe, function: GridFunction, count: int) -> Shipped:
    """Pickle the function and draw its first blocks, so that a faulty one fails before an output is touched."""
    pickled, blocks = user_function.pickled(function), _Blocks(recipe, function, uses_global_rng=True)
    digests, cells, states = [], 0, {user_function.global_random_state()}
    for block in range(min(max(count - 1, 0) // BLOCK_IDS + 1, _CHECKED_BLOCKS)):
        batch = next(blocks.calls(block))
        digests.append(_digest(batch))
        states.add(user_function.global_random_state())
        cells += len(batch.cells)
        if cells >= _CHECKED_CELLS:
            break
    shipped = Shipped(
        pickled,
        check="".join(digests),
        source=user_function.source_digest(function, pickled),
        mean_cells=cells / len(digests) / BLOCK_IDS,
        uses_global_rng=len(states) > 1,
        repeats=len(digests) > 1 and len(set(digests)) == 1,
    )
    if not shipped.agrees_with(_digest(next(blocks.calls(0)))):
        raise _unrepeatable(recipe)
    if recipe.filters:
        blocks.filled(0)
    return shipped


def _unrepeatable(recipe: Recipe) -> FatalError:
    return FatalError(
        f"The generator {recipe.generator} gave other grids when it was called again with the same rng, so "
        "the job could not be resumed or repeated. Take all its randomness from rng, and keep no state."
    )


def warnings(recipe: Recipe, shipped: Shipped | None) -> list[str]:
    """Return a warning if the function seems to ignore its random generator."""
    if not (shipped and shipped.repeats):
        return []
    return [
        f"The generator {recipe.generator} gives the same {BLOCK_IDS} grids for each of its first blocks of ids, so "
        "the dataset repeats them. Take its randomness from the rng that it is given."
    ]


def batches(recipe: Recipe, ids: range, shipped: Shipped) -> Iterator[Drawn]:
    """Yield the dungeons of a range of ids, after checking that the function gives the same grids on this worker."""
    with user_function.blamed(
        f"A worker cannot load the generator {recipe.generator}. Install there what it needs:"
    ):
        blocks = _Blocks(recipe, pickle.loads(shipped.pickled), shipped.uses_global_rng)
    if not shipped.agrees_with(_digest(next(blocks.calls(0)))):
        raise FatalError(
            f"The generator {recipe.generator} gives other grids on a worker than where the job was started. "
            "Install the same code and the same NumPy in both places, and take all randomness from rng."
        )
    held: list[tuple[Batch, Array]] = []
    first_id, cells = ids.start - ids.start % BLOCK_IDS, 0
    for start in range(first_id, ids.stop, BLOCK_IDS):
        held.append(blocks.filled(start // BLOCK_IDS))
        cells += len(held[-1][0].cells)
        if cells >= ROUND_CELLS or len(held) * BLOCK_IDS >= BATCH_ROWS or start + BLOCK_IDS >= ids.stop:
            yield from _wanted(held, first_id, ids)
            held, first_id, cells = [], start + BLOCK_IDS, 0


def _wanted(blocks: Sequence[tuple[Batch, Array]], first_id: int, ids: range) -> Iterator[Drawn]:
    """Yield those dungeons of consecutive blocks that are among `ids`. Large grids are cut into several batches."""
    batch = _joined([grids for grids, _ in blocks])
    tries = np.concatenate([of_block for _, of_block in blocks])
    places = np.arange(max(ids.start - first_id, 0), min(ids.stop - first_id, len(batch)))
    portions = batch.starts[places] // (2 * ROUND_CELLS)
    for chosen in np.split(places, np.flatnonzero(np.diff(portions)) + 1):
        grids, nothing = batch.take(chosen), np.zeros(len(chosen))
        traits = Traits(first_id + chosen, grids.rows, grids.cols, nothing, nothing, nothing, {})
        yield Drawn(traits, grids, int(tries[chosen].sum()))


@dataclass(frozen=True, slots=True)
class _Blocks:
    """Calls the user's function for blocks of ids."""

    recipe: Recipe
    function: GridFunction
    uses_global_rng: bool

    def calls(self, block: int) -> Iterator[Batch]:
        """Yield the grids of one call after another, all from the block's own random generator."""
        rng = np.random.Generator(
            np.random.PCG64(np.random.SeedSequence(self.recipe.seed, spawn_key=(block,)))
        )
        while True:
            if self.uses_global_rng:
                batch, rng = self._confirmed_call(block, rng)
                yield batch
            else:
                yield self._call(block, rng)

    def _call(self, block: int, rng: np.random.Generator) -> Batch:
        culprit = f"The generator {self.recipe.generator}, called for the ids from {block * BLOCK_IDS:,},"
        with user_function.blamed(f"{culprit} raised an error:"):
            returned = self.function(rng, BLOCK_IDS)
        return _as_batch(returned, culprit)

    def _confirmed_call(self, block: int, rng: np.random.Generator) -> tuple[Batch, np.random.Generator]:
        """Repeat a call until it gives the same grids twice running. Return those, and the advanced generator.

        The lock keeps our own threads apart, but Dask's threads also draw from the global generators now and then.
        """
        last_digest = None
        for _ in range(_MOST_REPEATS):
            with _GLOBAL_RNG_LOCK:
                batch = self._call(block, advanced := deepcopy(rng))
            if (digest := _digest(batch)) == last_digest:
                return batch, advanced
            last_digest = digest
        raise _unrepeatable(self.recipe)

    def filled(self, block: int) -> tuple[Batch, Array]:
        """Return the block's first grids that meet `min_hp` and `hard`, and the attempts that each took."""
        recipe, calls = self.recipe, self.calls(block)
        if not recipe.filters:
            return next(calls), np.ones(BLOCK_IDS, np.int64)
        kept: list[Batch] = []
        hits, drawn = [-1], 0  # the number of each grid that is kept, among all that were drawn
        while len(hits) <= BLOCK_IDS:
            batch = next(calls)
            answers = dp.min_hps(batch)
            is_hit = attempts.hard_among(recipe, batch, answers, attempts.in_range(recipe, answers))
            if len(places := np.flatnonzero(is_hit)[: BLOCK_IDS + 1 - len(hits)]):
                kept.append(batch.take(places))
                hits += (drawn + places).tolist()
            elif drawn - hits[-1] > attempts_allowed(batch.counts.max()):
                asked = " with ".join(
                    recipe.spelt(name) for name in ("min_hp", "hard") if getattr(recipe, name)
                )
                raise FatalError(
                    f"{asked} is out of reach for the generator {recipe.generator}: {drawn - hits[-1] - 1:,} of its "
                    "grids in a row did not qualify. Ask for less, or change the function."
                )
            drawn += BLOCK_IDS
        return _joined(kept), np.diff(hits)


def _as_batch(returned: Any, culprit: str) -> Batch:
    """Check what the function returned, and copy it into a contiguous batch of int32."""
    if _is_plain_stack(returned):  # several times faster than grid by grid
        rows, cols = (np.full(BLOCK_IDS, side) for side in returned.shape[1:])
        return Batch.of(
            returned.astype(np.int32, order="C").ravel(), offsets_of(rows * cols)[:-1], rows, cols
        )
    is_array = isinstance(returned, np.ndarray) and returned.ndim > 0
    grids = list(returned) if is_array or isinstance(returned, list | tuple) else []
    if len(grids) != BLOCK_IDS:
        raise FatalError(f"{culprit} returned {_described(returned)}. {_ADVICE}")
    # Text would be parsed, and so "1" taken for a grid.
    batch = objects.decode([0 if isinstance(grid, str | bytes) else grid for grid in grids])
    if batch.codes.any():
        place = int(np.flatnonzero(batch.codes)[0])
        code = batch.codes[place]
        fault = "it is no grid of numbers" if code == codes.UNPARSABLE else codes.explain(code)
        raise FatalError(
            f"{culprit} returned {_described(returned)}, whose item {place} is {_described(grids[place])}: "
            f"{fault}. {_ADVICE}"
        )
    batch = batch.take(np.arange(BLOCK_IDS))
    return Batch.of(batch.cells.astype(np.int32, copy=False), batch.starts, batch.rows, batch.cols)


def _is_plain_stack(returned: Any) -> bool:
    return bool(
        type(returned) is np.ndarray
        and (returned.ndim, returned.shape[:1], returned.dtype.kind) == (3, (BLOCK_IDS,), "i")
        and 0 < returned[0].size <= codes.MAX_CELLS
        and returned.min() >= codes.CELL_MIN
        and returned.max() <= codes.CELL_MAX
    )


def _described(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if isinstance(value, list | tuple):
        return f"a {type(value).__name__} of {len(value):,}"
    return "None" if value is None else f"an object of type {type(value).__name__}"


def _joined(pieces: Sequence[Batch]) -> Batch:
    cells, rows, cols = (
        np.concatenate([getattr(piece, name) for piece in pieces]) for name in ("cells", "rows", "cols")
    )
    return Batch.of(cells, offsets_of(rows * cols)[:-1], rows, cols)


def _digest(batch: Batch) -> str:
    digest = xxhash.xxh32()
    for numbers in (batch.rows, batch.cols, batch.cells):
        digest.update(numbers.astype("<i4").tobytes())
    return digest.hexdigest()
