"""MessagePack with typed decoding and flat arrays. Nothing decoded is ever run."""

from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")

_DTYPES = {"f": "<f8", "i": "<i8"}


class Malformed(ValueError):
    """The bytes do not hold the expected type."""


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_from_array)


def decode(data: bytes | memoryview, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind, dec_hook=_to_array)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None


def _from_array(value: object) -> tuple[str, bytes]:
    if not isinstance(value, np.ndarray) or value.ndim != 1:
        raise NotImplementedError(f"cannot encode {type(value)}")
    return value.dtype.kind, value.astype(_DTYPES[value.dtype.kind], copy=False).tobytes()


def _to_array(_: type, value: Any) -> Any:
    match value:
        case [str(kind), bytes(data)] if kind in _DTYPES:
            return np.frombuffer(data, _DTYPES[kind])
    raise ValueError("expected an array")
