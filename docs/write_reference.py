"""Write the manual's pages on the commands and the Python API: `python docs/write_reference.py`.

They come from the click commands, and from the signatures and docstrings of the public names.
"""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import dungeon_batch
from dungeon_batch.cli.main import group

DOCS = Path(__file__).parent
NOTICE = "<!-- Generated from the code by docs/write_reference.py. Do not edit. -->"

# The flags that several commands share are listed once, under these names.
_SHARED_FLAGS: dict[tuple[str, ...], str] = {
    ("solve", "show"): "input",
    ("generate", "solve"): "output",
    ("generate", "solve", "verify", "report"): "cluster",
}

_Row = tuple[str, str]  # a flag or a keyword, and its meaning


def pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    sections = {"commands.md": _commands_page(), "python.md": _python_page()}
    return {DOCS / "reference" / name: "\n\n".join([NOTICE, *own]) + "\n" for name, own in sections.items()}


def _commands_page() -> Iterator[str]:
    flags = {name: list(_flags(command)) for name, command in group.commands.items()}
    by_commands: dict[tuple[str, ...], list[_Row]] = {}
    for row in dict.fromkeys(row for own in flags.values() for row in own):
        by_commands.setdefault(tuple(name for name in flags if row in flags[name]), []).append(row)

    yield "# Commands"
    yield "[Configs and logs](configs.md) has the rules for lists, and the exit statuses. Every command takes:"
    yield _table(by_commands.pop(tuple(flags)))
    shared = {names: _SHARED_FLAGS[names] for names in by_commands if len(names) > 1}
    for name, command in group.commands.items():
        arguments = [each.metavar or "" for each in command.params if isinstance(each, click.Argument)]
        yield " ".join(["##", name, *arguments])
        yield inspect.cleandoc(command.help or "")
        if examples := re.findall(r"dungeon-batch .*", command.epilog or ""):
            yield "\n".join(["```sh", *examples, "```"])
        if own := by_commands.get((name,)):
            yield _table(own)
        if links := [f"[{kind}](#{kind}-flags)" for names, kind in shared.items() if name in names]:
            yield f"More flags: {', '.join(links)}."
    for names, kind in shared.items():
        yield f"## {kind.capitalize()} flags"
        yield _table(by_commands[names])


def _flags(command: click.Command) -> Iterator[_Row]:
    context = click.Context(command)
    for parameter in command.params:
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context)):
            # Markdown dialects disagree on how a table escapes a bar inside code.
            yield ", ".join(f"`{each}`" for each in record[0].split("|")), record[1]


def _python_page() -> Iterator[str]:
    yield "# Python API"
    yield (
        "These names in `dungeon_batch`, and `__version__`, are the whole public API. Most keywords are "
        "[flags](commands.md) with underscores for dashes, and `extras` is `--with`. The others are explained "
        "where they first appear. [Results](results.md) has the returned fields."
    )
    options = [
        each for own in group.commands.values() for each in own.params if isinstance(each, click.Option)
    ]
    flags = {each.name for each in options}
    public = {name: getattr(dungeon_batch, name) for name in dungeon_batch.__all__}
    explained: set[_Row] = set()
    for name, function in public.items():
        if inspect.isfunction(function):
            text, _, arguments = (inspect.getdoc(function) or "").partition("\nArgs:\n")
            yield f"## {name}"
            yield f"```text\n{_signature(name, function)}\n```"
            yield text.strip()
            rows = [(f"`{key}`", meaning) for key, meaning in _arguments(arguments) if key not in flags]
            if new := [row for row in rows if row not in explained]:
                yield _list(new)
                explained.update(new)

    yield "## Classes"
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    yield _list([row for name, each in classes.items() for row in _class_rows(name, each)])


def _signature(name: str, function: Callable[..., Any]) -> str:
    """Return the signature without annotations, which are mostly private aliases."""
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"
    ]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")


def _arguments(section: str) -> list[_Row]:
    """Return the entries of a docstring's `Args:` section."""
    return re.findall(r"^    (\w+): (.*(?:\n     +.*)*)", section, re.M)


def _class_rows(name: str, kind: type) -> Iterator[_Row]:
    parents = [each.__name__ for each in kind.__mro__[1:] if each.__name__ in dungeon_batch.__all__]
    yield f"`{name}({parents[0]})`" if parents else f"`{name}`", _first_line(kind)
    for member, value in vars(kind).items():
        if member.startswith("_"):
            continue
        if isinstance(value, property):
            yield f"`{name}.{member}`", _first_line(value)
        elif inspect.isroutine(value):
            method = getattr(kind, member)
            yield f"`{_signature(f'{name}.{member}', method)}`", _first_line(method)


def _first_line(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n")[0]


def _list(rows: Iterable[_Row]) -> str:
    return "\n".join(f"- {name}: {' '.join(meaning.split())}" for name, meaning in rows)


def _table(rows: Iterable[_Row]) -> str:
    lines = [f"| {name} | {' '.join(meaning.split()).replace('|', '&#124;')} |" for name, meaning in rows]
    return "\n".join(["| flag | meaning |", "| --- | --- |", *lines])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
