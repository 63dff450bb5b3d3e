"""The shape of Ray's fixed-shape tensors, which are flat lists with the shape in the column's metadata."""

import json
import pickletools
from typing import Any

import pyarrow as pa

_NAMES = (b"ray.data.arrow_tensor", b"ray.data.arrow_tensor_v2")
_AROUND_A_TUPLE = {"PROTO", "FRAME", "TUPLE2", "MEMOIZE", "BINPUT", "STOP"}


def shape_of(field: pa.Field) -> tuple[int, int] | None:
    """None unless the column holds Ray's tensors of two dimensions."""
    if isinstance(field.type, pa.ExtensionType):  # Ray is imported, and has registered its types
        name, stored = field.type.extension_name.encode(), field.type.__arrow_ext_serialize__()
    else:
        metadata = field.metadata or {}
        name, stored = metadata.get(b"ARROW:extension:name"), metadata.get(b"ARROW:extension:metadata", b"")
    if name not in _NAMES:
        return None
    try:
        sides = json.loads(stored) if stored.startswith(b"[") else _pickled_values(stored)
    except (ValueError, RecursionError):
        return None
    if len(sides) != 2 or not all(type(side) is int and 0 <= side < 2**31 for side in sides):
        return None
    return sides[0], sides[1]


def _pickled_values(stored: bytes) -> list[Any]:
    """Some releases of Ray pickle the tuple. Its opcodes are listed here, and never run."""
    return [value for code, value, _ in pickletools.genops(stored) if code.name not in _AROUND_A_TUPLE]
