"""The operands of the gemms that the emitters for wgmma and tcgen05 record."""

from __future__ import annotations

from typing import Any

from ...language._values import Buffer
from .._buffers import retrieve_offset, retrieve_shape


def whole(region: Any) -> Any:
    """A slice that takes all of its buffer is that buffer."""
    buffer = region if isinstance(region, Buffer) else region.buffer
    return buffer if retrieve_shape(region) == buffer.shape else region


def part(source: Any, lines: slice, depth: slice, k_is_last: bool) -> Any:
    buffer = source if isinstance(source, Buffer) else source.buffer
    *outer, top, left = retrieve_offset(source)
    rows, columns = (lines, depth) if k_is_last else (depth, lines)
    return buffer[(*outer, slice(top + rows.start, top + rows.stop), slice(left + columns.start, left + columns.stop))]


def nth(number: Any, size: int) -> slice:
    return slice(number * size, number * size + size)
