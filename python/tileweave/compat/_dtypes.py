"""What `tilelang.language.dtypes` and `tilelang.language.fp8` have, beyond the names of `T`."""

from __future__ import annotations

from typing import Any

from .. import language as T

_SCALARS = [name for name in T.__all__ if isinstance(getattr(T, name), T.dtype) and getattr(T, name) != "handle"]
_VECTORS = [f"{name}x{lanes}" for name in _SCALARS if getattr(T, name) == name for lanes in (2, 4, 8, 16, 32, 64)]

TYPE_NAMES = [name for name in _SCALARS + _VECTORS if hasattr(T, name)]


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: object = None) -> Any:
    return T.determine_fp8_type(fp8_format).as_torch()


def resolve_torch_storage_dtype(value: Any) -> T.dtype:
    """The type of the elements of a torch tensor that holds such values."""
    return T.dtype(T.dtype(value).as_torch())


def is_float4(value: Any) -> bool:
    """Whether it is a 4-bit float, packed or not, or a vector of them."""
    return T.dtype(value).startswith("float4")


def is_float4_e2m1fn(value: Any) -> bool:
    """Whether it is the 4-bit float of which a byte holds two, or a vector of that."""
    return T.dtype(value).startswith(T.float4_e2m1fn)


def is_float4_e2m1_unpacked(value: Any) -> bool:
    """Whether it is the 4-bit float that has a byte of room, as in the shared tiles of tcgen05."""
    return T.dtype(value).startswith(T.float4_e2m1_unpacked)


def is_f8f6f4_family(value: Any) -> bool:
    return T.dtype(value).startswith(("float8_", "float6_", "float4_"))


class _NamesOfTorchTypes:
    def __getitem__(self, dtype: Any) -> str:
        return str(T.dtype(dtype))


TORCH_DTYPE_TO_STR = _NamesOfTorchTypes()
