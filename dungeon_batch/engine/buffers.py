"""Inspect Arrow types and arrays, and convert arrays to and from NumPy, mostly without copying."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from dungeon_batch.engine.jit.compiling import Array, kernel

_T = pa.types


class UnequalStreams(ValueError):
    """The streams of `zip_batches` hold different numbers of rows."""


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists) and not _T.is_map(kind)


def is_string(kind: pa.DataType) -> bool:
    return bool(_T.is_string(kind) or _T.is_large_string(kind) or _T.is_string_view(kind))


def is_binary(kind: pa.DataType) -> bool:
    tests = (_T.is_binary, _T.is_large_binary, _T.is_binary_view, _T.is_fixed_size_binary)
    return any(test(kind) for test in tests)


def is_number(kind: pa.DataType) -> bool:
    """Return True for a numeric type, or for null, which writers give to lists that hold nothing."""
    return bool(_T.is_integer(kind) or _T.is_floating(kind) or _T.is_decimal(kind) or _T.is_null(kind))


def is_nested_integers(kind: pa.DataType) -> bool:
    """Return True for lists of lists of integers that fit int64."""
    if not (is_list(kind) and is_list(kind.value_type)):
        return False
    item = kind.value_type.value_type
    return bool(_T.is_integer(item) and item != pa.uint64())


def is_plain_bytes(kind: pa.DataType) -> bool:
    """Return True for strings or bytes that are stored as offsets into one buffer."""
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Return the type without a dictionary or an extension around it."""
    if _T.is_dictionary(kind):
        return plain_type(kind.value_type)
    return plain_type(kind.storage_type) if isinstance(kind, pa.BaseExtensionType) else kind


def unwrapped_type(kind: pa.DataType) -> pa.DataType:
    """Return the `plain_type`, also without structs of one field around it.

    BigQuery has no lists of lists, so it wraps each inner list in a struct.
    """
    kind = plain_type(kind)
    return unwrapped_type(kind[0].type) if _T.is_struct(kind) and len(kind) == 1 else kind


def without_views(kind: pa.DataType) -> pa.DataType:
    """Return the type with large strings and bytes in place of views, which few of Arrow's functions take."""
    if _T.is_struct(kind):
        return pa.struct(field.with_type(without_views(field.type)) for field in kind)
    if _T.is_list(kind) or _T.is_large_list(kind) or _T.is_fixed_size_list(kind):
        item = kind.value_field.with_type(without_views(kind.value_type))
        return (
            pa.large_list(item) if _T.is_large_list(kind) else pa.list_(item, getattr(kind, "list_size", -1))
        )
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def plain(array: pa.Array) -> pa.Array:
    """Return the array as its `plain_type`."""
    if _T.is_dictionary(array.type):
        values = plain(array.dictionary)
        # Views cannot be taken from, and 32-bit offsets may overflow when values repeat.
        return (values.cast(pa.large_string()) if is_string(values.type) else values).take(array.indices)
    return plain(array.storage) if isinstance(array.type, pa.BaseExtensionType) else array


def bare(array: pa.Array) -> pa.Array:
    """Return the `plain` array, or one of type null if all its values are null.

    The type of such a column means nothing, since it may have come from another file's schema.
    """
    array = plain(array)
    return pa.nulls(len(array)) if array.null_count == len(array) else array


def unwrapped(array: pa.Array) -> pa.Array:
    """Return the `bare` array as its `unwrapped_type`. A null struct gives a null."""
    array = bare(array)
    if not _T.is_struct(array.type):
        return array
    # After `schemas.unify`, the struct also has the fields of other files, all null.
    return unwrapped(min(array.flatten(), key=lambda field: field.null_count))


def leaf_arrays(array: pa.Array, path: str = "") -> Iterator[tuple[str, pa.Array]]:
    """Yield the innermost arrays of lists, maps and structs, each with a path that tells it from the others."""
    if _T.is_struct(array.type):
        for number, field in enumerate(array.flatten()):
            yield from leaf_arrays(field, f"{path}.{number}")
    elif array.type.num_fields and hasattr(array, "values"):
        yield from leaf_arrays(array.values, path)
    else:
        yield path, array


def zip_batches(*streams: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
    """Yield slices of equal length, one from each stream of batches or arrays.

    Every stream is read to its end, where a reader makes some of its checks.
    """
    iterators = [filter(len, stream) for stream in streams]
    heads: list[Any] = [next(iterator, ()) for iterator in iterators]
    while count := min(map(len, heads)):
        yield tuple(head[:count] for head in heads)
        heads = [
            head[count:] if len(head) > count else next(iterator, ())
            for head, iterator in zip(heads, iterators, strict=True)
        ]
    if any(map(len, heads)):
        raise UnequalStreams("The streams hold different numbers of rows.")


def read_only(values: Array) -> Array:
    """Return a contiguous, read-only view. Numba compiles once for each kind of array, so kernels get this kind."""
    values = np.require(values, requirements=["C", "A"]).view()
    values.flags.writeable = False
    return values


def nulls(array: pa.Array) -> Array:
    """Return a mask of the null values."""
    if array.null_count == 0:
        return np.zeros(len(array), bool)
    mask: Array = array.is_null().to_numpy(zero_copy_only=False)
    return mask


def numbers(array: pa.Array) -> Array:
    """Return a view of an integer or float array's values. The value in the place of a null is arbitrary."""
    dtype = np.dtype(array.type.to_pandas_dtype())
    if len(array) == 0:
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def lengths(lists: pa.Array, if_null: int) -> Array:
    """Return the length of each list, of any list type, as int64. They match `lists.flatten()`."""
    return stored_lengths(lists, if_null).astype(np.int64, copy=False)


def stored_lengths(lists: pa.Array, if_null: int) -> Array:
    """Return `lengths` as int32 or int64, whichever the lists' offsets are."""
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        return np.diff(numbers(lists.offsets))  # four times as fast as pyarrow.compute
    import pyarrow.compute as pc  # slow to load

    return numbers(pc.list_value_length(lists).fill_null(if_null)).copy()


def flattened(lists: pa.Array) -> pa.Array:
    """Return `lists.flatten()`, mostly without importing pyarrow.compute, which takes 4% of a small job."""
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = numbers(lists.offsets)
        return lists.values[int(offsets[0]) : int(offsets[-1])]
    return lists.flatten()


def offsets_of(counts: Array) -> Array:
    """Return the offsets of consecutive runs of these lengths: where each begins, and where the last ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def list_offsets(lists: pa.Array) -> Array:
    """Return the lists' offsets into `lists.flatten()`. Batches are small enough for int32."""
    if isinstance(lists, pa.ListArray) and len(lists) and not lists.null_count:
        offsets = numbers(lists.offsets)
        return read_only(offsets - offsets[0] if offsets[0] else offsets)
    return read_only(np.cumsum(np.append(0, lengths(lists, if_null=0)), dtype=np.int32))


def byte_runs(array: pa.Array) -> tuple[Array, Array]:
    """Return the bytes of a string or binary array, and int64 offsets into them."""
    array = plain(array)
    if not is_plain_bytes(array.type):
        array = array.cast(pa.large_binary())
    width = np.dtype(np.int32 if array.type in (pa.binary(), pa.string()) else np.int64)
    _, offsets, data = array.buffers()
    if len(array) == 0:
        return np.frombuffer(b"", np.uint8), np.zeros(1, np.int64)
    offsets = np.frombuffer(offsets, width, len(array) + 1, array.offset * width.itemsize).astype(np.int64)
    data = np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8)
    return data[offsets[0] : offsets[-1]], offsets - offsets[0]


def _validity(valid: Array | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))


def from_numbers(values: Array, valid: Array | None = None, kind: pa.DataType | None = None) -> pa.Array:
    """Return an Arrow array of the values, which is null where `valid` is False."""
    buffers = [_validity(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(kind or pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_runs(kind: pa.DataType, data: Array, offsets: Array, valid: Array | None = None) -> pa.Array:
    """Return a string or binary array. Batches are far too small for its 32-bit offsets to overflow."""
    buffers = [_validity(valid), pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def from_lists(items: pa.Array, offsets: Array, valid: Array | None = None) -> pa.Array:
    """Return an array of lists, given their items and their offsets."""
    buffers = [_validity(valid), pa.py_buffer(np.ascontiguousarray(offsets, np.int32))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def repeated(text: str, count: int) -> pa.Array:
    """Return a string array that holds one text `count` times."""
    data = text.encode()
    return from_runs(pa.string(), np.frombuffer(data * count, np.uint8), np.arange(count + 1) * len(data))


@kernel
def narrow(values: Array, narrowed: Array) -> bool:
    """Copy signed integers into a narrower type, and return True if all of them fitted."""
    changed = 0
    for k in range(len(values)):
        narrowed[k] = values[k]
        changed |= narrowed[k] ^ values[k]
    return changed == 0


@kernel
def gather(items: Array, starts: Array, counts: Array, gathered: Array) -> None:
    """Copy the runs of `counts[d]` items from `starts[d]` into `gathered`, one after another."""
    at = 0
    for d in range(len(starts)):
        source, target = items[starts[d] : starts[d] + counts[d]], gathered[at : at + counts[d]]
        for k in range(len(source)):
            target[k] = source[k]
        at += counts[d]
