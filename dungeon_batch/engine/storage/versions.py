"""Tell whether a file has changed, by its version, its stamp or the digest of its bytes.

Outputs store all three, so their form must not change.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import xxhash

if TYPE_CHECKING:
    from dungeon_batch.engine.storage.store import Store

Read = Callable[[int, int], bytes]  # takes a start and a count of bytes

WHOLE_READ_LIMIT = 2**28  # of a file that has to be fetched whole to be checked, or to be read at all
UNKNOWN = "unknown-"  # begins a version or a stamp that is random, so that it equals no other

# A file's version is the first of these that its file system gives. Add new keys at the end.
_KEYS = (
    *("ETag", "etag", "generation", "mtime", "LastModified"),
    *("blob_id", "sha", "modificationTime", "last_modified", "modified"),
    *("Content-MD5", "Digest", "Last-Modified"),
)
_TIMES = {"mtime", "LastModified", "modificationTime", "last_modified", "modified", "Last-Modified"}
_COARSEST_CLOCK = 2  # seconds, as on FAT
_BLOCK = 2**20


def version_of(info: Mapping[str, Any], protocol: str) -> str:
    """Return the version in fsspec's description of a file, or an empty text if it has none."""
    if protocol == "memory":  # each write creates the file anew; a listing gives a number, `info` a datetime
        created = info.get("created") or ""
        return str(created.timestamp() if isinstance(created, datetime) else created)
    if protocol == "ftp":  # a server without MLSD gives a date for people, to the minute at best
        modified = str(info.get("modify", ""))
        return modified if modified[:14].isdigit() else ""
    return str(next(filter(None, map(info.get, _KEYS)), "")).strip('"')


def local_stamp(changed_ns: int, inode: int) -> str:
    """Return the stamp of a local file: its ctime, which no program can set, and its inode."""
    if changed_ns % 10**9 == 0 and abs(time.time() - changed_ns // 10**9) < _COARSEST_CLOCK:
        return ""  # a further change could get the same time
    return f"{changed_ns}@{inode}"


def stamp_of(info: Mapping[str, Any], protocol: str) -> str:
    """Return a text that changes whenever the file's bytes may have.

    It is empty if fsspec's description has only a modification time, which a replacement can keep.
    """
    if "ino" in info and isinstance(info.get("created"), float):
        return local_stamp(int(info["created"] * 10**9), info["ino"])
    is_time = protocol == "ftp" or next(filter(info.get, _KEYS), None) in _TIMES
    return "" if is_time else version_of(info, protocol)


def stamps_differ(planned: str, seen: str) -> bool:
    """Return True if two hosts see different files. Inodes are ignored, since some mounts give each host its own."""
    return (
        bool(planned and seen)
        and not planned.startswith(UNKNOWN)
        and planned.split("@")[0] != seen.split("@")[0]
    )


def add_digests(digests: Iterable[str]) -> str:
    """Return a file's digest, given the shares that cover it."""
    return f"{sum(int(digest, 16) for digest in digests) % 2**128:032x}"


class StretchDigest:
    """Computes one share of a file's digest: that of the blocks which begin in a range of its bytes.

    A file's digest is the sum, modulo 2^128, of the XXH3-128 of each block of 1 MiB, seeded with the block's number.
    So several tasks can each compute a share.
    """

    def __init__(self, store: "Store", path: str, size: int, stretch: range) -> None:
        self._store, self._path = store, path
        self._at, self._stop = (
            min(-(-end // _BLOCK) * _BLOCK, size) for end in (stretch.start, stretch.stop)
        )
        self._block = xxhash.xxh3_128(seed=self._at // _BLOCK)
        self._sum = 0

    def offer(self, start: int, data: bytes) -> None:
        """Take bytes that were read for another purpose, so that they are not read twice."""
        if start < self._stop:
            self._read_up_to(start)
            self._update(memoryview(data)[self._at - start : self._stop - start])

    def offer_spans(self, read: Read, spans: Iterable[range]) -> None:
        """Take these spans of the file through `read`, which is cheaper than reading them from the store."""
        for span in sorted(spans, key=lambda span: span.start):
            stop = min(span.stop, self._stop)
            for start in range(max(span.start, self._at), stop, _BLOCK):
                self.offer(start, read(start, min(_BLOCK, stop - start)))

    def listening_to(self, read: Read) -> Read:
        """Return a function that reads as `read` does, and offers the bytes to this digest."""

        def read_and_offer(start: int, count: int) -> bytes:
            self.offer(start, data := read(start, count))
            return data

        return read_and_offer

    def finish(self) -> str:
        """Read what has not been offered, and return the share."""
        self._read_up_to(self._stop)
        return f"{self._sum % 2**128:032x}"

    def _read_up_to(self, stop: int) -> None:
        step = max(self._store.least_read, _BLOCK)
        while self._at < stop:
            self._update(memoryview(self._store.read(self._path, self._at, min(step, stop - self._at))))

    def _update(self, data: memoryview) -> None:
        while data:
            count = min(len(data), _BLOCK - self._at % _BLOCK)
            self._block.update(data[:count])
            data, self._at = data[count:], self._at + count
            if self._at % _BLOCK == 0 or self._at == self._stop:
                self._sum += self._block.intdigest()
                self._block = xxhash.xxh3_128(seed=self._at // _BLOCK)
