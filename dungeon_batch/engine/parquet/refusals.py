"""The errors for files that cannot be read as Parquet. A file is called damaged only if no writer makes such files."""

from collections.abc import Iterable

import pyarrow as pa

from dungeon_batch.engine.schemas import LACKING_TYPE, note
from dungeon_batch.errors import DamagedFileError, DungeonBatchError, option, quoted
from dungeon_batch.file_formats import compression_of

MAGIC = b"PAR1"
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_OTHER_FORMATS = (
    b"ORC",
    b"Obj\x01",
    b"\x89HDF",
    b"SQLite format",
    b"MATLAB",
    b"7z\xbc\xaf",
    b"\x80\x04",
    b"\x80\x05",
)
# Phrases in pyarrow's errors that mean a limit, and not damage.
_LIMITS = {
    "Exceeded size limit": "a value of over 100 MB or a list of over a million entries",
    "too deeply nested": "a schema that is nested over 100 levels deep",
}


class UnsupportedFileError(DungeonBatchError):
    """A valid file that cannot be read here. Its rows exist, so it is never skipped."""


def damaged(path: str, cause: object) -> DamagedFileError:
    return DamagedFileError(f"{path} is damaged: {_one_line(cause)}.")


def unsupported(path: str, cause: object) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} uses a feature that pyarrow lacks: {_one_line(cause)}. Write the file again without it."
    )


def refuse_lacking_types(path: str, fields: Iterable[pa.Field]) -> None:
    """Raise UnsupportedFileError if one of the columns has a type that pyarrow lacks."""
    for field in fields:
        if cause := note(field, LACKING_TYPE):
            raise UnsupportedFileError(
                f"Column {quoted(field.name)} in {path} has a type that pyarrow lacks ({cause.decode()}). "
                f"Leave it out with {option('drop')}, or write it as another type."
            )


def encrypted(path: str) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} is encrypted, and dungeon-batch takes no keys. Write a decrypted copy and use that."
    )


def lfs_pointer(path: str) -> UnsupportedFileError:
    return UnsupportedFileError(
        f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
    )


def past_a_limit(path: str, error: Exception) -> UnsupportedFileError | None:
    """Return the error for a valid footer that is too large or too deep for pyarrow; None for any other error."""
    for phrase, limit in _LIMITS.items():
        if phrase in str(error):
            return UnsupportedFileError(
                f"The footer of {path} holds {limit}, which is past the limit of Parquet readers. "
                "Write the file again with a smaller footer."
            )
    return None


def not_parquet(path: str, head: bytes, tail: bytes) -> DungeonBatchError:
    """Return the error for a file that does not end as Parquet does, given its first and last bytes."""
    if tail.endswith(b"PARE") and not head.startswith(MAGIC):
        return encrypted(path)
    if head.startswith(LFS_POINTER):
        return lfs_pointer(path)
    if not head or head.startswith(MAGIC):
        return damaged(path, "it is cut short, or still being written" if head else "it is empty")
    if codec := compression_of(head):
        return UnsupportedFileError(
            f"{path} is compressed as a whole with {codec}, which a Parquet file cannot be. Decompress it, "
            f"or pass {option('format')} if it holds another format."
        )
    if head.startswith(_OTHER_FORMATS):
        return UnsupportedFileError(f"{path} is not Parquet, but of a format that is not read. Convert it.")
    if lookalike := _lookalike(head):
        name, format = lookalike
        return UnsupportedFileError(
            f"{path} looks like {name}, not Parquet. If it is, pass {option('format', format)} or rename it."
        )
    return damaged(path, "it neither begins nor ends as a Parquet file does")


def _lookalike(head: bytes) -> tuple[str, str] | None:
    """Return the name of another format that the file seems to have, and its value for the option `format`."""
    if head.startswith(b"ARROW1") or (head.startswith(b"\xff" * 4) and head[4:8].endswith(b"\0")):
        return "an Arrow file", "arrow"
    if head.startswith(b"\x93NUMPY"):
        return "a NumPy array", "npy"
    text = head.decode("utf-8-sig", "ignore").strip()
    if not "".join(text.split()).isprintable() or len(text) <= len(head) / 2 or text.startswith("<"):
        return None  # such as a server's error page that a download saved
    if text.startswith(("[", "{")):
        return ("JSON Lines", "jsonl") if text.startswith("{") and "\n{" in text else ("JSON", "json")
    if any(mark in text for mark in ",;\t|"):
        return "CSV", "csv"
    return ("text", "text") if text[0] in "-0123456789#" and "\n" in text else None


def _one_line(cause: object) -> str:
    return " ".join(str(cause).split()).rstrip(".")[:300]
