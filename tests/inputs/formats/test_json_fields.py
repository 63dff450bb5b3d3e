"""Lines that the kernel takes must hold what Python's own parser finds in them."""

import json

import numpy as np
import pytest

from dungeon_batch.inputs.formats import json_fields

PLAIN = '{"id": 7, "grid":0}'


def read(*lines):
    rows = json_fields.read_by_template("".join(line + "\n" for line in lines).encode(), len(lines))
    if rows is None:
        return None
    columns = {name: {**rows.integers, **rows.texts}[name].tolist() for name in rows.names}
    assert columns == {name: [json.loads(bytes(raw)) for raw in rows.raws(name)] for name in rows.names}
    assert [raw is json_fields.ABSENT for raw in rows.raws("other")] == [True] * len(lines)
    return [{name: values[k] for name, values in columns.items()} for k in range(len(lines))]


@pytest.mark.parametrize(
    "lines",
    [
        [PLAIN, '{"id": -999999999999999999, "grid":0}', '{"id": 999999999999999999, "grid":-1}'],
        ['{ "é\\n1" : 0 , "": -3 }\r', '{ "é\\n1" : 10 , "": 3 }\r'],
        ["{}", "{}"],
        ['{"a": "é 1, }", "b":2}', '{"a": "", "b":-2}', '{"a": "{:\x7f", "b":0}'],
        ['{"1,\\": 2": 2, "": ""}', '{"1,\\": 2": 3, "": "7"}'],
    ],
)
def test_lines_that_differ_only_in_integers_and_plain_texts_are_taken(lines):
    assert read(*lines) == [json.loads(line) for line in lines]


@pytest.mark.parametrize(
    "value",
    ["-0", "07", "-", "", "1.0", "1e3", "9" * 19, "9" * 5000, "null", "[7]", '"\\n"', '"\\""', '"\t"', '"'],
)
def test_any_other_value_is_left_to_the_library(value):
    odd = PLAIN.replace("7", value)
    assert read(PLAIN, odd) is read(odd, PLAIN) is read(odd) is None


@pytest.mark.parametrize(
    "lines",
    [
        [PLAIN, '{"grid":0, "id": 7}'],
        [PLAIN, '{"id": 7}'],
        [PLAIN, PLAIN.replace("7", '"7"')],
        *(['{"a": "x"}', f'{{"a": {odd}}}'] for odd in ("7", "null", r'"\u0041"', r'"\"', '"\t"', '"x""')),
        [PLAIN, PLAIN + PLAIN],
        ['{"a": 1, "a": 2}'],
        ['{"1,": 2}', '{"3,": 2}'],
        ["[" * 10_000],
        ["7"],
    ],
)
def test_any_other_line_is_left_to_the_library(lines):
    assert read(*lines) is None


def test_changed_lines_are_read_rightly_or_not_at_all():
    random, taken = np.random.default_rng(0), 0
    for _ in range(3000):
        lines = [
            list(json.dumps({"a1": a, "t": f"x{a}", "b": b}))
            for a, b in random.integers(-120, 120, (3, 2)).tolist()
        ]
        line = lines[random.integers(3)]
        for place in random.integers(len(line), size=random.integers(1, 3)):
            line[place] = random.choice([*'{}-,:". e0159\\\t', "", "00"])
        texts = ["".join(line) for line in lines]
        if (records := read(*texts)) is not None:
            assert records == [json.loads(text) for text in texts]
            taken += 1
    assert taken > 100
