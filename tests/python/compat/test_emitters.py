"""Tensor-core instructions that the author writes out, with and without TileLang's emitters."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, random, run
from tileweave.compat._tensor_cores._emitter import TensorCoreIntrinEmitter
from tileweave.compat._tensor_cores._packed_emitters import (
    INT4TensorCoreIntrinEmitter,
    TensorCoreIntrinEmitterWithLadderTransform,
    TransformKind,
)
from tileweave.compat._tensor_cores._sparse_emitter import SparseTensorCoreIntrinEmitter
from tileweave.compat._tensor_cores._sparse_operands import compress, randint_semi_sparse
from tileweave.compat._tensor_cores._wgmma_emitter import WGMMATensorCoreIntrinEmitter
from tileweave.layout import make_mma_swizzle_layout

TILING = {"block_row_warps": 2, "block_col_warps": 2, "warp_row_tiles": 32, "warp_col_tiles": 16}
M, N, K = 64, 32, 64


def product(body, operands, threads=128):
    """A function that runs `body(C, *tiles)`, where the tiles are the operands in shared memory, and C is M x N."""
    a, b, e = (*operands, torch.zeros(1))[:3]

    @T.prim_func
    def main(
        A: T.Tensor(a.shape, a.dtype),
        B: T.Tensor(b.shape, b.dtype),
        E: T.Tensor(e.shape, e.dtype),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            tiles = []
            for tensor in (A, B, E)[: len(operands)]:
                tiles.append(T.alloc_shared(tensor.shape, tensor.dtype))
                T.copy(tensor, tiles[-1])
            T.macro(body)(C, *tiles)

    return main


def multiply(body, *operands, threads=128):
    a, b, e = (*operands, torch.zeros(1))[:3]
    return run(product(body, operands, threads), a.contiguous(), b.contiguous(), e, floats(M, N))


def registers_for(emitter):
    total = T.alloc_local(emitter.warp_rows * emitter.warp_cols * emitter.local_size_out, emitter.accum_dtype)
    T.clear(total)
    left = T.alloc_local(emitter.warp_rows * emitter.local_size_a, emitter.a_dtype)
    return left, T.alloc_local(emitter.warp_cols * emitter.local_size_b, emitter.b_dtype), total


def step_by_step(emitter, swizzled=False):
    def body(C, A, B):
        if swizzled:
            T.annotate_layout({A: make_mma_swizzle_layout(A), B: make_mma_swizzle_layout(B)})
        left, right, total = registers_for(emitter)
        for step in T.serial(emitter.chunk // emitter.micro_size_k):
            emitter.ldmatrix_a(left, A, step)
            emitter.ldmatrix_b(right, B, step)
            emitter.mma(left, right, total)
        emitter.stmatrix(total, C)

    return body


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, True), (True, False)])
@pytest.mark.parametrize(
    ("dtype", "accumulator"),
    [
        (torch.float16, "float32"),
        (torch.bfloat16, "float32"),
        (torch.float32, "float32"),
        (torch.float64, "float64"),
        (torch.int8, "int32"),
        (torch.float8_e4m3fn, "float32"),
    ],
)
def test_local_arrays(dtype, accumulator, transpose_a, transpose_b):
    a, b = random(M, K, dtype=dtype), random(K, N, dtype=dtype, seed=1)
    emitter = TensorCoreIntrinEmitter(dtype, dtype, accumulator, transpose_a, transpose_b, chunk=K, **TILING)
    body = step_by_step(emitter, swizzled=dtype is torch.float16)
    assert_equal(multiply(body, a.T if transpose_a else a, b.T if transpose_b else b), a.float() @ b.float())


@pytest.mark.parametrize("swizzled", [False, True])
def test_matrix_loads_meet_no_bank_conflicts(swizzled):
    emitter = TensorCoreIntrinEmitter("float16", "float16", "float32", False, True, chunk=K, **TILING)
    function = product(step_by_step(emitter, swizzled), [random(M, K).half(), random(N, K).half()])
    report = str(tileweave.compile(function).explain())
    assert "= ldmatrix" in report and "conflict in the ldmatrix" not in report


@pytest.mark.parametrize("is_m_first", [False, True])
def test_fragments_in_the_emitter_s_layouts(is_m_first):
    emitter = TensorCoreIntrinEmitter("float16", "float16", "float32", chunk=K, is_m_first=is_m_first, **TILING)

    def body(C, A, B):
        left, total = T.alloc_fragment((M, K), "float16"), T.alloc_fragment((M, N), "float32")
        T.annotate_layout({left: emitter.make_mma_load_layout(left), total: emitter.make_mma_store_layout(total)})
        right = registers_for(emitter)[1]
        T.copy(A, left)
        T.fill(total, 1)
        for step in T.serial(K // 16):
            emitter.ldmatrix_b(right, B, step)
            emitter.mma(left, right, total, step)
        T.copy(total, C)

    a, b = random(M, K), random(K, N, seed=1)
    assert_equal(multiply(body, a.half(), b.half()), a @ b + 1)


def test_int4_operands_are_packed_in_pairs():
    a, b = random(M, 2 * K).clamp(max=7), random(N, 2 * K, seed=1).clamp(max=7)
    packed = [(x[:, ::2].int() & 15 | x[:, 1::2].int() << 4).to(torch.int8) for x in (a, b)]
    emitter = INT4TensorCoreIntrinEmitter("int8", "int8", "int32", False, True, chunk=K, **TILING)
    assert_equal(multiply(step_by_step(emitter), *packed), a @ b.T)


def test_an_operand_may_be_a_matrix_of_tiles():
    emitter = TensorCoreIntrinEmitterWithLadderTransform(
        "float16", "float16", "float32", False, True, chunk=K, transform_kind_b=TransformKind(1), **TILING
    )
    a, b = random(M, K), random(N, K, seed=1)
    tiled = b.view(N // 16, 16, K // 16, 16).transpose(1, 2)
    assert_equal(multiply(step_by_step(emitter), a.half(), tiled.half()), a @ b.T)


@pytest.mark.parametrize(("dtype", "accumulator"), [(torch.float16, "float32"), (torch.int8, "int32")])
def test_the_sparse_emitter(dtype, accumulator):
    emitter = SparseTensorCoreIntrinEmitter(dtype, "uint8", dtype, accumulator, b_transposed=True, warp_k=K, **TILING)

    def body(C, A, B, E):
        left, right, total = registers_for(emitter)
        places = T.alloc_local(emitter.warp_rows * emitter.local_size_e, "uint8")
        for step in T.serial(K // emitter.micro_size_k):
            emitter.ldmatrix_a(left, A, step)
            emitter.ldmatrix_e(places, E, step)
            emitter.ldmatrix_b(right, B, step)
            emitter.mma_sp(left, places, right, total)
        emitter.stmatrix(total, C)

    dense, b = randint_semi_sparse(M, K, 1, 5, dtype, "cpu"), random(N, K, dtype=dtype)
    values, metadata = compress(dense)
    assert_equal(multiply(body, values, b, metadata), dense.float() @ b.float().T)


@pytest.mark.parametrize("by_atoms", [False, True])
def test_the_wgmma_emitter(by_atoms):
    emitter = WGMMATensorCoreIntrinEmitter("float16", "float16", "float32", False, True, 4, 1, 16, N, K)

    def body(C, A, B):
        total = T.alloc_fragment((M, N), "float32")
        T.annotate_layout({total: emitter.make_mma_store_layout(total)})
        if by_atoms:
            operands = emitter.compute_wgmma_a_desc_params(A), emitter.compute_wgmma_b_desc_params(B)
            for step in T.unroll(emitter.wgmma_num_k_atoms):
                emitter.wgmma_ss_atom(T.alloc_wgmma_desc(), T.alloc_wgmma_desc(), total, 0, 0, step, *operands, True)
        else:
            emitter.wgmma(A[:, :], B[:, :], total[:, :], clear_accum=True)
        T.copy(total, C)

    a, b = random(M, K), random(N, K, seed=1)
    assert_equal(multiply(body, a.half(), b.half()), a @ b.T)


def test_instructions_without_an_emitter():
    def body(C, A, B):
        left, right, total = T.alloc_local(8, "float16"), T.alloc_local(4, "float16"), T.alloc_local(4, "float32")
        lane = T.get_lane_idx()
        T.clear(total)
        T.ptx_ldmatrix(False, 4, T.address_of(A[lane % 16, lane // 16 * 8]), T.address_of(left[0]))
        T.ptx_ldmatrix(True, 2, T.address_of(B[lane % 16, 0]), T.address_of(right[0]))
        T.ptx_mma(
            "float32", "m16n8k16", "row", "col", "fp16", "fp16", "fp32", left.data, 0, right.data, 0, total.data, 0
        )
        for slot in T.serial(4):
            C[lane // 4 + slot // 2 * 8, lane % 4 * 2 + slot % 2] = total[slot]

    a, b = random(16, 16), random(16, 8, seed=1)
    assert_equal(multiply(body, a.half(), b.half(), threads=32)[:16, :8], a @ b)


def test_a_tiling_that_no_instruction_divides_is_refused():
    with pytest.raises(ValueError, match="warp_row_tiles must be a multiple of 16, but is 24"):
        TensorCoreIntrinEmitter(warp_row_tiles=24)
