"""Where release 1.0 solved the wrong set of files, as far as the output and what is left of its inputs show."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from dungeon_batch.errors import DungeonBatchError, StorageError, listed
from dungeon_batch.file_formats import may_be_parquet
from dungeon_batch.inputs import choosing
from dungeon_batch.inputs.earlier_outputs import EarlierOutputs
from dungeon_batch.inputs.searching import Reach
from dungeon_batch.inputs.tables.logs import TableLogs
from dungeon_batch.inputs.tree import Tree, is_hidden
from dungeon_batch.outputs.output import Output
from dungeon_batch.outputs.receipts import PART_NAME, Source
from dungeon_batch.pipeline.verifying.old_parts import is_old
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import base_name, parent
from dungeon_batch.stores.registry import Stores
from dungeon_batch.stores.store import Entry


class OldInputs:
    """The inputs of an output's format-1 parts."""

    def __init__(self, stores: Stores, output: Output) -> None:
        self._output, self._tree = output, Tree(stores, output.directory)
        self._sources = {part.input for part in output.parts if part.input and is_old(part)}

    def problems(self, checksums: Mapping[str, int | None]) -> list[str]:
        """`checksums` are by the part's path."""
        return [*self._doubled(checksums), *self._not_the_dataset()]

    def _doubled(self, checksums: Mapping[str, int | None]) -> Iterator[str]:
        """A moved input was solved again, and its earlier results were kept."""
        totals: Counter[Source] = Counter()
        for part in self._output.parts:
            if part.input and (checksum := checksums.get(part.file.path)) is not None:
                totals[part.input] += checksum
        alike: dict[object, list[str]] = defaultdict(list)
        for source, total in totals.items():
            looks = base_name(source.path), source.size, source.version, source.rows, source.keys
            alike[looks, total % 2**64].append(source.path)
        twins = sorted(
            sorted(paths) for paths in alike.values() if paths[1:] and any(map(self._is_gone, paths))
        )
        if twins:
            samples = listed(map(" and ".join, twins), most=3, between="; ")
            yield (
                f"{self._output.directory} holds rows twice: release 1.0 solved inputs again after they had moved "
                f"({samples}). Run solve with {option('on_missing', 'drop')}, but only with every input present: "
                "that removes the results of all files that are gone."
            )

    def _is_gone(self, path: str) -> bool:
        try:
            return self._tree.stores.stat(path) is None
        except StorageError:  # such as a mount that has gone stale
            return True

    def _not_the_dataset(self) -> list[str]:
        """What `solve` would now refuse or leave out: parts of an unfinished output, and a table's dead files."""
        outputs, tables, causes = EarlierOutputs(self._tree), TableLogs(self._tree), set[str]()
        solved: dict[str, set[str]] = defaultdict(set)
        for source in self._sources:
            solved[parent(source.path)].add(source.path)
        for directory, paths in solved.items():
            try:
                entries = [entry for entry in self._tree.children(directory) if entry.path in paths]
                if len(entries) == len(paths):  # parts that were archived since would look like a fault
                    parts = [entry for entry in entries if PART_NAME.fullmatch(entry.name)]
                    outputs.check(Reach(directory, met=parts))
                tables.live(Reach(directory), "parquet", entries, outputs.holds)
            except StorageError:
                continue  # the workers note the inputs that are out of reach
            except DungeonBatchError as refusal:
                causes.add(" ".join(str(refusal).splitlines()))
        return [
            f"{self._output.directory} is from release 1.0, which took whatever files lay in its input. Solve the "
            f"input again into a new {option('output')}, since solve would now say: {cause}"
            for cause in sorted(causes.union(tables.left_out()))
        ]

    def notes(self) -> Iterator[str]:
        """No output says whether its files were named one by one, so those beside them may have been meant too."""
        seal = self._output.contents.seal
        if seal is None or seal.format != 1:  # a later run has looked for itself
            return
        known = {source.path for source in seal.inputs} | {skipped.path for skipped in seal.skipped}
        unsolved: set[str] = set()
        for root, is_hive in {(_root(source), bool(source.keys)) for source in self._sources}:
            with suppress(StorageError):
                files = (
                    [file for _, file in self._tree.files_below(root)]
                    if is_hive
                    else self._tree.children(root)
                )
                reach = Reach(
                    root, met=[file for file in files if file.path not in known and _was_missed(file)]
                )
                _, parquet = choosing.choose(self._tree.stores.of(root), root, reach, "parquet")
                unsolved.update(file.path for file in parquet)
        if unsolved:
            yield (
                "Parquet files beside the inputs were not solved, and release 1.0 did not warn of such: "
                f"{listed(sorted(unsolved), most=3)}. If they belong to the dataset, run solve again to add them."
            )


def _root(source: Source) -> str:
    """The directory above the file's hive keys."""
    directory = parent(source.path)
    while source.keys and "=" in base_name(directory):
        directory = parent(directory)
    return directory


def _was_missed(file: Entry) -> bool:
    """Release 1.0 passed over such names, and could not know of parts that an unfinished input was yet to get."""
    if file.is_dir or is_hidden(file.name):
        return False
    return may_be_parquet(file.name) or bool(PART_NAME.fullmatch(file.name))
