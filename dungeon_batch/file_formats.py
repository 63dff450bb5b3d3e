"""The input formats and their file suffixes. Each format has a module of its name in `inputs/formats/`.

`--help` lists the formats, so this module imports nothing heavy.
"""

import re

PARQUET = "parquet"  # the default, and the only format that is recognised by its bytes
SUFFIXES = {
    PARQUET: (".parquet", ".parq", ".pq"),
    "arrow": (".arrow", ".feather"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv", ".tsv"),
    "npy": (".npy", ".npz"),
    "text": (".txt", ".in"),
}
MAGIC_BYTES = 512  # enough for `compression_of`
_COMPRESSED = (".gz", ".zst", ".bz2", ".xz", ".zip")  # suffixes of files that are compressed whole
# The first bytes of each codec. pzstd begins with a skippable frame. The last four are recognised only to refuse them.
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<bzip2>BZh[1-9](1AY&SY|\x17rE8P))"
    rb"|(?P<xz>\xfd7zXZ\0)|(?P<zip>PK\x03\x04|PK\x05\x06)"
    rb"|(?P<lz4>\x04\x22\x4d\x18)|(?P<snappy>\xff\x06\0\0sNaPpY)|(?P<compress>\x1f\x9d)"
    rb"|(?P<tar>[\0-\xff]{257}ustar[\0 ])"
)
# Parquet applies these codecs inside the file, but some writers add them to its name.
_PARQUET_CODECS = {"snappy", "gz", "gzip", "zst", "zstd", "lz4", "br", "brotli"}


def format_by_suffix(name: str) -> str | None:
    name = name.lower()
    for suffix in _COMPRESSED:
        name = name.removesuffix(suffix)
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def compression_of(head: bytes) -> str | None:
    """Return the codec that a file's first bytes show. The file's name is no guide: it may have no suffix."""
    magic = _MAGIC.match(head)
    return magic.lastgroup if magic else None


def may_be_parquet(name: str) -> bool:
    """Return True for a name that Parquet writers use without a Parquet suffix, such as Hive's 000000_0."""
    stem, dot, suffix = name.lower().rpartition(".")
    if not dot:
        return not name.endswith("~")
    if suffix in _PARQUET_CODECS:
        return "." not in stem or stem.endswith(SUFFIXES[PARQUET])
    return suffix.removeprefix("c").isdigit() and "." not in stem  # Spark's part-0.c000, but no numbered copy
