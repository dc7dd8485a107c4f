"""Copies and fills of tiles."""

from __future__ import annotations

from typing import Any

from .. import _core
from ._control import Annotations
from ._remote import on_peer, paired
from ._tracer import builder, error
from ._values import Expr, choice, node, operand, static_int, whole_buffer

__all__ = ["clear", "copy", "fill", "im2col", "transpose"]

_EVICTION_POLICIES = dict.fromkeys((None, "evict_normal", "evict_first", "evict_last", 0, 1, 2))
_ALLOWS_TMA = {None: True, "tma": True, "cp_async": False, "sync": False}


def check_eviction_policy(policy: Any) -> None:
    choice("eviction_policy", policy, _EVICTION_POLICIES)


def copy(
    src: Any,
    dst: Any,
    coalesced_width: int | None = None,
    disable_tma: bool = False,
    eviction_policy: str | None = None,
    *,
    prefer_instruction: str | None = None,
    annotations: Annotations = None,
    loop_layout: Any = None,
    src_pe: Any = None,
    dst_pe: Any = None,
) -> None:
    """Copies a tile between any two scopes, converting as T.cast does.

    Each side is a buffer, a slice, or the element at the tile's corner. What lies beyond a tensor's edge reads as
    zero and is not written. `src_pe` or `dst_pe` puts that side on another rank; the other keywords are hints.
    """
    if _core.scale_level(builder()) is _core.Level.DEVICE:
        src_rank, dst_rank = (node(-1 if rank is None else rank) for rank in (src_pe, dst_pe))
        _core.copy_once_per_rank(builder(), operand(src), src_rank, operand(dst), dst_rank)
        return
    if isinstance(src, Expr) and isinstance(dst, Expr) and not src._node.is_load:
        builder().store_operand(on_peer(dst, dst_pe), node(src, dst.dtype))
        return
    hints = annotations or {}
    if meant := hints.keys() & {"barrier", "cluster_mask", "dst_block"}:
        raise error(f'T.copy takes no "{min(meant)}" among its annotations', "use T.tma_copy or T.copy_cluster")
    check_eviction_policy(hints.get("eviction_policy", eviction_policy))
    allows_tma = choice("prefer_instruction", hints.get("prefer_instruction", prefer_instruction), _ALLOWS_TMA)
    width = static_int(hints.get("coalesced_width", coalesced_width) or 0, "coalesced_width")
    builder().copy(*paired(src, src_pe, dst, dst_pe), allows_tma and not hints.get("disable_tma", disable_tma), width)


def fill(buffer: Any, value: Any, annotations: Annotations = None) -> None:
    """Sets every element of a buffer or a slice to `value`."""
    place = operand(buffer)
    builder().fill(place, node(value, place.buffer.dtype))


def clear(buffer: Any, annotations: Annotations = None) -> None:
    """Sets every element of a buffer or a slice to zero."""
    fill(buffer, 0)


def transpose(src: Any, dst: Any, annotations: Annotations = None) -> None:
    """dst[j, i] = src[i, j]."""
    builder().transpose(operand(src), operand(dst))


def im2col(
    img: Any,
    col: Any,
    nhw_step: Any,
    c_step: Any,
    kernel: Any,
    stride: Any,
    dilation: Any,
    pad: Any,
    eviction_policy: str | None = None,
    annotations: Annotations = None,
) -> None:
    """Fills `col` with tile (`nhw_step`, `c_step`) of the NHWC image unfolded for a square convolution window.

    The rows of that matrix are (n, oh, ow), and its columns (kh, kw, c).
    """
    check_eviction_policy(eviction_policy)
    window = [node(value) for value in (kernel, stride, dilation, pad)]
    builder().im2col(whole_buffer(img, "the image"), operand(col), node(nhw_step), node(c_step), window)
