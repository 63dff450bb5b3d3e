"""How a message names an option: by its flag in a command, by its keyword in Python."""

import json
import shlex
from contextvars import ContextVar

in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def flag_of(keyword: str) -> str:
    return "--with" if keyword == "extras" else "--" + keyword.replace("_", "-")  # `with` is Python's word


def option(keyword: str, value: object = None) -> str:
    """The option as the caller would type it, with its value if one is given. True stands for a switch."""
    if in_command.get():
        flag = flag_of(keyword)
        return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"
    if value is None:
        return f"`{keyword}`"
    return f"`{keyword}={json.dumps(value, ensure_ascii=False) if isinstance(value, str) else value}`"
