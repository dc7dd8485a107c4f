"""What `tilelang.language.dtypes` and `tilelang.language.fp8` have, beyond the names of `T`."""

from __future__ import annotations

from typing import Any

from .. import language as T


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: object = None) -> Any:
    return T.determine_fp8_type(fp8_format).as_torch()


def is_float4(value: Any) -> bool:
    return T.dtype(value).startswith("float4")


class _NamesOfTorchTypes:
    def __getitem__(self, dtype: Any) -> str:
        return str(T.dtype(dtype))


TORCH_DTYPE_TO_STR = _NamesOfTorchTypes()
