"""MessagePack with typed decoding and arrays. Nothing decoded is ever run."""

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


def _from_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(f"cannot encode {type(value)}")
    data = value.astype(_DTYPES[value.dtype.kind], copy=False).tobytes()
    return (value.dtype.kind, data) if value.ndim == 1 else (value.dtype.kind, data, value.shape)


def _to_array(_: type, value: Any) -> Any:
    match value:
        case [str(kind), bytes(data)] if kind in _DTYPES:
            return np.frombuffer(data, _DTYPES[kind])
        case [str(kind), bytes(data), [int(rows), int(columns)]] if kind in _DTYPES:
            return np.frombuffer(data, _DTYPES[kind]).reshape(rows, columns)
    raise ValueError("expected an array")
