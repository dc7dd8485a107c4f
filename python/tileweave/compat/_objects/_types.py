"""The questions that a data type answers about itself."""

from __future__ import annotations

from ... import language as T
from .. import _dtypes
from ._extension import added_to_base


@added_to_base
class _TypeMembers(T.dtype):
    is_float4 = _dtypes.is_float4
    is_float4_e2m1fn = _dtypes.is_float4_e2m1fn
    is_float4_e2m1_unpacked = _dtypes.is_float4_e2m1_unpacked
