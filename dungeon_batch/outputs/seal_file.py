"""How a seal is stored. Its lists grow with the job, and Parquet's readers refuse a footer past 100 MB."""

from collections.abc import Mapping
from contextlib import closing

import cramjam
import msgspec
import xxhash

from dungeon_batch.engine.parquet.writer import Sink, Writer
from dungeon_batch.engine.schemas import Schema
from dungeon_batch.engine.storage.failures import damaged
from dungeon_batch.engine.storage.store import Store
from dungeon_batch.outputs import receipts
from dungeon_batch.outputs.receipts import Annex, Seal
from dungeon_batch.settings import Settings

_MOST_IN_FOOTER = 2**20  # bytes; every reader of the output parses the seal's footer


def write(sink: Sink, seal: Seal[Settings], schema: Schema) -> None:
    """Write a seal. A large one's lists lie compressed before the footer, where no reader of an empty file looks."""
    with closing(Writer(sink, schema, {})) as writer:
        writer.end_data()
        key_values = receipts.encode(seal)
        if len(key_values[receipts.KEY]) > _MOST_IN_FOOTER:
            packed = bytes(cramjam.zstd.compress(key_values[receipts.KEY], level=1))
            annex = Annex(sink.tell(), len(packed), xxhash.xxh3_64_hexdigest(packed))
            sink.write(packed)
            key_values = receipts.encode(
                msgspec.structs.replace(
                    seal, inputs=(), parts={}, skipped=(), footers={}, moved=(), annex=annex
                )
            )
        writer.write_footer(key_values)


def read_annex(store: Store, path: str, size: int, annex: Annex) -> Mapping[bytes, bytes]:
    """Return the whole record of a large seal, as the footer would have held it."""
    inside = 0 <= annex.start <= annex.start + annex.size <= size
    packed = store.read(path, annex.start, annex.size) if inside else b""
    if xxhash.xxh3_64_hexdigest(packed) != annex.digest:
        raise damaged(path, "its list of parts does not match its digest")
    return {receipts.KEY: bytes(cramjam.zstd.decompress(packed))}
