"""The fields of the descriptor by which wgmma finds a swizzled tile, for extern code that issues it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ... import _core
from ... import language as T
from ...language._values import nodes
from .._objects._layouts import flattened, points

_UNIT = 16  # The bytes in which a descriptor counts, and which a swizzle moves as one.
_ROWS = 8  # After which a swizzle repeats.


class SwizzleMode(enum.Enum):
    NONE = 0
    SWIZZLE_32B = 1
    SWIZZLE_64B = 2
    SWIZZLE_128B = 3

    @staticmethod
    def from_ordinal(ordinal: int) -> SwizzleMode:
        return SwizzleMode(ordinal)

    def is_none(self) -> bool:
        return self is SwizzleMode.NONE

    def is_swizzle_32b(self) -> bool:
        return self is SwizzleMode.SWIZZLE_32B

    def is_swizzle_64b(self) -> bool:
        return self is SwizzleMode.SWIZZLE_64B

    def is_swizzle_128b(self) -> bool:
        return self is SwizzleMode.SWIZZLE_128B

    def swizzle_atom_size(self) -> int:
        """The width of a panel, in units of 16 bytes."""
        return 1 << self.value

    def swizzle_byte_size(self) -> int:
        """The width of a panel; 1 without a swizzle."""
        return 1 if self.is_none() else _UNIT * self.swizzle_atom_size()

    def smem_alignment(self) -> int:
        """Of the start of a tile, in bytes."""
        return _ROWS * _UNIT * self.swizzle_atom_size()

    def wgmma_layout_type(self) -> int:
        """Bits 62 and 63 of wgmma's descriptor."""
        return -self.value % 4

    def tcgen05_layout_type(self) -> int:
        """Bits 61 to 63 of tcgen05's descriptor."""
        return 2 * self.wgmma_layout_type()


@dataclass(frozen=True)
class WGMMADescriptorParams:
    """The leading and stride offsets are in units of 16 bytes, and 0 where the tile has nothing to step to."""

    swizzle_mode: SwizzleMode
    leading_byte_offset: int
    stride_byte_offset: int
    swizzle_atom_elems: int
    k_atom_size: int
    elems_in_bytes: int
    is_k_major: bool
    slice_byte_offset: Any = 0
    k_panel_elems: int | None = None

    def k_panel_stride(self, mn_extent: int) -> int:
        """The elements from one panel to the next along K."""
        return self.k_panel_elems or mn_extent * self.swizzle_atom_elems


def _swizzle_of(layout: T.Layout, buffer: Any) -> SwizzleMode:
    shape = buffer.shape
    widest = _core.IndexMap.widest_swizzle(shape[-1], buffer.dtype) if len(shape) > 1 else 0
    for mode in SwizzleMode:
        if not mode.is_none() and mode.swizzle_byte_size() <= widest and layout.get_input_shape() == shape:
            usual = _core.IndexMap.swizzled(nodes(shape), buffer.dtype, mode.swizzle_byte_size(), 0)
            if all(layout._map.offset(at).value == usual.offset(at).value for at in map(nodes, points(shape))):
                return mode
    raise ValueError(f"tileweave describes only the 32, 64 and 128-byte swizzles of `{buffer}`, not {layout}")


def compute_gmma_descriptor(
    tl_layout: T.Layout, buffer: Any, transposed: bool, micro_size_k: int = 16, region: Sequence[Any] | None = None
) -> WGMMADescriptorParams:
    """K is the last axis of `buffer`, unless it is `transposed`. `region` is that of a slice."""
    mode = _swizzle_of(tl_layout, buffer)
    *outer, rows, columns = buffer.shape
    width = mode.swizzle_byte_size() * 8 // buffer.dtype.bits
    panels, units = columns // width, mode.swizzle_atom_size()
    *matrix, top, left = [span.min for span in region] if region else [0] * len(buffer.shape)
    first = flattened([*matrix, left // width, top, left % width], [*outer, panels, rows, width])
    return WGMMADescriptorParams(
        swizzle_mode=mode,
        leading_byte_offset=(rows * units if panels > 1 else 0) if transposed else 1,
        stride_byte_offset=_ROWS * units if rows > _ROWS else 0,
        swizzle_atom_elems=width,
        k_atom_size=max(width // micro_size_k, 1),
        elems_in_bytes=buffer.dtype.bits // 8,
        is_k_major=not transposed,
        slice_byte_offset=first * buffer.dtype.bits // 8,
        k_panel_elems=rows * width if panels > 1 and not transposed else None,
    )
