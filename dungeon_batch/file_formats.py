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


def format_by_suffix(name: str) -> str | None:
    name = name.lower()
    for suffix in COMPRESSIONS:
        name = name.removesuffix(suffix)
    return next((format for format, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)
