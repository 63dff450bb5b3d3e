"""What one input reaches: a file, all that lies below a directory, or the matches of a glob."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dungeon_batch.errors import DungeonBatchError
from dungeon_batch.inputs.tables.table import is_iceberg_log
from dungeon_batch.inputs.tree import Tree, is_hidden
from dungeon_batch.spelling import option
from dungeon_batch.stores.paths import is_chained, is_web, parent, split_token
from dungeon_batch.stores.store import Entry
from dungeon_batch.stores.web import no_listing

_MAGIC = re.compile(r"[*?\[]")


@dataclass(slots=True)
class Reach:
    root: str  # as much of the input as is meant literally
    is_file: bool = False
    named: list[Entry] = field(default_factory=list)  # the file, or the matches of a glob such as *.data
    met: list[Entry] = field(default_factory=list)  # the other visible files
    hidden: list[Entry] = field(default_factory=list)  # files and directories
    walked: dict[str, str] = field(default_factory=dict)  # the directories that are taken whole, by real path
    second_links: list[str] = field(default_factory=list)  # to one of those
    searched: dict[str, str] = field(default_factory=dict)  # where a glob looked for files, and for which


def search(tree: Tree, given: str) -> Reach:
    path, (given, _) = tree.stores.locate(given), split_token(given)
    _refuse_output(tree, path)
    entry = tree.stores.stat(path)  # first, since a real name may hold brackets
    if entry and not entry.is_dir:
        return Reach(path, is_file=True, named=[entry])
    if is_chained(path) and (entry or _MAGIC.search(path)):
        raise DungeonBatchError(
            f"{path} is not one file, and a chained URL cannot be a directory or a glob. "
            "Name each file, or unpack the archive."
        )
    if is_web(path) and (entry or given.endswith("/") or _MAGIC.search(path.split("/", 3)[-1])):
        raise no_listing(path)
    if entry:
        reach = Reach(path)
        _walk(tree, path, reach)
        return reach
    if not _MAGIC.search(given):
        raise DungeonBatchError(f"{given} does not exist. Check the path, or make dungeons with generate.")
    root, pattern = _split(tree, path)
    _refuse_output(tree, root)
    reach = Reach(root)
    # A pattern such as *.data asks for its suffix as plainly as a name would.
    files = reach.met if pattern[-1].endswith("*") else reach.named
    for match in _matches(tree, root, pattern, reach, set()):
        if match.is_dir:
            _walk(tree, match.path, reach)
        elif not tree.is_output(parent(match.path)):
            files.append(match)
    return reach


def holds_the_input(tree: Tree, path: str) -> DungeonBatchError:
    return DungeonBatchError(
        f"The output {tree.output} is or holds the input {path}. "
        f"Choose a separate directory for {option('output')}."
    )


def _refuse_output(tree: Tree, path: str) -> None:
    if tree.is_output(path):
        raise holds_the_input(tree, path)


def _walk(tree: Tree, directory: str, reach: Reach) -> None:
    if tree.is_output(directory) or is_iceberg_log(tree, directory):
        return
    if (real := tree.real(directory)) in reach.walked:  # links can lead in a circle
        if reach.walked[real] != directory:
            reach.second_links.append(directory)
        return
    reach.walked[real] = directory
    for child in tree.children(directory):
        if is_hidden(child.name):
            reach.hidden.append(child)
        elif child.is_dir:
            _walk(tree, child.path, reach)
        else:
            reach.met.append(child)


def _split(tree: Tree, path: str) -> tuple[str, list[str]]:
    """The deepest directory that is meant literally, and the pattern below it."""
    parts = path.split("/")
    for depth in range(1, len(parts)):
        if _MAGIC.search(parts[depth]) and not tree.stores.stat("/".join(parts[: depth + 1])):
            break
    return "/".join(parts[:depth]), parts[depth:]


def _matches(
    tree: Tree, directory: str, pattern: list[str], reach: Reach, entered: set[tuple[str, ...]]
) -> Iterator[Entry]:
    """Unlike the standard glob, this enters no circle of links and hides no unreadable directory."""
    if (key := (tree.real(directory), *pattern)) in entered:
        return
    entered.add(key)
    first, *rest = pattern
    if first == "**":
        yield from _matches(tree, directory, rest or ["*"], reach, entered)
        rest = pattern
    if not rest and not tree.is_output(directory):
        reach.searched[directory] = first
    for child in tree.children(directory):
        if child.is_dir and not child.name:  # between the slashes of an object's key, as in a//b
            yield from _matches(tree, child.path, pattern, reach, entered)
        elif not fnmatchcase(child.name, first) or (rest and not child.is_dir):
            continue
        elif is_hidden(child.name) and not first.startswith((".", "_")):
            reach.hidden.append(child)
        elif rest:
            yield from _matches(tree, child.path, rest, reach, entered)
        else:
            yield child
