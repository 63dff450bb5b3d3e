"""Reading the code blocks of the manual."""

import re
from typing import NamedTuple

from support.files import ROOT

MANUAL = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


class Block(NamedTuple):
    heading: str  # the last one before it
    mark: str  # the HTML comment on the line above it
    language: str
    code: str


def blocks(page):
    """Return the fenced blocks of a page, which is given by its path in the repository."""
    found, heading = [], ""
    pattern = r"^#+ ([^\n]*)|^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```"
    for new_heading, *block in re.findall(pattern, (ROOT / page).read_text("utf-8"), re.M | re.S):
        if new_heading:
            heading = new_heading
        else:
            found.append(Block(heading, *block))
    return found


def example(page, heading):
    """Return the code of the only block under a heading."""
    (code,) = (block.code for block in blocks(page) if block.heading == heading)
    return code


def marked_for(test):
    """Return the code of the blocks whose mark names this test, in order."""
    return [block.code for page in MANUAL for block in blocks(page) if block.mark == f"run by: {test}"]
