"""Check inputs that are our own outputs, so that an incomplete one is not solved as if it were complete."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from dungeon_batch.engine.storage.failures import DeniedError
from dungeon_batch.engine.storage.paths import base_name, parent
from dungeon_batch.engine.storage.store import Entry
from dungeon_batch.errors import DungeonBatchError, listed, option
from dungeon_batch.inputs.searching import Matches, Tree
from dungeon_batch.outputs.contents import Contents, inspect
from dungeon_batch.outputs.names import DRAFT, JOURNAL, MARKER, PART, SEAL
from dungeon_batch.outputs.output import RESUME, Output

_ANY_PART = f"part-dungeons-{0:016}-{0:015}.parquet"


class EarlierOutputs:
    """Finds the outputs among the input directories, and checks each one once."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._checked: set[str] = set()
        self._of_named_parts: set[str] = set()
        self._sealed: dict[str, Collection[str]] = {}  # by directory, the names that a seal lists there
        self._unsealed: set[str] = set()

    def holds(self, directory: str) -> bool:
        """Return True if the directory belongs to an output that `check` has seen."""
        return directory in self._sealed or directory in self._unsealed

    @property
    def notes(self) -> list[str]:
        if not self._unsealed:
            return []
        directories = listed(sorted(self._unsealed), most=3)
        return [f"There is no {SEAL} in {directories}, so nothing shows that all the parts are there."]

    def check(self, matches: Matches) -> None:
        """Refuse the input if it matches an output that is unfinished or disagrees with its seal."""
        if matches.is_file:
            self._note_named(matches.explicit_files[0])
            return
        matched = {parent(entry.path) for entry in (*matches.explicit_files, *matches.discovered_files)}
        # Also check where the glob would match parts, since a run there may have written none yet.
        matched |= {
            directory for directory, names in matches.searched.items() if fnmatchcase(_ANY_PART, names)
        }
        for directory in sorted(matched.union(matches.walked.values())):
            if directory not in self._checked and any(map(_may_be_ours, self._tree.children(directory))):
                self._check(*self._output_at_or_above(directory))

    def refuse_unlisted(self, entries: Sequence[Entry]) -> None:
        """Refuse a file in a sealed output that the seal does not list, such as a copy of a part."""
        for entry in entries if self._sealed else ():
            names = self._sealed.get(parent(entry.path))
            if names is not None and entry.name != SEAL and entry.name not in names:
                raise _disagrees(parent(entry.path), [f"{entry.path} is not in the seal."], "Move it away.")

    def _note_named(self, entry: Entry) -> None:
        """Record the directory of a part that the user has named, if it has no seal."""
        directory = parent(entry.path)
        if PART.fullmatch(entry.name) and directory not in self._of_named_parts:
            self._of_named_parts.add(directory)
            try:
                seal = self._tree.stores.stat(f"{directory}/{SEAL}")
            except DeniedError:
                seal = None
            if seal is None and "=" not in base_name(directory):  # a partition's seal may lie in another
                self._unsealed.add(directory)

    def _output_at_or_above(self, directory: str) -> tuple[str, Contents]:
        """Return the output's directory and contents, climbing out of key=value directories."""
        while True:
            contents = inspect(self._tree.stores.of(directory), directory or "/")
            self._checked.add(directory)
            if not contents.is_empty or contents.leftovers or "=" not in base_name(directory):
                return directory, contents
            directory = parent(directory)
            if directory in self._checked:
                return directory, Contents()

    def _check(self, directory: str, contents: Contents) -> None:
        output = Output(directory, contents)
        # A temporary file without parts need not mean a run: `report` writes one beside its page.
        run_leftovers = [name for name in contents.leftovers if contents.parts or not DRAFT.fullmatch(name)]
        if run_leftovers and not output.finished:
            raise DungeonBatchError(
                f"{directory} is unfinished: its run was killed, has failed or is still going. {RESUME} "
                f"Or pass {option('as_files', True)} to take the parts that are there."
            )
        if faults := output.faults():
            raise _disagrees(directory, faults, RESUME)
        if contents.parts and (damage := output.damaged_seal()):
            raise _disagrees(directory, [damage], RESUME)
        by_directory: dict[str, set[str]] = defaultdict(set)
        for name in contents.seal.parts if contents.seal else contents.parts:
            by_directory[parent(f"{directory}/{name}")].add(base_name(name))
        self._checked.update(by_directory)
        if contents.seal:
            self._sealed |= {directory: (), **by_directory}
        else:
            self._unsealed.update(by_directory)


def _may_be_ours(entry: Entry) -> bool:
    name = entry.name
    return name in (SEAL, JOURNAL) or bool(MARKER.fullmatch(name) or PART.fullmatch(name))


def _disagrees(directory: str, faults: Sequence[str], remedy: str) -> DungeonBatchError:
    causes = listed(faults, most=5, between="\n")
    return DungeonBatchError(
        f"{causes}\n{directory} disagrees with its seal. {remedy} "
        f"Or pass {option('as_files', True)} to take the files that are there."
    )
