"""TOML configs: a table for each command, [cluster], [storage_options], and [solve_new] for the nightly job."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from dungeon_batch.cli import flags
from dungeon_batch.errors import UsageError, listed, quoted
from dungeon_batch.options import EXCLUSIVE, MAX_REJECT_SHARE, SCHEDULER

Table = dict[str, Any]


def _keys() -> dict[str, dict[str, bool]]:
    """Return each table's keys, and whether each is a switch."""
    tables: dict[str, dict[str, bool]] = {"cluster": {}}
    for command in flags.COMMANDS:
        for option in flags.options_of(command):
            tables.setdefault(option.table or command, {})[option.name] = option.is_switch
    return tables | {"solve_new": {MAX_REJECT_SHARE.name: False}}


_KEYS = _keys()
# Each entry lists sets of keys that exclude each other. A later config or a flag replaces the other sets.
_ALTERNATIVES = (
    ({"scheduler"}, {"scheduler_file"}, {"workers", "threads"}),
    *(({one.name}, {other.name}) for one, other in EXCLUSIVE),
)


def merged(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> Table:
    """Return the keys of both tables. A later key replaces the same earlier key, and any that it excludes."""
    excluded = {
        key
        for alternatives in _ALTERNATIVES
        for keys in alternatives
        if keys & later.keys()
        for key in set().union(*alternatives) - keys
    }
    return {**{key: value for key, value in earlier.items() if key not in excluded}, **later}


class Config:
    """The merged tables of some config files. A later file overrides an earlier one, key by key."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.tables: dict[str, Table] = {}
        for path in paths:
            for name, table in _load(path).items():
                _check(path, name, table)
                self.tables[name] = merged(self.tables.get(name, {}), table)

    def keywords(self, command: str) -> Table:
        """Return the arguments for a command's function."""
        cluster = self.tables.get("cluster", {}) if SCHEDULER in flags.options_of(command) else {}
        return {
            **cluster,
            **(self.tables.get("solve_new", {}) if command == "solve" else {}),
            "storage_options": self.tables.get("storage_options"),
            **self.tables.get(command, {}),
        }


def _load(path: str) -> Table:
    import tomllib  # only when there is a config, for a fast start

    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise UsageError(f"The config {path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Text and ranges need straight quotes, as in cells = "-15:5".'
        raise UsageError(f"The config {path} is not valid TOML: {error}. {hint}") from None


def _check(path: str, name: str, table: object) -> None:
    tables = [*_KEYS, "storage_options"]
    if not isinstance(table, dict):
        raise UsageError(f"{path}: {quoted(name)} must stand in a table. The tables are: {listed(tables)}.")
    if name not in tables:
        raise UsageError(f"{path}: there is no table {quoted(name)}. {_suggestion(name, tables)}")
    if name == "storage_options":
        return
    for key, value in table.items():
        if key not in _KEYS[name]:
            raise UsageError(
                f"{path}: [{name}] has no key {quoted(key)}. {_suggestion(key, list(_KEYS[name]))}"
            )
        if _KEYS[name][key] != isinstance(value, bool):
            wanted = "true or false, without quotes" if _KEYS[name][key] else "a value, not true or false"
            raise UsageError(f"{path}: {key} in [{name}] takes {wanted}.")


def _suggestion(wrong: str, known: list[str]) -> str:
    from difflib import get_close_matches

    if wrong in _KEYS["cluster"]:
        return "It belongs in [cluster]."
    close = get_close_matches("extras" if wrong == "with" else wrong.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {listed(known, most=50)}."
