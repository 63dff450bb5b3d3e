"""Object stores and whatever else fsspec reaches by URL: writing, on top of reading."""

import ftplib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from dungeon_batch.errors import StorageError
from dungeon_batch.stores.paths import protocol_of
from dungeon_batch.stores.publishing import Publishing, obstacle, publishing
from dungeon_batch.stores.remote_reader import CHUNK, RemoteReader
from dungeon_batch.stores.retries import retrying


@dataclass(frozen=True)
class RemoteStore(RemoteReader):
    def require_publishing(self, path: str) -> None:
        if cause := obstacle(protocol_of(path), self._kind(path)):
            raise StorageError(
                f"Cannot write {path} safely: {cause}. Write to a local directory or to S3, and copy from there."
            )

    @contextmanager
    def create(self, path: str) -> Iterator[IO[bytes]]:
        # A stream to an object store would be committed even after an error, so the upload comes last.
        try:
            with tempfile.TemporaryFile() as file:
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
        by_copy = publishing(self._kind(new)) is Publishing.COPY
        self._transfer(old, new, by_copy)
        if by_copy:
            self.remove(old)

    @retrying
    def _transfer(self, old: str, new: str, by_copy: bool) -> None:
        with self._reaching(new, "write") as (system, inner):
            (system.cp_file if by_copy else system.mv)(self._resolve(old)[1], inner)

    @retrying
    def remove(self, path: str) -> None:
        with self._reaching(path, "remove") as (system, inner):
            try:
                system.rm_file(inner)
            except (FileNotFoundError, ftplib.error_perm) as error:
                # FTP has one answer for absent and denied.
                if isinstance(error, ftplib.error_perm) and self._info(path):
                    raise

    @retrying
    def make_directory(self, path: str) -> None:
        self.require_publishing(path)
        if not path.startswith("s3:"):  # there, this would create a misspelt bucket
            with self._reaching(path, "create") as (system, inner):
                system.makedirs(inner, exist_ok=True)

    def remove_if_empty(self, directory: str) -> None:
        """An object store's directory is gone with its last file."""

    def sync(self, directory: str) -> None:
        """What the server has acknowledged, it keeps."""
