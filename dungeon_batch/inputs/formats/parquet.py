"""Parquet as an input. Its blocks are its row groups."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import lru_cache

import pyarrow as pa

from dungeon_batch.engine.parquet import metadata
from dungeon_batch.engine.parquet.footer import Footer, decoding, read_footer
from dungeon_batch.engine.parquet.reader import Reader, matching_groups
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.inputs.formats.format import (
    Block,
    Condition,
    Format,
    Numbering,
    Outline,
    Piece,
    RawFile,
    Request,
)
from dungeon_batch.outputs.receipts import Source


def outline(file: RawFile) -> Outline:
    footer = read_footer(file.store, file.path, file.size)
    with decoding(file.store, file.path):
        schema, blocks = footer.schema, tuple(map(Block, footer.group_rows, footer.group_sizes))
    index = metadata.named_range_index(schema.arrow, sum(footer.group_rows))
    return Outline(schema, blocks, Numbering(*index) if index else None, metadata.digest_of_notes(footer))


def batches(file: RawFile, piece: Piece, request: Request) -> Iterator[pa.RecordBatch]:
    with ExitStack() as stack:
        reader = request.reader or stack.enter_context(closing(open_parquet(file.store, piece.source)))
        reader.digest = request.digest
        reader.choose_int96_unit(piece.blocks, set(request.names) - set(request.copied))
        for group in piece.blocks:
            if request.copied or request.dungeons or request.digest:  # only `solve` pays for checking pages
                reader.fetch(group, {*request.names, *request.copied})
                reader.check_value_counts(group, set(request.names) - {request.dungeons})
            yield from reader.batches(group, request.names, request.dungeons)


def open_parquet(store: Store, source: Source) -> Reader:
    return Reader(store, source.path, source.size, _footer(store, source))


def matching_blocks(store: Store, source: Source, condition: Condition) -> list[int]:
    return matching_groups(_footer(store, source), *condition)


@lru_cache(8)
def _footer(store: Store, source: Source) -> Footer:
    """Return the footer. It is cached, so that the partitions of one file do not each parse it."""
    return read_footer(store, source.path, source.size)


FORMAT = Format(outline=outline, batches=batches, open_parquet=open_parquet, matching_blocks=matching_blocks)
