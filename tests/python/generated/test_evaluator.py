"""The evaluator judges the compiler, so torch judges the evaluator."""

import pytest
import torch

import tileweave.language as T
from evaluator import evaluate
from tileweave._core import EvaluationError


def test_a_ragged_gemm_with_a_softmax_matches_torch():
    m = T.dynamic("m")

    @T.prim_func
    def scores(a: T.Tensor((m, 40), "float16"), b: T.Tensor((32, 40), "float16"), c: T.Tensor((m, 32), "float32")):
        with T.Kernel(T.ceildiv(m, 16)) as block:
            a_tile = T.alloc_shared((16, 16), "float16")
            b_tile = T.alloc_shared((32, 16), "float16")
            product = T.alloc_fragment((16, 32), "float32")
            total = T.alloc_fragment((16,), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(a[block * 16, k * 16], a_tile)
                T.copy(b[0, k * 16], b_tile)
                T.gemm(a_tile, b_tile, product, transpose_B=True, clear_accum=k == 0)
            for i, j in T.Parallel(16, 32):
                product[i, j] = T.exp(product[i, j])
            T.reduce_sum(product, total, dim=1)
            for i, j in T.Parallel(16, 32):
                c[block * 16 + i, j] = product[i, j] / total[i]

    a, b, c = torch.randn(21, 40).half(), torch.randn(32, 40).half(), torch.full((32, 32), -1.0)
    evaluate(scores, a, b, c[:21])
    torch.testing.assert_close(c[:21], torch.softmax(a.float() @ b.float().T, dim=1))
    assert (c[21:] == -1).all()


def test_threads_keep_their_own_variables_and_leave_loops_on_their_own():
    @T.prim_func
    def count(y: T.Tensor((2, 64), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            steps = T.alloc_var("int32")
            for i in T.serial(tx):
                if i == 10:
                    break
                if i % 2 == 1:
                    continue
                steps += 1
            y[0, tx] = steps
            y[1, tx] = T.shfl_down(tx, 3, width=8)

    y = torch.zeros(2, 64, dtype=torch.int32)
    evaluate(count, y)
    assert y[0].tolist() == [(min(tx, 10) + 1) // 2 for tx in range(64)]
    assert y[1].tolist() == [tx + 3 if tx % 8 < 5 else tx for tx in range(64)]


def test_a_collective_runs_once_and_a_replicated_element_is_updated_once():
    @T.prim_func
    def once(y: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=96):
            held = T.alloc_fragment((1,), "int32")
            held[0] = 4
            held[0] += 1
            if T.get_thread_binding() >= 32:
                for i in T.Parallel(6):
                    T.atomic_add(y[i - 1], held[0] + i)

    y = torch.zeros(6, dtype=torch.int32)
    evaluate(once, y[1:5])
    assert y.tolist() == [0, 6, 7, 8, 9, 0]


def test_an_index_beyond_an_on_chip_buffer_is_an_error_at_its_line():
    @T.prim_func
    def overrun(y: T.Tensor((4,), "int32"), n: T.int32):
        with T.Kernel(1):
            tile = T.alloc_shared((4,), "int32")
            y[0] = tile[n]

    with pytest.raises(EvaluationError, match=r"`tile\[4\]` is out of range\n\s+y\[0\] = tile\[n\]"):
        evaluate(overrun, torch.zeros(4, dtype=torch.int32), 4)


def test_an_open_reducer_counts_each_iteration_and_each_thread():
    @T.prim_func
    def collect(y: T.Tensor((2, 2), "int32")):
        with T.Kernel(1, threads=32):
            total, peak = T.alloc_reducer((2,), "int32"), T.alloc_reducer((2,), "int32", op="max")
            T.fill(total, 100)
            T.reducer_init(peak)
            for i in T.Parallel(10):
                total[i % 2] += i
                T.reducer_update(peak[i // 5], -i)
            total[0] += 1
            T.finalize_reducer(total, y[0, :])
            T.finalize_reducer(peak, y[1, :])

    y = torch.zeros(2, 2, dtype=torch.int32)
    evaluate(collect, y)
    assert y.tolist() == [[100 + 20 + 32, 100 + 25], [0, -5]]


def test_a_layout_orders_a_tensor_and_its_views_throughout_the_kernel():
    @T.prim_func
    def count(y: T.Tensor((2, 3), "int32")):
        with T.Kernel(1):
            for n in T.Parallel(6):
                T.reshape(y, (6,))[n] = n
            T.annotate_layout({y: lambda i, j: (j, i)})

    y = torch.zeros(2, 3, dtype=torch.int32)
    evaluate(count, y)
    assert y.flatten().tolist() == [0, 3, 1, 4, 2, 5]


def test_every_replica_runs_an_iteration_and_the_first_writes_memory():
    owners = T.Fragment((4,), forward_thread_fn=lambda i, copy: 7 - i - 4 * copy, replicate=2)

    @T.prim_func
    def record(writers: T.Tensor((4,), "int32"), seen: T.Tensor((8,), "int32")):
        with T.Kernel(1, threads=8):
            tx, own = T.get_thread_binding(), T.alloc_var("int32")
            for i in T.Parallel(4, loop_layout=owners):
                own = i
                T.atomic_add(writers[i], tx)
            seen[tx] = own

    writers, seen = torch.zeros(4, dtype=torch.int32), torch.zeros(8, dtype=torch.int32)
    evaluate(record, writers, seen)
    assert writers.tolist() == [7, 6, 5, 4]
    assert seen.tolist() == [3, 2, 1, 0] * 2
