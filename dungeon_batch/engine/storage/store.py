"""The interface to a file system, built on fsspec. `local.py` and `web.py` override it where fsspec falls short."""

import ftplib
import io
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from tempfile import TemporaryFile, gettempdir
from typing import IO, Any, ClassVar, TypeVar
from uuid import uuid4

import pyarrow as pa
import xxhash

from dungeon_batch.engine.storage.failures import (
    DeniedError,
    classified,
    ended_early,
    retrying,
    without_secrets,
)
from dungeon_batch.engine.storage.paths import base_name, parent, protocol_of
from dungeon_batch.engine.storage.versions import UNKNOWN, WHOLE_READ_LIMIT, stamp_of, version_of
from dungeon_batch.errors import DungeonBatchError, StorageError, missing_extra

T = TypeVar("T")
R = TypeVar("R")
Info = Mapping[str, Any]  # fsspec's description of a file

CHUNK = 2**23
_EXTRAS = {"s3": "s3", "http": "http", "https": "http"}
_NO_CHAIN = "\0"  # stands in for a :: in a name, at which fsspec would split the URL
_OUTAGES = (ConnectionError, TimeoutError, ftplib.error_temp)
_ALIASES = {"s3": "s3a", "https": "http", "gs": "gcs", "gcs": "gs", "az": "abfs", "abfs": "az"}
# These can copy a file, but not reliably enough to stand in for an atomic rename.
_UNSAFE = {
    **dict.fromkeys(("abfs", "abfss", "az"), "its library does not wait for a copy to finish"),
    "hf": "its library does not show one process what another has written",
}


@dataclass(frozen=True, slots=True)
class Entry:
    """A file or a directory, as a listing shows it."""

    path: str
    size: int
    version: str  # the modification time, the ETag, or a digest where the store has neither
    is_dir: bool
    is_special: bool = False  # a pipe, a device or a socket
    is_link: bool = False  # the other fields then describe its target
    # Changes whenever the bytes may have, even if size and modification time do not. Not every store has one.
    stamp: str = ""

    @property
    def name(self) -> str:
        return base_name(self.path)


@dataclass(frozen=True)
class Store:
    """An fsspec file system. Every method retries transient errors, and raises StorageError if it fails."""

    options: Mapping[str, Any] = field(default_factory=dict, hash=False, repr=False)

    is_remote: ClassVar[bool] = True
    least_read: ClassVar[int] = CHUNK  # the fewest bytes that are worth a request
    poll_seconds: ClassVar[float] = 3.0  # how often a task can afford to look at a file
    parallel_calls: ClassVar[int] = 32  # many if the network is the bottleneck, few if Python is
    calls_per_batch: ClassVar[int] = 1  # how many calls a thread is given at a time

    def translate(self, error: Exception, path: str, verb: str = "read") -> StorageError:
        """Return the StorageError for a library's error, with advice and without secrets."""
        if isinstance(error.__cause__, _OUTAGES):
            error = error.__cause__
        cause = without_secrets(f"{type(error).__name__}: {error}", self.options)
        access = "the credentials in the environment or storage_options"
        return classified(error, f"Cannot {verb} {path}: {cause.rstrip('.')}.", access)

    @contextmanager
    def _reaching(self, url: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
        """Yield the file system and its own path for the URL, and translate any error in the block."""
        try:
            yield self._resolve(url)
        except DungeonBatchError:
            raise
        except Exception as error:
            raise self.translate(error, url, verb) from None

    def _file_system_class(self, url: str) -> type[Any]:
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
        """Return the URL's file system, and the path by which that knows the file."""
        system, inner = self._url_to_fs(url, url.replace("::", _NO_CHAIN), self.options_for(url))
        return system, inner.replace(_NO_CHAIN, "::")

    def _url_to_fs(self, url: str, spelling: str, options: Mapping[str, Any]) -> tuple[Any, str]:
        """Call fsspec's `url_to_fs` with this spelling of the URL. Its errors are permanent."""
        from fsspec.core import url_to_fs

        try:
            system, inner = url_to_fs(spelling, **options)
        except (ImportError, ValueError) as error:
            raise StorageError(str(self.translate(error, url))) from None
        return system, inner

    def options_for(self, url: str) -> dict[str, Any]:
        """Return the options with which the URL's file system is opened."""
        kind = self._file_system_class(url)
        flat, table = split_options(self.options, protocol_of(url))
        return {"use_listings_cache": False, **self._accepted_options(flat, kind), **table}

    def _accepted_options(self, flat: dict[str, Any], kind: type[Any]) -> dict[str, Any]:
        """Return those of the options for all protocols that this file system can take."""
        return flat

    def _is_absence(self, error: Exception) -> bool:
        """Return True if a "not found" error means that the file is absent, and not that the store is unreachable."""
        return not isinstance(error.__cause__, _OUTAGES)

    def real(self, path: str) -> str:
        """Return the canonical name of an absolute path or a URL."""
        return path

    def stat(self, path: str) -> Entry | None:
        """Return the entry at a path, or None if nothing is there."""
        info = self._info(path)
        if info is None:
            return None
        if self._is_directory(path, info):
            return Entry(path, 0, "", True)
        return _entry_from_info(path, info) or self._entry_from_content(path, info.get("size"))

    @retrying
    def _info(self, url: str) -> Info | None:
        """Return fsspec's description of a path, or None if nothing is there."""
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
    def _entry_from_content(self, url: str, stated_size: int | None) -> Entry:
        """Return an entry whose size and version come from reading the file, for a store that gives neither."""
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
        """Return fsspec's listing of a directory, with each name as a URL."""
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
        """Return the URL and fsspec's description of each entry of a directory."""
        protocol, _, key = directory.partition("://")
        above, doubled, _ = f"{key}/".partition("//")
        if doubled:
            return self._children_by_search(f"{protocol}://{above}", directory)
        children = []
        for info in self._listing(directory):
            url = info["name"]
            # A subdirectory keeps its final slash only if its own name is empty, as in in//a.
            if info["type"] == "directory" and not (url == f"{directory}/" and self._children(url)):
                url = url.removesuffix("/")
            if url != directory:  # some listings include the directory itself
                children.append((url, info))
        return children

    def _children_by_search(self, ancestor: str, directory: str) -> Sequence[tuple[str, Info]]:
        """Return `_children` from a deep listing of an ancestor. fsspec strips the slash that tells in// from in/."""
        children: dict[str, Info] = {}
        for info in self._listing(ancestor, deep=True):
            if info["name"].startswith(f"{directory}/"):
                name, slash, _ = info["name"][len(directory) + 1 :].partition("/")
                children[f"{directory}/{name}"] = {"type": "directory"} if slash else info
        return list(children.items())

    def list(self, directory: str) -> list[Entry]:
        """Return a directory's entries, sorted by path. One that does not exist has none."""
        entries, undescribed = [], []
        for url, info in self._children(directory):
            if info["type"] == "directory":
                entries.append(Entry(url, 0, "", True))
            elif url.endswith("/"):  # an object that stands for its directory; it cannot be opened
                if info.get("size"):
                    entries.append(Entry(url, info["size"], "", False, is_special=True))
            elif entry := _entry_from_info(url, info):
                entries.append(entry)
            else:
                undescribed.append(url)
        entries += self.in_parallel(self._stat_listed, undescribed)
        return sorted(entries, key=lambda entry: entry.path)

    def _stat_listed(self, url: str) -> Entry:
        """Return the entry of a listed file. A broken link is still an entry: the error comes when it is opened."""
        with suppress(DeniedError):
            if entry := self.stat(url):
                return entry
        return Entry(url, 0, "", False)

    @retrying
    def read(self, path: str, start: int, count: int) -> bytes:
        """Return a range of bytes that the file is known to have."""
        with self._reaching(path) as (system, inner):
            data = self._range(system, inner, start, count) if count else b""
        if len(data) != count:
            raise ended_early(path)
        return data

    def _range(self, system: Any, inner: str, start: int, count: int) -> bytes:
        data: bytes = system.cat_file(inner, start=start, end=start + count)
        return data

    def open(self, path: str, size: int) -> pa.NativeFile:
        """Return the file as a stream. If that raises an OSError with an errno, pass it to `translate`."""
        if not size and ((entry := self.stat(path)) is None or entry.size):  # or it would be read as empty
            raise self.translate(FileNotFoundError("it was listed, but could not be found"), path)
        return pa.PythonFile(_RemoteFile(partial(self.read, path), size), "r")

    def open_fetched(self, path: str, size: int, spans: Sequence[range]) -> pa.NativeFile:
        """Return a stream of which only these spans may be read. They are fetched once, into a temporary file."""
        try:
            with ExitStack() as on_failure:
                copy = on_failure.enter_context(TemporaryFile())
                for span in _merged_spans(spans):
                    copy.seek(span.start)
                    for start in span[::CHUNK]:
                        copy.write(self.read(path, start, min(CHUNK, span.stop - start)))
                copy.flush()
                on_failure.pop_all()
        except OSError as error:
            raise StorageError(
                f"Cannot hold a row group of {path} in {gettempdir()}: {error.strerror}. "
                "Set TMPDIR on the workers to a directory with more room."
            ) from None
        return pa.PythonFile(copy, "r")

    def require_publishing(self, path: str) -> None:
        """Refuse a path at which `rename` would not be atomic."""
        kind, cause = self._file_system_class(path), _UNSAFE.get(protocol_of(path))
        if not (cause or _copies_in_one_step(kind) or _defines(kind, "mv")):
            cause = "it cannot rename or copy a file"
        if cause:
            raise StorageError(
                f"Cannot write {path} safely: {cause}. Write to a local directory or to S3, and copy from there."
            )

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        """Yield a new file that is on the disk, or uploaded, when the block ends."""
        # A stream to an object store would be committed even after an error, so the upload comes last.
        try:
            with TemporaryFile() as file:
                yield file
                self._upload(file, path)
        except OSError as error:
            raise self.translate(error, path, "write") from None

    @retrying
    def _upload(self, file: IO[bytes], url: str) -> None:
        with self._reaching(url, "write") as (system, inner):
            file.seek(0)
            with system.open(inner, "wb") as upload:
                shutil.copyfileobj(file, upload, CHUNK)

    def rename(self, old: str, new: str) -> None:
        """Rename a file, so that `new` appears whole or not at all."""
        by_copy = _copies_in_one_step(self._file_system_class(new))
        self._transfer(old, new, by_copy)
        if by_copy:
            self.remove(old)

    @retrying
    def _transfer(self, old: str, new: str, by_copy: bool) -> None:
        with self._reaching(new, "write") as (system, inner):
            (system.cp_file if by_copy else system.mv)(self._resolve(old)[1], inner)

    @retrying
    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""
        with self._reaching(path, "remove") as (system, inner):
            try:
                system.rm_file(inner)
            except (FileNotFoundError, ftplib.error_perm) as error:
                # FTP has one answer for absent and denied.
                if isinstance(error, ftplib.error_perm) and self._info(path):
                    raise

    @retrying
    def make_directory(self, path: str) -> None:
        """Make a directory and its parents, if they are not there."""
        self.require_publishing(path)
        if not path.startswith("s3:"):  # on S3 this would create the bucket, even a misspelt one
            with self._reaching(path, "create") as (system, inner):
                system.makedirs(inner, exist_ok=True)

    def remove_if_empty(self, directory: str) -> None:
        """Remove a directory if it is empty, and never fail. An object store has no directories to remove."""

    def sync(self, directory: str) -> None:
        """Make renames and removals survive a power cut. A server already keeps what it has acknowledged."""

    def write_whole(self, path: str, data: bytes) -> None:
        """Create or replace a small file in one step."""
        draft = f"{parent(path)}/.draft-{uuid4().hex}"
        self.make_directory(parent(path) or "/")
        try:
            with self.create(draft) as file:
                file.write(data)
            self.rename(draft, path)
        finally:
            self.remove(draft)

    def in_parallel(self, function: Callable[[T], R], items: Sequence[T], slow: bool = False) -> Sequence[R]:
        """Map a function that mostly calls this store, on threads. If it is `slow`, even a few items get threads."""
        step = 1 if slow else self.calls_per_batch
        if len(items) <= step:
            return [function(item) for item in items]
        pool, context = ThreadPoolExecutor(self.parallel_calls), copy_context()

        def run_batch(first: int) -> Sequence[R]:
            return [context.copy().run(function, item) for item in items[first : first + step]]

        try:
            return [result for batch in pool.map(run_batch, range(0, len(items), step)) for result in batch]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _entry_from_info(url: str, info: Info) -> Entry | None:
    """Return a file's entry, or None if fsspec's description lacks a size or a version, or is that of a link."""
    size, version = info.get("size"), version_of(info, protocol_of(url))
    if info["type"] == "other":
        return Entry(url, 0, version, False, is_special=True)
    if size is None or not version or info["type"] == "link":
        return None
    return Entry(url, int(size), version, False, stamp=stamp_of(info, protocol_of(url)))


class _RemoteFile(io.RawIOBase):
    """A remote file whose every read is one request, and whose errors are never mistaken for damage."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        data = self._read(self._at, left if size < 0 else min(size, left))
        self._at += len(data)
        return data


def _merged_spans(spans: Iterable[range]) -> list[range]:
    """Return the spans in order, with those that touch or overlap joined, so that each takes one request."""
    whole: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if whole and span.start <= whole[-1].stop:
            whole[-1] = range(whole[-1].start, max(whole[-1].stop, span.stop))
        else:
            whole.append(span)
    return whole


def split_options(options: Mapping[str, Any], protocol: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the options that apply to every protocol, and those that are given under this protocol's name."""
    from fsspec import available_protocols, registry

    protocols = {*available_protocols(), *registry}
    tables = {
        name: value for name, value in options.items() if name in protocols and isinstance(value, Mapping)
    }
    flat = {name: value for name, value in options.items() if name not in tables}
    return flat, dict(tables.get(protocol, tables.get(_ALIASES.get(protocol, ""), {})))


def _copies_in_one_step(kind: type[Any]) -> bool:
    """Return True for an object store, whose copy makes a file appear whole or not at all."""
    from fsspec.implementations.local import LocalFileSystem

    return (_defines(kind, "cp_file") or _defines(kind, "_cp_file")) and not issubclass(kind, LocalFileSystem)


def _defines(kind: type[Any], method: str) -> bool:
    """Return True if a file system implements a method itself. fsspec's base classes have every method."""
    from fsspec import AbstractFileSystem
    from fsspec.asyn import AsyncFileSystem

    return any(
        method in vars(base) for base in kind.__mro__ if base not in (AbstractFileSystem, AsyncFileSystem)
    )
