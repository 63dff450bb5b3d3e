"""Recognise what a spreadsheet or a data frame writes around a grid's cells: labels, an index, blank cells."""

import re
from collections.abc import Sequence

NAME = re.compile("[A-Za-z_\"'\x80-\U0010ffff]")
_LABEL = re.compile(r'"[^"\r\n]*"|[^ \t,;\r\n]+')
_AFTER_LABEL = re.compile(r"[ \t]*[,;]?")
_INDEX_NAME = re.compile(r'"?(index|idx|id|row|unnamed)\b', re.I)
_NOT_NAMES = ("null", "none", "nan", "na", "inf", "infinity")


def past_label(text: str, start: int) -> int:
    """Return the position after the row label at `start` and its separator."""
    label = _LABEL.match(text, start)
    gap = _AFTER_LABEL.match(text, label.end()) if label else None
    return gap.end() if gap else start


def is_name(label: str) -> bool:
    label = label.strip('"')
    return label[:1].isalpha() and label.lower() not in _NOT_NAMES and "(" not in label


def is_index(lines: Sequence[str]) -> bool:
    """Return True if the first column numbers the rows. Unquoted 1, 2 is too often cells, so it needs a 3."""
    labels = _first_labels(lines)
    least = {"0": 2, '"0"': 2, '"1"': 2, "1": 3}.get(labels[0])
    return least is not None and len(labels) >= least and _counts_up(labels)


def is_frame(head: str, lines: Sequence[str], any_names: bool) -> bool:
    """Return True if `head` labels the columns and each line begins with a row label.

    Without `any_names` the columns must be numbered, as in 0,1,2 or V1,V2: other names may be those of a table.
    """
    if not lines:
        return False
    top, side = _LABEL.findall(head), _first_labels(lines)
    width, has_corner = len(_LABEL.findall(lines[0])) - 1, head[0] in ",;"
    if len(top) == width + 1 > 1 and not has_corner:
        corner = top.pop(0)
        names_index = _INDEX_NAME.match(corner) or (is_name(corner) and top[0].isdigit())
        if not (has_corner := corner in ('""', "null") or bool(names_index and _counts_up(side))):
            return False
    if len(top) != width or not width:
        return False
    has_row_labels = _counts_up(side) or all(map(is_name, side))
    if any_names:
        return (_counts_up(top) or all(map(is_name, top))) and (has_corner or has_row_labels)
    # Without a corner, a lone "1" or "Level1" is more often a count of cases or a title.
    return (
        _counts_up(top) and has_row_labels and (has_corner or top[0] == "0" or (width > 1 and top[0] != "1"))
    )


def _first_labels(lines: Sequence[str]) -> list[str]:
    return [label[0] if (label := _LABEL.match(line)) else "" for line in lines]


def _counts_up(labels: Sequence[str]) -> bool:
    """Return True if the labels count from 0 or 1, perhaps in quotes or after one prefix of letters."""
    first = re.fullmatch(r"([A-Za-z_]*)([01])", labels[0].strip('"'))
    return first is not None and all(
        label.strip('"') == f"{first[1]}{number}" for number, label in enumerate(labels, int(first[2]))
    )


def blank_cell(text: str, header: str) -> int:
    """Return the start of the first line with a blank cell between tabs, or -1.

    A spreadsheet writes the same number of tabs on every line. Extra tabs at the same places in all lines are
    indentation.
    """
    lines = [line for line in re.finditer(r"[^\r\n]+", text) if line[0].strip()[:1] not in ("", "#")]
    if len(lines) < 2:
        return -1
    if header in ("labels", "range") or (header == "size" and "\t\t" not in lines[0][0].rstrip()):
        del lines[:1]
    if len({line[0].count("\t") for line in lines}) != 1 or any(re.search("[,;]", line[0]) for line in lines):
        return -1
    blanks = [[not cell.strip() for cell in line[0].split("\t")] for line in lines]
    return next((line.start() for line, own in zip(lines, blanks, strict=True) if own != blanks[0]), -1)
