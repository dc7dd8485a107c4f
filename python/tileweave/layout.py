"""The usual layouts of a shared buffer, for T.annotate_layout.

The compiler swizzles shared memory by itself, so these decide the order only in a buffer whose address is taken.
"""

from __future__ import annotations

from typing import Any

from ._core import IndexMap
from .language._dtypes import DType
from .language._layouts import Fragment, Layout, PartialFragment
from .language._values import Region, node, nodes, size, static_int

__all__ = [
    "Fragment",
    "Layout",
    "PartialFragment",
    "get_swizzle_layout",
    "make_full_bank_swizzled_layout",
    "make_half_bank_swizzled_layout",
    "make_linear_layout",
    "make_mma_swizzle_layout",
    "make_quarter_bank_swizzled_layout",
    "make_swizzled_layout",
    "make_wgmma_swizzled_layout",
]


def _shape(buffer: Any) -> list[Any]:
    return (buffer.buffer if isinstance(buffer, Region) else buffer).shape


def _layout(buffer: Any, swizzle_bytes: int, padding: int = 0) -> Layout:
    return Layout._standard(IndexMap.swizzled(nodes(_shape(buffer)), buffer.dtype, swizzle_bytes, padding))


def _widest(buffer: Any, columns: Any = None) -> int:
    shape = _shape(buffer)
    return IndexMap.widest_swizzle(static_int(columns or shape[-1], "a row"), buffer.dtype) if len(shape) > 1 else 0


def make_swizzled_layout(buffer: Any, k_major: bool = True, allow_pad: bool = True) -> Layout:
    """The widest of the 128, 64 and 32-byte swizzles that divides a row; failing that, rows padded by 16 bytes."""
    swizzle = _widest(buffer)
    pads = swizzle == 0 and allow_pad and len(_shape(buffer)) > 1
    return _layout(buffer, swizzle, 128 // buffer.dtype.bits if pads else 0)


def make_wgmma_swizzled_layout(buffer: Any, continuity: int | None = None, k_major: bool = True) -> Layout:
    """The widest swizzle that divides `continuity` elements, by default a row."""
    return _layout(buffer, _widest(buffer, continuity))


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Layout:
    """The 128 or 64-byte swizzle if one divides a row, and otherwise row-major order."""
    swizzle = _widest(shared_buf)
    return _layout(shared_buf, 0 if is_smooth or swizzle < 64 else swizzle)


def make_full_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 128-byte swizzle."""
    return _layout(buffer, 128)


def make_half_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 64-byte swizzle."""
    return _layout(buffer, 64)


def make_quarter_bank_swizzled_layout(buffer: Any) -> Layout:
    """The 32-byte swizzle."""
    return _layout(buffer, 32)


def make_linear_layout(buffer: Any) -> Layout:
    """Row-major order."""
    return _layout(buffer, 0)


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any, Any]:
    """Where a swizzle puts an element: its panel, its row, and its column in the panel."""
    kind = DType(dtype)
    width = swizzle_bytes or IndexMap.widest_swizzle(static_int(row_size, "row_size"), kind)
    panel, row, column = map(size, IndexMap.swizzle_position(node(row_idx), node(col_idx), kind, width))
    return panel, row, column
