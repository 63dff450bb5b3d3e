"""Print a command's result or failure, as text or as JSON."""

import json
import math
import sys
from dataclasses import asdict
from typing import Any

from dungeon_batch.errors import printable
from dungeon_batch.reporting import terminal
from dungeon_batch.results import Report, Status, Summary, Verification

_json_owed = False


def promise_json(wanted: bool) -> None:
    """With --json, stdout is one object even if the command fails."""
    global _json_owed
    _json_owed = wanted


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(_finite(fields), default=str))
    promise_json(False)


def _finite(value: Any) -> Any:
    """JSON has no infinity, which a user's column may hold, so that becomes text."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_result(command: str, result: Summary | Verification | Report | Status) -> None:
    if isinstance(result, Summary):
        lines = terminal.summary(result, f"{command.capitalize()}d")
    elif isinstance(result, Status):
        lines = terminal.status(result)
    else:
        lines = terminal.report(result) if isinstance(result, Report) else terminal.verification(result)
    print(printable("\n".join(lines)), flush=True)


def print_failure(error: Exception, prefix: str = "Error: ", said: bool = False) -> None:
    if not said:
        print(printable(f"{prefix}{error}"), file=sys.stderr)
    if _json_owed:
        result = getattr(error, "result", None)
        print_json({**(asdict(result) if result else {}), "error": str(error)})
