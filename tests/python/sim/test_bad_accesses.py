"""Accesses that would fault or read garbage on a GPU are errors that name the buffer, the thread and the line."""

import re

import numpy as np
import pytest

import tileweave
from raw_cuda import TensorMap, compile_cuda, load, run

pytestmark = pytest.mark.sim

DECLARATIONS = "__shared__ __align__(1024) u32 tile[64]; const u32 t = threadIdx.x;"


def launch(body, n=0, **shape):
    data = np.zeros(64, np.uint32)
    run(f"KERNEL(u32* data, int n) {{ {DECLARATIONS} {body} }}", **shape, data=data, n=n)
    return data


def fails_with(text):
    return pytest.raises(tileweave.SimulationError, match=re.escape(text))


@pytest.mark.parametrize(
    ("body", "n", "headline", "thread"),
    [
        ("data[t + n] = 1;", 33, "out of bounds: write of 4 bytes at byte 256 of `data`, which has 256 bytes", 31),
        (
            "data[t] = data[(int)t + n];",
            -1,
            "out of bounds: read of 4 bytes at byte -4 of `data`, which has 256 bytes",
            0,
        ),
        (
            "((volatile u32*)tile)[t + n] = 1;",
            40,
            "out of bounds: write of 4 bytes at byte 256 of `tile`, which has 256 bytes",
            24,
        ),
        ("data[t] = tile[n];", -2, "out of bounds: read of 4 bytes at byte -8 of `tile`, which has 256 bytes", 0),
        (
            "volatile u32 own[8]; own[n] = 1;",
            8,
            "out of bounds: write of 4 bytes at byte 32 of an array in local memory, which has 32 bytes",
            0,
        ),
        (
            "volatile u32 low[8], high[4]; low[n] = 1; high[n - 8] = 2;",
            9,
            "out of bounds: write of 4 bytes at byte 36 of an array in local memory, which has 32 bytes",
            0,
        ),
        (
            "volatile u32 low[8], high[4]; low[n] = 1; high[n - 8] = 2;",
            7,
            "out of bounds: write of 4 bytes at byte -4 of an array in local memory, which has 16 bytes",
            0,
        ),
        ("data[0] = *(u32*)(u64)n;", 0, "out of bounds: read of 4 bytes at address 0x0, which is in no tensor", 0),
        (
            "((uint4*)(data + n))[0] = uint4{};",
            1,
            "misaligned write of 16 bytes in `data` at byte 4: the address must be a multiple of 16",
            0,
        ),
        (
            "atomicAdd((u64*)(tile + n), 1);",
            3,
            "misaligned write of 8 bytes in `tile` at byte 12: the address must be a multiple of 8",
            0,
        ),
    ],
)
def test_a_bad_address_is_reported(body, n, headline, thread):
    with fails_with(f"{headline}\n  executed by thread {thread} of block 0 at kernel.cu:1"):
        launch(body, n)


@pytest.mark.parametrize(
    ("use", "reached"),
    [
        ("data[t] = x + 1;", "a result"),
        ("data[t] = __float_as_uint(__uint_as_float(x) * 0.0f);", "a result"),
        ("data[t] = __shfl_xor_sync(~0u, x, 16);", "a result"),
        ("atomicAdd(data, x);", "a result"),
        ("if ((int)x > 0) __trap();", "a branch"),
        ("data[x % 64] = 1;", "an address"),
    ],
)
def test_uninitialised_shared_memory_is_reported_where_it_matters(use, reached):
    with fails_with(f"uninitialised shared memory reaches {reached}") as caught:
        launch(f"if (t < 31) tile[t] = t; __syncthreads();\nconst u32 x = tile[t];\n{use}")
    assert "nothing had written `tile` at byte 124\n  read by thread 31 of block 0 at kernel.cu:2\n  used by" in str(
        caught.value
    )
    assert "kernel.cu:3" in str(caught.value)


def test_uninitialised_values_are_followed_through_shared_memory_and_tma():
    with fails_with("uninitialised shared memory reaches a result"):
        launch("tile[t] = tile[32 + t] + 1; proxy_fence(); __syncthreads(); if (t == 0) bulk_store(data, tile, 128);")


@pytest.mark.parametrize(
    "body",
    [
        "if (t < n) tile[t] = 5; __syncthreads(); const u32 x = ((volatile u32*)tile)[t]; data[t] = t < n ? x : 5;",
        "((u16*)tile)[2 * t] = 5; __syncthreads(); data[t] = ((volatile u32*)tile)[t] & (n * 16 - 1);",
        "tile[t] = tile[32 + t]; __syncthreads(); tile[t] = 5; __syncthreads(); data[t] = tile[31 - t];",
    ],
)
def test_uninitialised_values_that_are_discarded_are_fine(body):
    assert (launch(body, 16)[:32] == 5).all()


TMA_LOAD = """KERNEL(MAP map, int offset, int x) {
  extern __shared__ __align__(1024) u8 tile[]; u64* bar = (u64*)(tile + 4096);
  bar_init(bar, 1); bar_expect(bar, 1024);
  PTX("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, 0}], [%2];",
      "r"(shared_address(tile + offset)), "l"(&map), "r"(shared_address(bar)), "r"(x));
  bar_wait(bar, 0);
}"""
MATRIX = np.zeros((16, 64), np.float32)


@pytest.mark.parametrize(
    ("tensor_map", "offset", "x", "words"),
    [
        (bytes(128), 0, 0, "invalid tensor map: these 128 bytes were not encoded as one"),
        (TensorMap(MATRIX.ravel(), (256,)), 0, 0, "invalid tensor map: it has rank 1, and the copy has 2 coordinates"),
        (TensorMap(MATRIX, (4, 64), 128), 0, 0, "the rows of its box have 256 bytes, more than its swizzle of 128"),
        (TensorMap(MATRIX, (300, 4)), 0, 0, "its box spans 300 elements of axis 1"),
        (TensorMap(np.zeros((16, 33), np.float32), (8, 32)), 0, 0, "axis 1 has a stride of 132 bytes"),
        (TensorMap(MATRIX, (8, 32)), 64, 0, "the address must be a multiple of 128"),
        (TensorMap(MATRIX, (8, 32)), 3584, 0, "out of bounds: write of 1024 bytes"),
        (TensorMap(MATRIX, (8, 32)), 0, 3, "misaligned TMA copy"),
    ],
)
def test_an_invalid_tma_copy_is_reported(tensor_map, offset, x, words):
    with fails_with(words):
        run(TMA_LOAD, block=1, shared_bytes=4104, map=tensor_map, offset=offset, x=x)


@pytest.mark.parametrize(
    ("descriptor", "words"),
    [
        ("shared_address(tile) >> 4 | 64ull << 32", "out of bounds: read of 16 bytes at byte"),
        ("(shared_address(tile) >> 4) + t % 2", "invalid descriptor"),
    ],
)
def test_an_invalid_wgmma_descriptor_is_reported(descriptor, words):
    body = f"""PTX("{{ .reg .f32 d<4>; wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
                   " {{d0, d1, d2, d3}}, %0, %0, 0, 1, 1, 0, 0; }}", "l"((u64)({descriptor})));"""
    with fails_with(words):
        launch(body, block=128)


@pytest.mark.parametrize(
    ("body", "shape", "words"),
    [
        ("if (t == 9) __trap();", {}, "trap: the kernel stopped itself\n  executed by thread 9"),
        ("assert(t < 7);", {}, "assertion failed: t < 7\n  checked by thread 7"),
        ("__shared__ u64 bar; bar_init(&bar, 1); bar_expect(&bar, 8);", {"block": 2}, "`bar` gets more than the 1"),
        ('if (t < 32) PTX("bar.sync 1, 64;"); else PTX("bar.sync 1, 96;");', {"block": 96}, "disagree on how many"),
        ("", {"block": 2048}, "a block of 2048 x 1 x 1 threads"),
        ("", {"shared_bytes": 233000}, "bytes of shared memory, and a block can have 232448"),
        ("", {"grid": 3, "cluster": 2}, "cannot have clusters of 2 x 1 x 1"),
        ('PTX("discard.global.L2 [%0], 128;", "l"(data));', {}, "`discard.global.L2` is not supported"),
        ("data[t] = __isConstant((void*)(u64)n);", {}, "the instruction `isspacep.const` is not supported"),
    ],
)
def test_other_faults_say_what_they_are(body, shape, words):
    with fails_with(words):
        launch(body, **shape)


def test_a_pointer_may_go_from_one_local_array_to_another():
    body = """volatile u32 a[8], b[8]; for (int i = 0; i < 8; ++i) a[i] = 1, b[i] = 10;
    volatile u32* p = a; for (int i = 0; i < n; ++i) { data[t] += p[i]; p = p == a ? b : a; }"""
    assert launch(body, 5)[0] == 23


def test_a_thread_cannot_wait_for_another_blocks_mbarrier():
    body = """__shared__ u64 full; bar_init(&full, 1); cluster_sync();
    PTX("{ .reg .pred p; mbarrier.test_wait.parity.b64 p, [%0], 1; }", "l"(in_block(&full, 0))); cluster_sync();"""
    with fails_with("invalid mbarrier: a thread can wait only for one of its own block"):
        launch(body, block=1, grid=2, cluster=2)


def test_a_huge_tensor_costs_only_what_is_touched():
    def resident_bytes():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * 4096

    kernel = load(*compile_cuda("KERNEL(u32* in, u32* out) { out[threadIdx.x] = in[threadIdx.x * 10000000ull] + 1; }"))
    huge, out, before = np.zeros(2**29, np.uint32), np.zeros(50, np.uint32), resident_bytes()
    kernel(block=50, huge=huge, out=out)
    assert (out == 1).all()
    assert resident_bytes() - before < 2**24


@pytest.mark.parametrize(
    "use",
    ["if (tile[n]) data[t] = 1;", "data[t] = fminf(((float*)tile)[n], -1) == -1;", "data[t] = max((int)tile[n], 1);"],
)
def test_three_seeds_show_whether_one_uninitialised_word_matters(use):
    def three_seeds():
        for seed in range(3):
            with tileweave.simulation(seed=seed):
                launch(f"tile[32 + t] = 1; __syncthreads(); {use}")

    with fails_with("uninitialised shared memory reaches"):
        three_seeds()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("*data = walk(n);", "stack overflow"),
        ("((void (*)(int))(u64)n)(1);", "invalid call"),
        ("free(data);", "invalid free"),
    ],
)
def test_calls_that_would_fault_are_reported(body, words):
    walk = "__device__ u32 walk(u32 n) { return n ? walk(n - 1) * 3 ^ n : 0; }"
    with fails_with(words):
        run(f"{walk} KERNEL(u32* data, int n) {{ {body} }}", data=np.zeros(1, np.uint32), n=1000)


def test_an_uninitialised_value_is_blamed_on_the_buffer_that_it_came_from():
    body = "__shared__ u32 relay[32]; tile[n + 1] = 1; __syncthreads();\nif (t == 33) relay[n] = tile[n] + 1;"
    with fails_with("nothing had written `tile` at byte 0\n  read by thread 33 of block 0 at kernel.cu:2"):
        launch(f"{body}\n__syncthreads(); if (t == 0) *data = relay[0];", block=64)


def test_the_uninitialised_part_of_a_vector_is_named():
    with fails_with("nothing had written `tile` at byte 12\n"):
        launch("if (t < 3) tile[t] = t; __syncthreads(); *(uint4*)data = ((uint4*)tile)[n];")
