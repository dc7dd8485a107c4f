"""Gemms whose operands have a factor for each run of elements along K."""

from __future__ import annotations

from typing import Any

from .. import _core
from ._gemms import GemmWarpPolicy, gemm_options
from ._layouts import Layout
from ._manual import barrier_operand
from ._tracer import builder, error, tracer
from ._values import choice, node, operand, size, static_int

__all__ = [
    "gemm_blockscaled",
    "make_blockscaled_gemm_layout",
    "mma_gemm_blockscaled",
    "tcgen05_cp_warpx4",
    "tcgen05_gemm_blockscaled",
    "tcgen05_mma_blockscaled",
    "tcgen05_sf_warp_transpose",
]

_IS_IN_CHUNKS = {None: False, "rowmajor": False, "blockscaled_chunk_kmajor": True}


def _scales(of_a: Any, of_b: Any, k_start: Any, *granularities: int) -> _core.BlockScales:
    steps = (static_int(granularity, "a granularity") for granularity in granularities)
    return _core.BlockScales(operand(of_a), operand(of_b), node(k_start), *steps)


def gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    mbar: Any = None,
    use_2cta: bool = False,
    sf_layout: str | None = None,
) -> None:
    """T.tcgen05_gemm_blockscaled and a wait for it if C is in tensor memory, and otherwise T.mma_gemm_blockscaled."""
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum)
    scales = _scales(SFA, SFB, k_start, sf_a_granularity_k, sf_b_granularity_k)
    in_chunks = choice("sf_layout", sf_layout, _IS_IN_CHUNKS)
    a, b, c = operand(A), operand(B), operand(C)
    if tracer().is_in_tensor_memory(c.buffer):
        barrier = None if mbar is None else barrier_operand(mbar)
        builder().scaled_gemm_in_tensor_memory(a, b, c, options, barrier, bool(use_2cta), scales)
    elif use_2cta:
        raise error("a pair of blocks multiplies into tensor memory, and C is not there")
    else:
        builder().scaled_gemm(a, b, c, options, scales, in_chunks)


def mma_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    sf_layout: str | None = None,
) -> None:
    """T.gemm of float4_e2m1fn into a float32 fragment on sm_120, with a UE4M3 factor for each 16 elements along K.

    A uint32 holds four factors. Position k of row r takes word `(k_start + k) // 64` of that row of SFA or SFB. With
    the `sf_layout` "blockscaled_chunk_kmajor" and R rows, it takes word `R * (k // 64) + R // 32 * (r % 32) + r // 32`.
    """
    if tracer().is_in_tensor_memory(operand(C).buffer):
        raise error("T.mma_gemm_blockscaled multiplies into a fragment, and C is in tensor memory")
    options = gemm_options(transpose_A, transpose_B, policy, clear_accum)
    scales = _scales(SFA, SFB, k_start, sf_a_granularity_k, sf_b_granularity_k)
    in_chunks = choice("sf_layout", sf_layout, _IS_IN_CHUNKS)
    builder().scaled_gemm(operand(A), operand(B), operand(C), options, scales, in_chunks)


def tcgen05_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    wg_wait: Any = 0,
    mbar: Any = None,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    use_2cta: bool = False,
) -> None:
    """T.tcgen05_gemm for floats of up to 8 bits, each times a factor of its row of A or its column of B.

    Position k of the tile takes byte `(k_start + k) // granularity % 4` of that line's word, as 2 ** (byte - 127).
    """
    options = gemm_options(transpose_A, transpose_B, GemmWarpPolicy.Square, clear_accum)
    scales = _scales(SFA, SFB, k_start, sf_a_granularity_k, sf_b_granularity_k)
    barrier = None if mbar is None else barrier_operand(mbar)
    builder().start_gemm(operand(A), operand(B), operand(C), options, barrier, bool(use_2cta), scales)


tcgen05_mma_blockscaled = tcgen05_gemm_blockscaled


def tcgen05_sf_warp_transpose(smem: Any) -> None:
    """One warp reorders each 128 words of block scales, one for each row, for T.tcgen05_cp_warpx4."""
    builder().transpose_factors(operand(smem))


def tcgen05_cp_warpx4(smem: Any, tmem: Any, tmem_col_offset: Any = 0, *, use_2cta: bool = False) -> None:
    """Starts copying each 128 words of block scales to 4 columns of `tmem`, ahead of this warp's later gemms."""
    builder().copy_factors(operand(smem), operand(tmem), node(tmem_col_offset), bool(use_2cta))


def make_blockscaled_gemm_layout(C: Any, A: Any, transpose_A: bool = False) -> Layout:
    """The lane and column of tensor memory that each element of a block-scaled gemm's result has."""
    shape = [size(extent) for extent in operand(C).buffer.shape]
    if len(shape) < 2 or shape[-2] % 128 != 0:
        raise error(f"the result of a block-scaled gemm has a multiple of 128 rows, and this has the shape {shape}")

    def place(*indices: Any) -> tuple[Any, Any]:
        row = 0
        for index, extent in zip(indices[:-1], shape, strict=False):
            row = row * extent + index
        return row % 128, row // 128 * shape[-1] + indices[-1]

    return Layout(shape, place)
