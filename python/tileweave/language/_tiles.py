"""Copies and matrix products."""

from __future__ import annotations

import enum
from typing import Any

from .. import _core
from .._core import Completion
from ._control import Annotations
from ._remote import on_peer, paired
from ._tracer import builder
from ._values import Expr, choice, node, operand, static_int, whole_buffer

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
    if isinstance(src, Expr) and isinstance(dst, Expr) and not src._node.is_load:
        builder().store_operand(on_peer(dst, dst_pe), node(src, dst.dtype))
        return
    hints = annotations or {}
    check_eviction_policy(hints.get("eviction_policy", eviction_policy))
    allows_tma = choice("prefer_instruction", hints.get("prefer_instruction", prefer_instruction), _ALLOWS_TMA)
    width = static_int(hints.get("coalesced_width", coalesced_width) or 0, "coalesced_width")
    builder().copy(*paired(src, src_pe, dst, dst_pe), allows_tma and not hints.get("disable_tma", disable_tma), width)


def fill(buffer: Any, value: Any, annotations: Annotations = None) -> None:
    """Sets every element of a buffer or a slice to `value`."""
    place = operand(buffer)
    builder().fill(place, node(value, place.buffer.dtype))


def clear(buffer: Any) -> None:
    """Sets every element of a buffer or a slice to zero."""
    fill(buffer, 0)


def transpose(src: Any, dst: Any) -> None:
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
) -> None:
    """Fills `col` with tile (`nhw_step`, `c_step`) of the NHWC image unfolded for a square convolution window.

    The rows of that matrix are (n, oh, ow), and its columns (kh, kw, c).
    """
    check_eviction_policy(eviction_policy)
    window = [node(value) for value in (kernel, stride, dilation, pad)]
    builder().im2col(whole_buffer(img, "the image"), operand(col), node(nhw_step), node(c_step), window)


class GemmWarpPolicy(enum.IntEnum):
    """How the warps divide the result of a T.gemm among them. It never changes the result."""

    Square = 0
    FullRow = 1
    FullCol = 2


_POLICIES = {
    GemmWarpPolicy.Square: _core.WarpPolicy.SQUARE,
    GemmWarpPolicy.FullRow: _core.WarpPolicy.FULL_ROW,
    GemmWarpPolicy.FullCol: _core.WarpPolicy.FULL_COL,
}


def gemm_options(
    transpose_a: Any, transpose_b: Any, policy: Any, clear_accum: Any, completion: Completion = Completion.IN_ORDER
) -> _core.GemmOptions:
    return _core.GemmOptions(
        bool(transpose_a), bool(transpose_b), node(clear_accum), choice("policy", policy, _POLICIES), completion
    )


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
    mbar: Any = None,
    annotations: Annotations = None,
) -> None:
    """C += A @ B, or C = A @ B if `clear_accum`. A and B are shared or fragments, and C is a fragment.

    float32 operands are multiplied as TF32. A `wg_wait` of -1 leaves the wait to T.wait_wgmma, and a positive one
    waits until at most that many gemms are under way.
    """
    pending = static_int(wg_wait, "wg_wait")
    completion = Completion.AT_WAIT if pending else Completion.IN_ORDER
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum, completion)
    builder().gemm(operand(A), operand(B), operand(C), options)
    if pending not in (0, -1):
        builder().wait_for_gemms(pending)


def gemm_sp(
    A_sparse: Any,
    E: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_E: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    k_pack: int = 1,
    wg_wait: int = 0,
) -> None:
    """T.gemm for an A that keeps two of every four elements along K; E has four bits that locate each pair."""
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum)
    builder().sparse_gemm(operand(A_sparse), operand(E), bool(transpose_E), operand(B), operand(C), options)


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the element C the dot product of the four bytes that start at A and at B."""
    builder().dot4(operand(A), operand(B), operand(C))
