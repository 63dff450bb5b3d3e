"""How a message names an option: by its flag in a command, by its keyword in Python."""

import json
from contextvars import ContextVar

in_command: ContextVar[bool] = ContextVar("in_command", default=False)


def flag_of(keyword: str) -> str:
    return "--with" if keyword == "extras" else "--" + keyword.replace("_", "-")  # `with` is Python's word


def option(keyword: str, value: object = None) -> str:
    """The option as the caller would type it, with its value if one is given. True stands for a switch."""
    if in_command.get():
        return flag_of(keyword) if value is None or value is True else f"{flag_of(keyword)} {value}"
    if value is None:
        return f"`{keyword}`"
    return f"`{keyword}={json.dumps(value) if isinstance(value, str) else value}`"
