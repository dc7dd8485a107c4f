"""Matrix products."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

from .. import _core
from .._core import Completion
from ._control import Annotations
from ._tracer import builder, tracer
from ._values import choice, node, operand, static_int

__all__ = ["GemmWarpPolicy", "dp4a", "gemm", "gemm_sp"]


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
    k_pack: Any = 1,
    wg_wait: Any = 0,
    mbar: Any = None,
    annotations: Annotations = None,
    precision: str = "tf32",
) -> None:
    """C += A @ B, or C = A @ B if `clear_accum`. A and B are shared or fragments, and C is a fragment.

    float32 operands are multiplied as TF32, unless `precision` is "float32". A `wg_wait` of -1 leaves the wait to
    T.wait_wgmma, and a positive one waits until at most that many gemms are under way.
    """
    # Programs that pass no `k_pack` have their annotations in the place of `wg_wait`.
    pending = 0 if isinstance(wg_wait, Mapping | None) else static_int(wg_wait, "wg_wait")
    completion = Completion.AT_WAIT if pending else Completion.IN_ORDER
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum, completion)
    multiply = choice("precision", precision, {"tf32": builder().gemm, "float32": builder().float32_gemm})
    multiply(operand(A), operand(B), operand(C), options)
    if mbar is not None and tracer().is_in_tensor_memory(operand(C).buffer):
        builder().commit_gemms(operand(mbar), False, False)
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
    wg_wait: Any = 0,
    annotations: Annotations = None,
) -> None:
    """T.gemm for an A that keeps two of every four elements along K; E has four bits that locate each pair.

    It is complete before its result is used, whatever `wg_wait` says.
    """
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum)
    builder().sparse_gemm(operand(A_sparse), operand(E), bool(transpose_E), operand(B), operand(C), options)


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the element C the dot product of the four bytes that start at A and at B."""
    builder().dot4(operand(A), operand(B), operand(C))
