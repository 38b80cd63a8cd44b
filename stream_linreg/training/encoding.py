"""Learned state as bytes: MessagePack, with arrays as raw little-endian doubles."""

from typing import TypeVar

import msgspec
import numpy as np

from stream_linreg.errors import StreamLinregError

_State = TypeVar("_State")
_ARRAY = 1


def encode_state(state: object) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=_pack_array)


def decode_state(data: bytes, kind: type[_State]) -> _State:
    try:
        return msgspec.msgpack.decode(data, type=kind, ext_hook=_unpack_array)
    except (msgspec.DecodeError, ValueError) as error:
        raise StreamLinregError(f"the learned state cannot be read: {error}") from None


def _pack_array(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise NotImplementedError
    parts = (value.shape, np.ascontiguousarray(value, "<f8").reshape(-1).data.cast("B"))
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode(parts))


def _unpack_array(_code: int, data: memoryview) -> np.ndarray:
    shape, raw = msgspec.msgpack.decode(data, type=tuple[tuple[int, ...], memoryview])
    return np.frombuffer(raw, "<f8").reshape(shape).copy()
