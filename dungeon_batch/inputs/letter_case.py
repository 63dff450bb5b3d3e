"""`id` in one file and `ID` in another are one column, as they are for DuckDB and Spark."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from dungeon_batch.engine.schemas import Schema
from dungeon_batch.inputs.files import InputFile, distinct
from dungeon_batch.inputs.formats.format import Piece, Request


def unify_column_case(files: Sequence[InputFile], *preferred: Iterable[str]) -> list[InputFile]:
    """Give each column one spelling: from the first of the `preferred` lists that has it, else its first file's.

    Where a list or a file has a name in two spellings, they are two columns, and stay as they are everywhere.
    """
    models = distinct(files)
    spellings: dict[str, str] = {}
    twins: set[str] = set()
    for names in [*map(set, preferred), *(file.schema.arrow.names for file in models)]:
        twins |= {lower for lower, count in Counter(map(str.lower, names)).items() if count > 1}
        for name in names:
            spellings.setdefault(name.lower(), name)
    wanted = [name for lower, name in spellings.items() if lower not in twins]
    respelt = {id(file.schema): respelt_as(file, wanted) for file in models}

    def like_its_model(file: InputFile) -> InputFile:
        model = respelt[id(file.schema)]
        if not model.implied.renamed:
            return file
        return replace(
            file, schema=model.schema, implied=replace(file.implied, renamed=model.implied.renamed)
        )

    return list(map(like_its_model, files))


def respelt_as(file: InputFile, names: Iterable[str]) -> InputFile:
    """The file with each of these names in place of a column that differs from it only in letter case."""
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
    """The request as the file spells its columns, and the job's name for each that it spells otherwise."""
    stored = {name: in_file for name, in_file in piece.implied.renamed if name in request.names}
    if not stored:
        return request, {}
    names = [stored.get(name, name) for name in request.names]
    dungeons = request.dungeons and stored.get(request.dungeons, request.dungeons)
    return replace(request, names=names, dungeons=dungeons), {
        in_file: name for name, in_file in stored.items()
    }
