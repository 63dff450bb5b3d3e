"""The names of the files in an output. A part's name is its path from the output's directory."""

import re
from collections.abc import Sequence
from typing import TypeAlias
from urllib.parse import quote, unquote

import xxhash

from dungeon_batch.engine.storage.paths import base_name

Keys: TypeAlias = tuple[tuple[str, str | None], ...]  # hive keys with their values

SEAL, SUCCESS, JOURNAL, HEARTBEAT = "seal.parquet", "_SUCCESS", ".unfinished", ".progress"
PART = re.compile(r"part-[\w.-]*-[0-9a-f]{16}-\d{6,}\.parquet")
MARKER, DRAFT, WAITING = (re.compile(rf"\.{kind}-[0-9a-f]{{32}}") for kind in ("run", "draft", "next"))
NULL_KEY = "__HIVE_DEFAULT_PARTITION__"


def generated_part(job_hash: str, first_id: int) -> str:
    return f"part-dungeons-{job_hash}-{first_id:015d}.parquet"


def solved_part(keys: Keys, input_path: str, job_hash: str, first_block: int) -> str:
    stem = base_name(input_path).rsplit(".", 1)[0].removeprefix("part-")
    stem = re.sub(r"[^\w.-]+", "_", stem, flags=re.ASCII)
    stem = stem if len(stem) <= 80 else f"{stem[:40]}_{stem[-39:]}"  # files are numbered at either end
    directories = "".join(f"{quote(key, safe='')}={_escaped(value)}/" for key, value in keys)
    return f"{directories}part-{stem}-{job_hash}-{first_block:06d}.parquet"


def _escaped(value: str | None) -> str:
    if value is None:
        return NULL_KEY
    return "%5F" + value[1:] if value == NULL_KEY else quote(value, safe="")


def hive_keys(directories: Sequence[str]) -> Keys:
    """Return the keys and values of the directories that are named key=value."""
    pairs = (name.split("=", 1) for name in directories if name.find("=") > 0)
    return tuple(
        {unquote(key): None if value == NULL_KEY else unquote(value) for key, value in pairs}.items()
    )


def waiting(name: str) -> str:
    """Return the name under which a part waits to replace others. It has no suffix, so no glob finds it."""
    return f".next-{xxhash.xxh3_128_hexdigest(name.encode())}"


def seal_beside(parts: Sequence[str]) -> str:
    """Return the seal's name. Readers of a partitioned output refuse any Parquet file outside a partition."""
    directory, slash, _ = min(parts, default="").rpartition("/")
    return f"{directory}{slash}{SEAL}"
