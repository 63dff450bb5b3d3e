"""Treat `id` in one file and `ID` in another as one column, as DuckDB and Spark do."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.inputs.files import InputFile, distinct
from dungeon_batch.inputs.formats.format import Piece, Request


def unify_column_case(files: Sequence[InputFile], *preferred: Iterable[str]) -> list[InputFile]:
    """Return the files with one spelling for each column: the first in `preferred`, or else in the files.

    If one list or file has a name in two spellings, those are two columns, and no file's is renamed.
    """
    examples = distinct(files)
    spellings: dict[str, str] = {}
    ambiguous: set[str] = set()
    for names in [*map(set, preferred), *(file.schema.arrow.names for file in examples)]:
        ambiguous |= {lower for lower, count in Counter(map(str.lower, names)).items() if count > 1}
        for name in names:
            spellings.setdefault(name.lower(), name)
    wanted = [name for lower, name in spellings.items() if lower not in ambiguous]
    respelt = {id(file.schema): respelt_as(file, wanted) for file in examples}

    def renamed_like_example(file: InputFile) -> InputFile:
        example = respelt[id(file.schema)]
        if not example.implied.renamed:
            return file
        return replace(
            file, schema=example.schema, implied=replace(file.implied, renamed=example.implied.renamed)
        )

    return list(map(renamed_like_example, files))


def respelt_as(file: InputFile, names: Iterable[str]) -> InputFile:
    """Return the file with its columns renamed to match the letter case of `names`."""
    arrow, names = file.schema.arrow, set(names)
    absent = {name.lower(): name for name in names if name not in arrow.names}
    new_names = {
        name: absent.pop(name.lower()) for name in arrow.names if name not in names and name.lower() in absent
    }
    if not new_names:
        return file
    fields = [field.with_name(new_names.get(field.name, field.name)) for field in arrow]
    int96 = frozenset(new_names.get(name, name) for name in file.schema.int96)
    stored = dict(file.implied.renamed)
    renamed = {new_names.get(name, name): stored.get(name, name) for name in arrow.names}
    return replace(
        file,
        schema=Schema(pa.schema(fields, arrow.metadata), int96),
        implied=replace(file.implied, renamed=tuple(pair for pair in renamed.items() if pair[0] != pair[1])),
    )


def in_file_spelling(request: Request, piece: Piece) -> tuple[Request, dict[str, str]]:
    """Return the request in the file's own letter case, and the mapping back to the job's names."""
    stored = {name: in_file for name, in_file in piece.implied.renamed if name in request.names}
    if not stored:
        return request, {}
    names = [stored.get(name, name) for name in request.names]
    dungeons = request.dungeons and stored.get(request.dungeons, request.dungeons)
    return replace(request, names=names, dungeons=dungeons), {
        in_file: name for name, in_file in stored.items()
    }
