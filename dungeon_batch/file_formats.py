"""The formats that are read, by name. Each has the module of that name in `inputs/formats/`.

`--help` lists them, so this module imports nothing heavy.
"""

SUFFIXES = {
    "parquet": (".parquet", ".parq", ".pq"),
    "arrow": (".arrow", ".feather"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv", ".tsv"),
    "npy": (".npy", ".npz"),
    "text": (".txt", ".in"),
}
COMPRESSIONS = {".gz": "gzip", ".zst": "zstd"}  # of a whole file
# These compress within the file, yet stand in its name.
_PARQUET_CODECS = {"snappy", "gz", "gzip", "zst", "zstd", "lz4", "br", "brotli"}


def format_by_suffix(name: str) -> str | None:
    name = name.lower()
    for suffix in COMPRESSIONS:
        name = name.removesuffix(suffix)
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def may_be_parquet(name: str) -> bool:
    """Whether only the file's bytes can tell, as with Hive's 000000_0 or with x.parquet.snappy."""
    stem, dot, suffix = name.lower().rpartition(".")
    if not dot:
        return not name.endswith("~")
    if suffix in _PARQUET_CODECS:
        return "." not in stem or stem.endswith(SUFFIXES["parquet"])
    return suffix.removeprefix("c").isdigit() and "." not in stem  # Spark's part-0.c000, but no numbered copy
