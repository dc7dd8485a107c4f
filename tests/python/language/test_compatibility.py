"""TileLang's older spellings work, and what is missing says so."""

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, random, refused, run
from tileweave.compat._tensor_cores import _sparse_operands as _sparse


def test_a_missing_name_says_so_at_its_line():
    with refused("tileweave does not have TileLang's T.tcgen05_gemm_sp"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.tcgen05_gemm_sp()  # here


def test_packages_can_add_to_the_module(monkeypatch):
    monkeypatch.setattr(T, "tcgen05_gemm_sp", T.alloc_fragment, raising=False)
    assert T.tcgen05_gemm_sp is T.alloc_fragment


def test_older_spellings(device):
    @tileweave.lazy_jit
    def product(a, b):
        k = T.symbolic("k")
        a: T.Buffer((16, k), "float16")
        b: T.Buffer((k, 16), "float16")
        c = T.empty((16, 16), "float32")
        with T.Kernel(1, threads=32, is_cpu=False):
            T.no_set_max_nreg()
            left, right = T.alloc_shared((16, 16), "float16"), T.alloc_buffer((16, 16), "float16", scope="shared")
            total = T.alloc_fragment((16, 16), "float32")
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(k, 16), order=[-1, -1, 0], stage=[0, 0, 1], group=[[0], [1], [2]]):
                with T.attr("default", "async_scope", 1):
                    T.copy(a[0, step * 16], left)
                T.copy(b[step * 16, 0], right)
                T.tvm_storage_sync("shared")
                T.gemm_v1(left, right, total, wg_wait=-1)
                T.wait_wgmma(0)
            for i, j in T.Parallel(16, 16):
                c[i, j] = T.abs(total[i, j], dtype="float32")
        return c

    a, b = random(16, 40, dtype=torch.float16).to(device), random(40, 16, dtype=torch.float16).to(device)
    assert_equal(product(a, b), (a.float() @ b.float()).abs())


@pytest.mark.parametrize(("dtype", "arch"), [(torch.float16, "8.0"), (torch.float32, None), (torch.int8, "9.0")])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_compressed_matrix_multiplies_as_the_dense_one(dtype, arch, transposed):
    dense = _sparse.randint_semi_sparse(16, 64, -4, 5, dtype, "cpu", transposed)
    values, metadata = _sparse.compress(dense, transposed, arch)
    b = random(64, 16, dtype=dtype)

    @T.prim_func
    def main(
        A: T.Tensor(values.shape, dtype),
        E: T.Tensor(metadata.shape, metadata.dtype),
        B: T.Tensor((64, 16), dtype),
        C: T.Tensor((16, 16), T.float32),
    ):
        with T.Kernel(1, threads=32):
            tiles = [T.alloc_shared(tensor.shape, tensor.dtype) for tensor in (A, E, B)]
            total = T.alloc_fragment((16, 16), T.int32 if dtype is torch.int8 else T.float32)
            T.annotate_layout({each: _sparse.make_cutlass_metadata_layout(each, block_k=64) for each in (E, tiles[1])})
            for tensor, tile in zip((A, E, B), tiles, strict=True):
                T.copy(tensor, tile)
            T.gemm_sp_v2(*tiles, total, transpose_A=transposed, clear_accum=True)
            T.copy(total, C)

    assert_equal(run(main, values, metadata, b, floats(16, 16)), (dense.T if transposed else dense).float() @ b.float())


def test_a_persistent_loop_may_be_pipelined_and_a_reduction_named_by_a_string():
    @T.prim_func
    def main(x: T.Tensor((5 * 16, 64), "float32"), peaks: T.Tensor((5 * 16,), "float32")):
        with T.Kernel(2, threads=128) as worker:
            tile, peak = T.alloc_shared((16, 64), "float32"), T.alloc_fragment((16,), "float32")
            for i, _ in T.Persistent([5, 1], 2, worker, num_stages=2):
                T.copy(x[i * 16, 0], tile)
                T.reduce(tile, peak, "absmax", 1, True)
                T.copy(peak, peaks[i * 16])

    x = random(80, 64) * torch.arange(80)[:, None]
    assert_equal(run(main, x, floats(80)), x.abs().amax(1))


def test_a_reducer_s_partial_layout_is_a_hint():
    @T.prim_func
    def main(x: T.Tensor((4, 32), "float32"), sums: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            total = T.alloc_reducer((4,), "float32", "sum")
            T.annotate_layout({total: T.PartialFragment((4,), forward_thread_fn=lambda i, copy: copy, replicate=32)})
            T.clear(total)
            for i, j in T.Parallel(4, 32):
                total[i] += x[i, j]
            T.finalize_reducer(total)
            T.copy(total, sums)

    x = random(4, 32)
    assert_equal(run(main, x, floats(4)), x.sum(1))


def test_a_strided_tensor_may_be_made_over_a_pointer():
    @T.prim_func
    def main(x: T.ptr, y: T.Tensor((2, 4, 3), "float32")):
        with T.Kernel(1, threads=32):
            T.copy(T.StridedTensor((4, 3), (1, 4), "float32", data=x), y[0, :, :])
            T.copy(T.make_tensor_from_addr(x, (4, 3)), y[1, :, :])

    x = random(3, 4)
    assert_equal(run(main, x, floats(2, 4, 3)), torch.stack([x.T, x.view(4, 3)]))


@pytest.mark.parametrize("kind", [ValueError, RuntimeError])
def test_a_refusal_is_caught_as_tilelang_s_are(kind):
    with pytest.raises(kind, match="is not a data type"):
        T.dtype("float17")


@pytest.mark.parametrize("choose", [lambda x: x, lambda x: x[0]], ids=["buffer", "value"])
def test_iterating_over_a_buffer_or_a_value_is_a_type_error(choose):
    with refused("is not iterable") as caught:

        @T.prim_func
        def main(x: T.Tensor((4,), "int32")):
            with T.Kernel(1):
                assert not np.iterable(choose(x))
                for each in choose(x):  # here
                    x[1] = each

    assert isinstance(caught.value, TypeError)


def test_an_eager_function_may_bind_its_threads_without_a_kernel(device):
    @tileweave.jit
    def number(out: T.Tensor((4,), "int32")):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            for thread in T.thread_binding(4, thread="threadIdx.x"):
                out[thread] = thread

    out = torch.zeros(4, dtype=torch.int32, device=device)
    assert number.get_kernel_source()
    number(out)
    assert out.tolist() == [0, 1, 2, 3]
