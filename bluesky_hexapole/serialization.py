"""A document as bytes, and back, with its arrays, tuples, NaNs and odd keys as they were."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgpack  # type: ignore[import-untyped, unused-ignore]
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_ARRAY, _TUPLE = 1, 2


def pack(value: Any) -> bytes:
    packed: bytes = msgpack.packb(
        value, default=_simplify, strict_types=True, unicode_errors="surrogatepass"
    )
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(
        packed, ext_hook=_restore, strict_map_key=False, unicode_errors="surrogatepass"
    )


def plain(value: Any) -> Any:
    """The nearest value that JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _simplify(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return value.tolist()
        parts = [dtype_to_descr(value.dtype), list(value.shape), value.tobytes()]
        return msgpack.ExtType(_ARRAY, pack(parts))
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, pack(list(value)))
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | set | frozenset | range):
        return list(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and -(2**63) <= int(value) < 2**64:
        return int(value)
    if isinstance(value, complex | np.complexfloating):
        return _simplify(np.asarray(value))
    if isinstance(value, str):
        return "".join(value)  # The text itself, where str() would give an enum member's name.
    # A path, a date or a device in the metadata is no reason to lose a run.
    return str(value)


def _restore(code: int, packed: bytes) -> Any:
    parts = unpack(packed)
    if code == _TUPLE:
        return tuple(parts)
    dtype, shape, content = parts
    return np.frombuffer(content, descr_to_dtype(dtype)).reshape(shape).copy()[()]
