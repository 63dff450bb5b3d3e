"""Only JSON is lifted out of a line, and every plain grid is, wherever the kernel's blocks of bytes fall."""

import json

import numpy as np
import pyarrow as pa
import pytest

from dungeon_batch.engine.jit.intrinsics import BLOCK
from dungeon_batch.inputs.formats import json_fields, json_records
from dungeon_batch.inputs.formats.json_types import GRIDS


def parsed(line):
    """The grid's text, and whether it was cut out. The blank lines make the text a block long."""
    (records,) = json_records.parse("a", ("\n" * BLOCK + line).encode(), "grid", 1)
    text = records.batch(pa.schema([pa.field("grid", pa.string(), metadata=GRIDS)]), ["grid"])[0][0].as_py()
    return text, records.positions[json_fields.GRID_LENGTH, 0] > 0


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("form", ["%s", '{"grid": %s}', '{"grid":%s, "doors": [[1, 2]]}\n'])
def test_plain_grids_of_any_length_are_cut_out(form, separators):
    for digits in range(1, 2 * BLOCK + 9):
        text = json.dumps([[10 ** (digits - 1)], [0, -10], [-1]], separators=separators)
        assert parsed(form % text) == (text, True)


def test_a_grid_that_is_cut_short_anywhere_is_refused():
    text = json.dumps([[-10, 0, 7]] * 12)
    for length in range(1, len(text)):
        with pytest.raises(json_fields.NotJson, match=rf"^\({BLOCK}, .*(malformed|truncated)"):
            parsed(text[:length])


def test_only_json_is_lifted():
    random, lifted = np.random.default_rng(0), 0
    for _ in range(3000):
        text = list(json.dumps(random.integers(-11, 11, random.integers(1, 7, 2)).tolist()))
        for place in random.integers(len(text), size=random.integers(3)):
            text[place] = random.choice([*"[]-, 01/:", "", "00", "]]"])
        line = f'{{"grid": {"".join(text)}}}'
        try:
            expected = json.loads(line)["grid"]
        except ValueError:
            with pytest.raises(json_fields.NotJson, match=rf"^\({BLOCK}, .*(malformed|truncated)"):
                parsed(line)
        else:
            found, was_lifted = parsed(line)
            assert json.loads(found) == expected
            lifted += was_lifted
    assert lifted > 1000
