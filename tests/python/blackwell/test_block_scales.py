"""The block-scaled gemms that are complete on return: sm_120's into a fragment, and sm_100's into tensor memory."""

import importlib
import linecache

import pytest
import torch

import tileweave
import tileweave.language as T
from blackwell_programs import integers, small_floats
from evaluator import evaluate, packed
from generated.test_round_trip import check_round_trips
from kernel_runner import assert_equal, refused

pytestmark = pytest.mark.filterwarnings("error:possible race")

FP4, FP8, CHUNKS = "float4_e2m1fn", "float8_e4m3fn", "blockscaled_chunk_kmajor"
NVFP4 = {"sf_a_granularity_k": 16, "sf_b_granularity_k": 16}


def into_fragment(m, n, k, threads, layout=None, transposed=False, in_registers=False, policy=T.GemmWarpPolicy.Square):
    """Two steps of `k`. If `transposed`, K is the first axis of both operands."""
    hold = T.alloc_fragment if in_registers else T.alloc_shared

    def ordered(line, depth):
        return (depth, line) if transposed else (line, depth)

    def words(lines):
        return (2 * lines, k // 64) if layout == CHUNKS else (lines, 2 * k // 64)

    @T.prim_func
    def main(
        A: T.Tensor(ordered(m, 2 * k), FP4),
        B: T.Tensor(ordered(n, 2 * k), FP4),
        SA: T.Tensor(words(m), "uint32"),
        SB: T.Tensor(words(n), "uint32"),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a, b = hold(ordered(m, k), FP4), T.alloc_shared(ordered(n, k), FP4)
            sa, sb = hold(words(m), "uint32"), hold(words(n), "uint32")
            total = T.alloc_fragment((m, n), "float32")
            T.copy(SA, sa)
            T.copy(SB, sb)
            for step in T.Pipelined(2, num_stages=2):
                T.copy(A[ordered(0, step * k)], a)
                T.copy(B[ordered(0, step * k)], b)
                chunks = sa[step * m : step * m + m, :], sb[step * n : step * n + n, :]
                factors = chunks if layout == CHUNKS else (sa, sb)
                options = {"k_start": step * k, "sf_layout": layout, **NVFP4}
                T.mma_gemm_blockscaled(a, b, total, *factors, transposed, not transposed, policy, step == 0, **options)
            T.copy(total, C)

    return main


def nvfp4(lines, k, layout, transposed):
    """An operand of `into_fragment`, its words, and the values that they stand for."""
    codes, values = small_floats(*((2 * k, lines) if transposed else (lines, 2 * k)), FP4)
    factors = torch.tensor([0, 0.5, 1, 1.25, 3])[torch.randint(5, (lines, 2 * k // 16))]
    words = factors.to(torch.float8_e4m3fn).view(torch.int32)
    if layout == CHUNKS:
        words = words.view(lines // 32, 32, -1).permute(2, 1, 0).reshape(2 * lines, -1)
    return codes, words.view(torch.uint32), (values.T if transposed else values) * factors.repeat_interleave(16, 1)


@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((48, 24, 64, 32), {}),
        ((128, 64, 128, 128), {"layout": CHUNKS}),
        ((32, 32, 64, 64), {"transposed": True, "policy": T.GemmWarpPolicy.FullCol}),
        ((64, 16, 128, 128), {"in_registers": True}),
    ],
)
def test_nvfp4(check, size, options):
    m, n, k, _ = size
    (a, sa, left), (b, sb, right) = (nvfp4(x, k, options.get("layout"), "transposed" in options) for x in (m, n))
    program, result = into_fragment(*size, **options), torch.empty(m, n)
    check(program, (a, b, sa, sb), left @ right.T, "sm_120")
    evaluate(program, packed(a, 4), packed(b, 4), sa, sb, result)
    assert_equal(result, left @ right.T)


def into_tensor_memory(blocks):
    """Of 128 x 256 unpacked floats for each block, by 256 x 128 of fp8, in two steps."""
    paired, columns = blocks == 2, 128 // blocks

    @T.prim_func
    def main(
        A: T.Tensor((128 * blocks, 256), FP4),
        B: T.Tensor((128, 256), FP8),
        SA: T.Tensor((128 * blocks,), "uint32"),
        SB: T.Tensor((128,), "uint32"),
        C: T.Tensor((128 * blocks, 128), "float32"),
    ):
        with T.Kernel(blocks, threads=128, cluster_dims=2 if paired else None) as block:
            a, b = T.alloc_shared((128, 128), T.float4_e2m1_unpacked), T.alloc_shared((columns, 128), FP8)
            words = T.alloc_shared((256,), "uint32")
            total, cells = T.alloc_tmem((128, 128), "float32"), T.alloc_tmem((128, 8), "uint32")
            T.annotate_layout({total: T.make_blockscaled_gemm_layout(total, a)})
            T.copy(SA[block * 128], words[0:128])
            T.copy(SB, words[128:256])
            if T.get_thread_binding() < 32:
                T.tcgen05_sf_warp_transpose(words)
            for k in T.serial(2):
                T.copy(A[block * 128, k * 128], a)
                T.copy(B[block * columns, k * 128], b)
                if paired:
                    T.cluster_sync()
                T.tcgen05_cp_warpx4(words, cells, use_2cta=paired)
                options = {"k_start": k * 128, "sf_a_granularity_k": 64, "sf_b_granularity_k": 32, "use_2cta": paired}
                T.gemm_blockscaled(
                    a, b, total, cells[:, 0:4], cells[:, 4:8], False, True, clear_accum=k == 0, **options
                )
            T.copy(total, C[block * 128, 0])

    return main


@pytest.mark.parametrize("blocks", [1, 2])
def test_a_gemm_into_tensor_memory_is_awaited(check, blocks):
    (a, left), b = small_floats(128 * blocks, 256, FP4), integers(128, 256, dtype=FP8)
    of_a, of_b = torch.randint(-2, 3, (128 * blocks, 4)), torch.randint(-2, 3, (128, 4))
    k = torch.arange(256)
    expected = (left * 2.0 ** of_a[:, k // 64]) @ (b.double() * 2.0 ** of_b[:, k // 32 % 4]).T
    inputs = a, b, *((each + 127).to(torch.uint8).view(torch.uint32).flatten() for each in (of_a, of_b))
    check(into_tensor_memory(blocks), inputs, expected)
    if blocks == 1:
        result = torch.empty(128, 128)
        evaluate(into_tensor_memory(1), packed(a, 4), *inputs[1:], result)
        assert_equal(result, expected)


def test_the_text_form_loses_nothing():
    check_round_trips(into_fragment(32, 32, 64, 32, CHUNKS), target="sim -arch=sm_120")
    check_round_trips(into_tensor_memory(2), target="sim -arch=sm_100")


@pytest.mark.parametrize(("name", "arch"), [("mxfp8", "sm_100"), ("nvfp4", "sm_120"), ("nvfp4", "sm_120f")])
def test_the_examples_assemble_without_spills(request, monkeypatch, name, arch):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    program = getattr(importlib.import_module(f"gemm_{name}"), f"matmul_{name}").get_tir(4096, 4096, 4096)
    assert " 0 bytes spill stores" in tileweave.compile(program, -1, target=f"cuda -arch={arch}")._compiler_log


def launch_one(arch="sm_120", size=(32, 32, 64), dtype=FP4, words=(32, 2), word="uint32", threads=32, **changes):
    m, n, k = size

    @T.prim_func
    def kernel(start: T.int32, C: T.Tensor((m, n), "float32")):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((m, k), dtype), T.alloc_shared((n, k), dtype)
            factors, total = T.alloc_shared(words, word), T.alloc_fragment((m, n), "float32")
            options = {"k_start": start, "transpose_B": True, "clear_accum": True, **NVFP4, **changes}
            T.gemm_blockscaled(a, b, total, factors, factors, **options)  # here
            T.copy(total, C)

    tileweave.compile(kernel, -1, target=f"sim -arch={arch}")(128)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"arch": "sm_100"}, "sm_100a has no block-scaled gemm into a fragment"),
        ({"arch": "sm_90"}, "it needs sm_120"),
        ({"dtype": FP8}, "multiplies float4_e2m1fn into float32, not float8_e4m3fn"),
        ({"size": (32, 32, 96)}, "K is 96, and must be a multiple of 64"),
        ({"size": (24, 32, 64)}, "a multiple of 16 x 8 results"),
        ({"threads": 48}, "needs whole warps"),
        ({"word": "uint8"}, "packed into uint32"),
        ({"words": (16, 2)}, "need 32 rows of at least 1 words"),
        ({"k_start": 128}, "k_start must be a multiple of 64 from 0 to 64"),
        ({"k_start": 32}, "k_start must be a multiple of 64 from 0 to 64"),
        ({"sf_b_granularity_k": 32}, "covers 16 elements, not 32"),
        ({"sf_layout": "columns"}, "sf_layout must be one of"),
        ({"sf_layout": CHUNKS, "words": (8, 2)}, "need 32 words"),
        ({"sf_layout": CHUNKS, "size": (48, 32, 64)}, "a multiple of 32 rows, and the tile has 48"),
        ({"use_2cta": True}, "a pair of blocks multiplies into tensor memory"),
    ],
)
def test_bad_input_is_refused_at_its_line(changes, words):
    with pytest.raises(tileweave.CompileError, match=words) as caught:
        launch_one(**changes)
    assert linecache.getline(caught.value.file, caught.value.line).endswith("# here\n")


def test_a_start_that_only_the_launch_knows_is_checked_there():
    with pytest.raises(RuntimeError, match="k_start must be a multiple of 64 from 0 to 64"):
        launch_one()


def test_a_pair_without_a_cluster():
    def kernel(C: T.Tensor((1,), "float32")):
        with T.Kernel(2, threads=128):
            a, b = T.alloc_shared((128, 128), FP8), T.alloc_shared((64, 128), FP8)
            c, cells = T.alloc_tmem((128, 128), "float32"), T.alloc_tmem((128, 4), "uint32")
            T.gemm_blockscaled(a, b, c, cells, cells, False, True, k_start=0, use_2cta=True, **NVFP4)  # here

    with refused("a pair of blocks needs a kernel with a cluster"):
        T.prim_func(kernel)
