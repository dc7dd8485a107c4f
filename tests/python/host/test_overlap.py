"""Arguments that share memory."""

import re

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add, chain


@pytest.fixture(params=["compiled", "export_artifact", "export_library"])
def made(request, tmp_path):
    """Gives a function's kernel: as it is compiled, or from each kind of file."""

    def make(function, **options):
        kernel = tileweave.compile(function, **options)
        if request.param == "compiled":
            return kernel
        getattr(kernel, request.param)(tmp_path / "kernel")
        return tileweave.load(tmp_path / "kernel")

    return make


def column_sum(rows=8, columns=32):
    pitch = T.dynamic("pitch")
    view = T.StridedTensor((rows, columns), (pitch, 1), "float32")

    @T.prim_func
    def column_sum(a: view, b: view, c: view):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(rows, columns):
                c[i, j] = a[i, j] + b[i, j]

    return column_sum


@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_load_sees_an_earlier_store_through_another_argument(device, made, misalignment):
    kernel = made(chain())
    x = torch.zeros(80 * 64 + 1, device=device)[misalignment:][: 80 * 64].view(80, 64)
    kernel(x, x)
    assert torch.equal(x, torch.arange(5.0, device=device).repeat_interleave(16 * 64).view(80, 64))


def test_arguments_may_overlap_in_part(device, made):
    x = torch.zeros(96, 64, device=device)
    made(chain())(x[16:], x[:80])  # Each step now rewrites the rows that it has read.
    assert x[::16, 0].tolist() == [0, 1, 1, 1, 1, 0]


def test_an_elementwise_kernel_works_in_place_with_vectors(device, compiles):
    kernel = tileweave.compile(add(1024))
    x, y = torch.ones(2, 1024, device=device)
    for _ in range(2):
        kernel(x, y, x)
    assert x.eq(3).all()
    assert [(options.may_alias, options.general_variant) for options in compiles] == [(set(), False), ({0}, False)]
    ptx = kernel._program.recipe.varied(may_alias=(0,)).make()[0].ptx
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert accesses and all(".v4." in access or ".v2.b64" in access for access in accesses)


def test_tensors_that_are_only_read_or_only_interleave_need_no_other_variant(device, compiles):
    kernel = tileweave.compile(column_sum())
    q, k, v = torch.randn(8, 96, device=device).chunk(3, dim=1)
    kernel(q, k, v)
    assert torch.equal(v, q + k)
    kernel(v, v, k)
    assert torch.equal(k, 2 * v)
    assert len(compiles) == 1


@pytest.mark.parametrize("pass_configs", [{"tir.noalias": False}, {"tir.noalias": True}])
def test_noalias_off_allows_overlap_from_the_start(device, compiles, pass_configs):
    x = torch.zeros(80, 64, device=device)
    tileweave.compile(chain(), pass_configs=pass_configs)(x, x)
    assert x[::16, 0].tolist() == [0, 1, 2, 3, 4]
    assert len(compiles) == 1 + pass_configs["tir.noalias"]


def test_tensors_of_different_launches_may_overlap_freely(device, compiles):
    @T.prim_func
    def reverse(src: T.Tensor((64,), "float32"), dst: T.Tensor((64,), "float32")):
        scratch = T.alloc_global((64,), "float32")
        with T.Kernel(64, threads=1) as i:
            scratch[63 - i] = src[i]
        with T.Kernel(64, threads=1) as i:
            dst[i] = scratch[i]

    x = torch.arange(64.0, device=device)
    tileweave.compile(reverse)(x, x)
    assert x.tolist() == list(range(63, -1, -1)) and len(compiles) == 1


@pytest.mark.parametrize("misalignment", [0, 1])
def test_a_library_fills_an_output_that_is_also_its_input(device, tmp_path, misalignment):
    import tvm_ffi

    tileweave.compile(chain(), out_idx=-1).export_library(tmp_path / "chain.so")
    main = tvm_ffi.load_module(str(tmp_path / "chain.so")).main
    x = torch.zeros(80 * 64 + 1, device=device)[misalignment:][: 80 * 64].view(80, 64)
    main(torch.zeros_like(x), x)
    assert x[16:].eq(1).all()
    main(x.zero_(), x)
    assert x[::16, 0].tolist() == [0, 1, 2, 3, 4]


def test_ranks_may_need_different_variants(target):
    @T.prim_func
    def sync_and_shift(a: T.Tensor((5, 128), "float32"), b: T.Tensor((5, 128), "float32")):
        with T.Kernel(1, threads=32):
            T.barrier_all()
            for k in range(4):
                for j in T.Parallel(128):
                    b[k + 1, j] = a[k, j] + 1

    def rank(world):
        kernel, (x, y) = tileweave.compile(sync_and_shift), torch.zeros(2, 5, 128, device=world.device)
        kernel(x, y)
        kernel(x, x if world.rank == 0 else y)
        return (x if world.rank == 0 else y)[:, 0].tolist()

    assert tileweave.distributed.run(rank, 2, target, heap_bytes=1 << 22) == [[0, 1, 2, 3, 4], [0, 1, 1, 1, 1]]
