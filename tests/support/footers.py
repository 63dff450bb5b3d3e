"""Edit Parquet footers, to make files that no installed writer would write."""

import json
from contextlib import contextmanager

import xxhash

from dungeon_batch.engine.parquet import thrift
from dungeon_batch.engine.parquet.footer import framed
from dungeon_batch.engine.parquet.structs import FileMetaData


@contextmanager
def edited_footer(path):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = thrift.decode(FileMetaData, data[start:])[0]
    yield footer
    path.write_bytes(data[:start] + framed(thrift.encode(footer)))


def as_format_2(out):
    """Rewrite the records of a solved output, with a part or more for each input, as format 2 had them."""
    digests = {}
    for path in [*sorted(out.glob("part-*")), out / "seal.parquet"]:
        with edited_footer(path) as footer:
            (pair,) = (pair for pair in footer.key_value_metadata if pair.key == b"dungeon_batch")
            record = json.loads(pair.value) | {"format": 2}
            if "segments" in record:
                (segment,) = record.pop("segments")
                record |= {"examples": []} | _without(segment, "input", "input_digest", "samples")
                record["source"] = _without(segment["source"], "stamp")
            else:
                record["inputs"] = [
                    _without(each, "stamp", "id", "digest", "archived") for each in record["inputs"]
                ]
                record["footers"] = digests
            pair.value = json.dumps(record).encode()
        digests[path.name] = xxhash.xxh3_64_hexdigest(thrift.encode(footer))


def _without(record, *names):
    return {name: value for name, value in record.items() if name not in names}
