"""Listing and reading whatever fsspec reaches by URL."""

import ftplib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from tempfile import TemporaryFile, gettempdir
from typing import Any
from uuid import uuid4

import pyarrow as pa
import xxhash

from dungeon_batch.errors import DungeonBatchError, StorageError, missing_extra
from dungeon_batch.stores import storage_options
from dungeon_batch.stores.paths import protocol_of
from dungeon_batch.stores.ranges import Ranges, joined
from dungeon_batch.stores.retries import retrying
from dungeon_batch.stores.store import DeniedError, Entry, Store, classified, ended_early
from dungeon_batch.stores.versions import UNKNOWN, WHOLE_READ_LIMIT, stamp_of, version_of

CHUNK = 2**23
_EXTRAS = {"s3": "s3", "http": "http", "https": "http"}
_NO_CHAIN = "\0"  # stands in for a :: in a name, at which fsspec would split the URL
_OUTAGES = (ConnectionError, TimeoutError, ftplib.error_temp)

Info = Mapping[str, Any]  # fsspec's description of a file


@dataclass(frozen=True)
class RemoteReader(Store):
    options: Mapping[str, Any] = field(hash=False, repr=False)

    is_remote = True
    least_read = CHUNK
    poll_seconds = 3.0
    parallel_calls = 32
    calls_per_turn = 1

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        if isinstance(error.__cause__, _OUTAGES):
            error = error.__cause__
        cause = storage_options.without_secrets(f"{type(error).__name__}: {error}", self.options)
        access = "the credentials in the environment or storage_options"
        return classified(error, f"Cannot {verb} {path}: {cause.rstrip('.')}.", access)

    @contextmanager
    def _reaching(self, url: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
        """Yield the file system and its name for the URL. Each one's library raises errors of its own."""
        try:
            yield self._resolve(url)
        except DungeonBatchError:
            raise
        except Exception as error:
            raise self.translate(error, url, verb) from None

    def _kind(self, url: str) -> type[Any]:
        from fsspec import get_filesystem_class

        protocol = protocol_of(url)
        try:
            kind: type[Any] = get_filesystem_class(protocol)
        except (ImportError, ValueError) as error:
            if protocol in _EXTRAS:
                raise missing_extra(url, _EXTRAS[protocol]) from None
            raise StorageError(f"{url}: {error}") from None
        return kind

    def _resolve(self, url: str) -> tuple[Any, str]:
        from fsspec.core import url_to_fs

        options = self.options_for(url)
        try:
            system, inner = url_to_fs(url.replace("::", _NO_CHAIN), **options)
        except (ImportError, ValueError) as error:
            raise StorageError(str(self.translate(error, url))) from None
        return system, inner.replace(_NO_CHAIN, "::")

    def options_for(self, url: str) -> dict[str, Any]:
        """What its file system is opened with."""
        kind = self._kind(url)
        flat, table = storage_options.split(self.options, protocol_of(url))
        return {"use_listings_cache": False, **self._usable(flat, kind), **table}

    def _usable(self, flat: dict[str, Any], kind: type[Any]) -> dict[str, Any]:
        return flat

    def _is_absence(self, error: Exception) -> bool:
        """Whether a "not found" means it."""
        return not isinstance(error.__cause__, _OUTAGES)

    def real(self, path: str) -> str:
        return path

    def stat(self, path: str) -> Entry | None:
        info = self._info(path)
        if info is None:
            return None
        if self._is_directory(path, info):
            return Entry(path, 0, "", True)
        return _file(path, info) or self._by_content(path, info.get("size"))

    @retrying
    def _info(self, url: str) -> Info | None:
        with self._reaching(url) as (system, inner):
            system.invalidate_cache(inner)  # some ignore use_listings_cache
            try:
                info: Info = system.info(inner)
            except (FileNotFoundError, NotADirectoryError) as error:
                if self._is_absence(error):
                    return None
                raise
        return info

    def _is_directory(self, url: str, info: Info) -> bool:
        return bool(info["type"] == "directory")

    @retrying
    def _by_content(self, url: str, stated_size: int | None) -> Entry:
        """Where the store gives no size or no version, the bytes do."""
        digest, size = xxhash.xxh3_128(), 0
        if (stated_size or 0) <= WHOLE_READ_LIMIT:
            with self._reaching(url) as (system, inner):
                for chunk in self._chunks(system, inner):
                    digest.update(chunk)
                    size += len(chunk)
                    if size > WHOLE_READ_LIMIT:
                        break
                else:
                    version = f"xxh3-{digest.hexdigest()}"
                    return Entry(url, size, version, False, stamp=version)
        return Entry(url, stated_size or size, UNKNOWN + uuid4().hex, False)

    def _chunks(self, system: Any, inner: str) -> Iterator[bytes]:
        with system.open(inner, "rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk

    @retrying
    def _listing(self, url: str, deep: bool = False) -> Sequence[Info]:
        """With each name as a URL."""
        with self._reaching(url) as (system, inner):
            system.invalidate_cache(inner)
            try:
                infos = system.find(inner, detail=True).values() if deep else system.ls(inner, detail=True)
            except FileNotFoundError as error:
                if self._is_absence(error):
                    return []
                raise
        return [
            {**info, "name": url.removesuffix("/") + info["name"].removeprefix(inner.rstrip("/"))}
            for info in infos
        ]

    def _children(self, directory: str) -> Sequence[tuple[str, Info]]:
        protocol, _, key = directory.partition("://")
        above, doubled, _ = f"{key}/".partition("//")
        if not doubled:
            return [child for info in self._listing(directory) for child in self._child(directory, info)]
        # fsspec strips the slash that tells in// from in/, so such keys are found from further up.
        children: dict[str, Info] = {}
        for info in self._listing(f"{protocol}://{above}", deep=True):
            if info["name"].startswith(f"{directory}/"):
                name, slash, _ = info["name"][len(directory) + 1 :].partition("/")
                children[f"{directory}/{name}"] = {"type": "directory"} if slash else info
        return list(children.items())

    def _child(self, directory: str, info: Info) -> Iterator[tuple[str, Info]]:
        """A listing may show the directory itself, and may end a directory's name in a slash."""
        url = info["name"]
        if info["type"] != "directory":
            is_child = url != directory
        elif url == f"{directory}/":
            is_child = bool(self._children(url))
        else:
            url = url.removesuffix("/")
            is_child = url != directory
        if is_child:
            yield url, info

    def list(self, directory: str) -> list[Entry]:
        entries, vague = [], []
        for url, info in self._children(directory):
            if info["type"] == "directory":
                entries.append(Entry(url, 0, "", True))
            elif url.endswith("/"):  # an object that stands for its directory; it cannot be opened
                if info.get("size"):
                    entries.append(Entry(url, info["size"], "", False, is_special=True))
            elif entry := _file(url, info):
                entries.append(entry)
            else:
                vague.append(url)
        entries += self.in_parallel(self._stat_listed, vague)
        return sorted(entries, key=lambda entry: entry.path)

    def _stat_listed(self, url: str) -> Entry:
        """A broken link is still an entry: whoever opens it will say so."""
        with suppress(DeniedError):
            if entry := self.stat(url):
                return entry
        return Entry(url, 0, "", False)

    @retrying
    def read(self, path: str, start: int, count: int) -> bytes:
        with self._reaching(path) as (system, inner):
            data = self._range(system, inner, start, count) if count else b""
        if len(data) != count:
            raise ended_early(path)
        return data

    def _range(self, system: Any, inner: str, start: int, count: int) -> bytes:
        data: bytes = system.cat_file(inner, start=start, end=start + count)
        return data

    def open(self, path: str, size: int) -> pa.NativeFile:
        if not size and ((entry := self.stat(path)) is None or entry.size):  # it would pass for empty
            raise self.translate(FileNotFoundError("it was listed, but could not be found"), path)
        return pa.PythonFile(Ranges(self, path, size), "r")

    def open_fetched(self, path: str, size: int, spans: Sequence[range]) -> pa.NativeFile:
        """A temporary file that has the spans in their places, and holes between them."""
        try:
            with ExitStack() as unless_whole:
                copy = unless_whole.enter_context(TemporaryFile())
                for span in joined(spans):
                    copy.seek(span.start)
                    for start in span[::CHUNK]:
                        copy.write(self.read(path, start, min(CHUNK, span.stop - start)))
                copy.flush()
                unless_whole.pop_all()
        except OSError as error:
            raise StorageError(
                f"Cannot hold a row group of {path} in {gettempdir()}: {error.strerror}. "
                "Set TMPDIR on the workers to a directory with more room."
            ) from None
        return pa.PythonFile(copy, "r")


def _file(url: str, info: Info) -> Entry | None:
    """None if the description lacks a size or a version, or is that of a link."""
    size, version = info.get("size"), version_of(info, protocol_of(url))
    if info["type"] == "other":
        return Entry(url, 0, version, False, is_special=True)
    return (
        Entry(url, int(size), version, False, stamp=stamp_of(info, protocol_of(url)))
        if size is not None and version and info["type"] != "link"
        else None
    )
