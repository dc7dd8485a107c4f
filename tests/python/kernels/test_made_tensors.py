"""Tensors whose address, sizes or strides are values of the kernel, in code that the passes move and repeat."""

import pytest
import torch

import tileweave
import tileweave.language as T
from gemm_cases import instructions
from kernel_runner import assert_equal, random

ROWS = [64, 54, 44, 34]


def addresses(tensors, device):
    return torch.tensor([tensor.data_ptr() for tensor in tensors], device=device)


def padded(matrix, value=0):
    return torch.cat([matrix, matrix.new_full((64 - len(matrix), 64), value)]).float()


@pytest.mark.parametrize("use", ["shared", "fragment", "elements", "between gemms"])
@pytest.mark.parametrize("form", ["loaded size", "view", "loaded stride"])
@pytest.mark.parametrize("in_loop", [False, True])
def test_a_pipeline_reads_a_made_tensor(target, device, use, form, in_loop):
    def matrix(table, sizes, group):
        if form == "view":
            return T.view(T.make_tensor(table[group], (sizes[group] * 64,), "float16"), (sizes[group], 64))
        if form == "loaded size":
            return T.make_tensor(table[group], (sizes[group], 64), "float16")
        return T.make_tensor(table[group], (64 - group * 10, 64), "float16", strides=(sizes[0], 1))

    @T.prim_func
    def kernel(
        table: T.Tensor((4,), T.ptr),
        sizes: T.Tensor((4,), "int32"),
        B: T.Tensor((256, 64), "float16"),
        C: T.Tensor((4, 64, 64), "float32"),
    ):
        with T.Kernel(4, threads=128) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            held = T.alloc_fragment((64, 64), "float16")
            square, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            if not in_loop:
                A = matrix(table, sizes, block)
            for k in T.Pipelined(4, num_stages=2):
                if in_loop:
                    A = matrix(table, sizes, k)
                T.copy(B[k * 64, 0], b)
                if use == "shared":
                    T.copy(A[0, 0], a)
                elif use == "fragment":
                    T.copy(A[0, 0], held)
                elif use == "elements":
                    for i, j in T.Parallel(64, 64):
                        held[i, j] = A[i, j]
                else:
                    T.gemm(b, b, square, clear_accum=True)
                    for i, j in T.Parallel(64, 64):
                        held[i, j] = A[i, j] if square[i, j] < 1e9 else 0
                T.gemm(a if use == "shared" else held, b, total)
            T.copy(total, C[block, 0, 0])

    matrices = [random(rows, 64, dtype=torch.half, seed=rows).to(device) for rows in ROWS]
    b = random(256, 64, dtype=torch.half).to(device)
    sizes = torch.tensor(ROWS, dtype=torch.int32, device=device)
    result = tileweave.compile(kernel, out_idx=3, target=target)(addresses(matrices, device), sizes, b)
    for block in range(4):
        tiles = enumerate(b.float().split(64))
        assert_equal(result[block], sum(padded(matrices[k if in_loop else block]) @ tile for k, tile in tiles))


@pytest.mark.parametrize(("offset", "pitch"), [(0, 200), (1, 200), (8, 208), (0, 201), (4, 204)])
def test_a_made_tensor_gets_vectors_when_it_turns_out_to_be_aligned(target, device, offset, pitch):
    @T.prim_func
    def kernel(table: T.Tensor((2,), T.ptr), pitch: T.int32, width: T.int32):
        with T.Kernel(1, threads=128):
            source = T.make_tensor(table[0], (60, 200), "float16", strides=(pitch, 1))
            result = T.make_tensor(table[1], (60, width), "float16", strides=(pitch, 1))
            tile = T.alloc_shared((64, 64), "float16")
            total = T.alloc_fragment((64, 64), "float16")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(source[0, k * 64], tile)
                for i, j in T.Parallel(64, 64):
                    total[i, j] += tile[i, j]
            T.copy(total, result[0, 0])

    compiled = tileweave.compile(kernel, target=target)
    memory = random(2, 64 * 208, dtype=torch.half).to(device)
    expected = memory.clone()
    source, result = (row[offset:].as_strided((60, 200), (pitch, 1)) for row in expected)
    result[:, :61] = torch.nn.functional.pad(source, (0, 56)).view(60, 4, 64).sum(1)[:, :61]
    compiled(addresses(memory[:, offset:], device), pitch, 61)
    assert_equal(memory, expected)
    assert "cp.async.cg.shared.global" in instructions(compiled)


def test_a_made_tensor_keeps_its_safe_value_in_repeated_code(target, device):
    @T.prim_func
    def kernel(table: T.Tensor((4,), T.ptr), sizes: T.Tensor((4,), "int32"), total: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float32")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for k in T.Pipelined(4, num_stages=3):
                A = T.make_tensor(table[k], (sizes[k], 64), "float32")
                T.annotate_safe_value({A: 2})
                T.copy(A[0, 0], tile)
                for i, j in T.Parallel(64, 64):
                    sums[i, j] += tile[i, j]
            T.copy(sums, total)

    matrices = [random(rows, 64, seed=rows).to(device) for rows in ROWS]
    sizes = torch.tensor(ROWS, dtype=torch.int32, device=device)
    result = tileweave.compile(kernel, out_idx=2, target=target)(addresses(matrices, device), sizes)
    assert_equal(result, sum(padded(matrix, 2) for matrix in matrices))


def test_each_iteration_and_each_thread_may_make_its_own_tensor(target, device):
    @T.prim_func
    def kernel(table: T.Tensor((64,), T.ptr), sizes: T.Tensor((64,), "int32"), out: T.Tensor((2, 64, 8), "int32")):
        with T.Kernel(1, threads=(16, 4)):
            thread = T.get_thread_binding(0) + 16 * T.get_thread_binding(1)
            for i, j in T.Parallel(64, 8):
                out[0, i, j] = T.make_tensor(table[i], (i % 9,), "int32")[j]
            passed = T.alloc_shared((64,), "int32")
            T.clear(passed)
            if thread % 2 == 0:
                row = T.make_tensor(table[thread], (sizes[thread],), "int32")
                passed[thread] = row[0]
                out[1, thread, 0] = passed[62 - thread] + row[thread % 3]

    rows = random(64, 8, dtype=torch.int32).to(device)
    out = torch.zeros(2, 64, 8, dtype=torch.int32, device=device)
    tileweave.compile(kernel, target=target)(addresses(rows, device), torch.full_like(rows[:, 0], 2).contiguous(), out)
    rows, out, index = rows.cpu(), out.cpu(), torch.arange(64)
    assert_equal(out[0], rows * (torch.arange(8) < index[:, None] % 9))
    assert_equal(out[1, ::2, 0], rows[::2, 0].flip(0) + (rows[index, index % 3] * (index % 3 < 2))[::2])


def test_tensors_that_successive_iterations_make_may_overlap(target, device):
    @T.prim_func
    def kernel(table: T.Tensor((3,), T.ptr)):
        with T.Kernel(1, threads=128):
            for k in range(3):
                window = T.make_tensor(table[k], (128,), "int32")
                for i in T.Parallel(128):
                    window[i] += 1

    counts = torch.zeros(192, dtype=torch.int32, device=device)
    tileweave.compile(kernel, target=target)(addresses([counts[start:] for start in (0, 32, 64)], device))
    assert counts.tolist() == [count for count in (1, 2, 3, 3, 2, 1) for _ in range(32)]
