"""Decoding one packed element in a kernel: field `pos` of `nbit` bits, from the low end of `val` up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ... import language as T

Decoder = Callable[..., Any]

__all__ = [
    "_tir_packed_int_to_int_convert",
    "_tir_packed_to_fp4_to_f16",
    "_tir_packed_to_signed_convert",
    "_tir_packed_to_unsigned_convert",
    "_tir_packed_to_unsigned_convert_with_zeros",
    "_tir_u8_to_f4_to_bf16",
    "_tir_u8_to_f8_e4m3_to_f16",
    "_tir_u8_to_f8_e5m2_to_f16",
]


def _field(nbit: int, val: Any, pos: Any) -> Any:
    return T.int32(val >> val.dtype(pos * nbit)) & (1 << nbit) - 1


def _signed(zero: Any) -> Any:
    """A zero point often has the unsigned type of its storage, in which the difference would wrap."""
    return T.int32(zero) if str(getattr(zero, "dtype", "")).startswith("uint") else zero


def _tir_packed_to_unsigned_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    return lambda nbit, val, pos, dtype: _field(nbit, val, pos).astype(dtype)


def _tir_packed_to_unsigned_convert_with_zeros(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    return lambda nbit, val, pos, zero, dtype: (_field(nbit, val, pos) - _signed(zero)).astype(dtype)


def _tir_packed_to_signed_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field is offset by half its range."""
    return lambda nbit, val, pos, dtype: (_field(nbit, val, pos) - (1 << nbit - 1)).astype(dtype)


def _tir_packed_int_to_int_convert(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field is in two's complement."""
    return lambda nbit, val, pos, dtype: ((_field(nbit, val, pos) ^ 1 << nbit - 1) - (1 << nbit - 1)).astype(dtype)


def _tir_packed_to_fp4_to_f16(storage_type: str = "uint", storage_nbit: int = 8) -> Decoder:
    """The field is a sign and an exponent of three bits, for 0 and the powers of two from 2 ** -6 to 1."""

    def decode(nbit: int, val: Any, pos: Any, dtype: Any) -> Any:
        sign, exponent = divmod(_field(nbit, val, pos), 8)
        bits = T.if_then_else(exponent > 0, sign << 15 | exponent + 8 << 10, 0)
        return T.reinterpret(T.uint16(bits), T.float16).astype(dtype)

    return decode


def _tir_u8_to_f4_to_bf16(nbit: int, val: Any, pos: Any, scale: Any, dtype: Any) -> Any:
    """E2M1 times 2 ** `scale`, except that the exponent 0 is not subnormal: its values are 0.5 and 0.75."""
    field = _field(nbit, val, pos)
    exponent = T.min((field >> 1 & 3) + 126 + T.int32(scale), 255)
    return T.reinterpret(T.uint16(field >> 3 << 15 | exponent << 7 | (field & 1) << 6), T.bfloat16).astype(dtype)


def _tir_u8_to_f8_e4m3_to_f16(nbit: int, val: Any, dtype: Any) -> Any:
    return T.reinterpret(T.uint8(val), T.float8_e4m3fn).astype(dtype)


def _tir_u8_to_f8_e5m2_to_f16(nbit: int, val: Any, dtype: Any) -> Any:
    return T.reinterpret(T.uint8(val), T.float8_e5m2).astype(dtype)
