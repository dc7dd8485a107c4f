"""What NVRTC makes of ordinary CUDA C++ runs, with the same results on either device."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from raw_cuda import run

LANE = np.arange(32)
VALUES = (LANE * 2654435761 % 97).astype(np.int32)

WARP_OPERATIONS = {
    "__shfl_sync(~0u, x, 5)": VALUES[np.full(32, 5)],
    "__shfl_sync(~0u, x, t * 3, 8)": VALUES[LANE // 8 * 8 + LANE * 3 % 8],
    "__shfl_up_sync(~0u, x, 3, 16)": VALUES[np.where(LANE % 16 < 3, LANE, LANE - 3)],
    "__shfl_down_sync(~0u, x, 3, 16)": VALUES[np.where(LANE % 16 > 12, LANE, LANE + 3)],
    "__shfl_xor_sync(~0u, x, 9)": VALUES[LANE ^ 9],
    "t < 16 ? __shfl_xor_sync(0xffff, x, 1) : __shfl_sync(0xffff0000, x, 20)": VALUES[
        np.where(LANE < 16, LANE ^ 1, 20)
    ],
    "__ballot_sync(~0u, x & 1)": ((VALUES & 1) << LANE).sum(),
    "__all_sync(~0u, x < 90) + 2 * __any_sync(~0u, x > 90)": (VALUES < 90).all() + 2 * (VALUES > 90).any(),
    "__match_any_sync(~0u, x % 4)": ((VALUES[:, None] % 4 == VALUES % 4) << LANE).sum(axis=1),
    "__reduce_add_sync(~0u, x)": VALUES.sum(),
    "__reduce_min_sync(~0u, x - 50)": VALUES.min() - 50,
    "__reduce_xor_sync(~0u, x)": np.bitwise_xor.reduce(VALUES),
    "__syncthreads_count(x > 40)": (VALUES > 40).sum(),
    "__syncthreads_and(x > 40) + 2 * __syncthreads_or(x > 40)": 2,
    "__popc(__ballot_sync(~0u, elected()))": 1,
}


def test_lanes_exchange_values(target):
    lines = "".join(f"out[{32 * i} + t] = {text};\n" for i, text in enumerate(WARP_OPERATIONS))
    source = f"""INLINE bool elected() {{
      u32 chosen;
      asm volatile("{{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }}" : "=r"(chosen));
      return chosen;
    }}
    KERNEL(const int* in, u32* out) {{ const int t = threadIdx.x, x = in[t]; {lines} }}"""
    out = np.zeros((len(WARP_OPERATIONS), 32), np.uint32)
    run(source, target, values=VALUES, out=out)
    for row, (text, wanted) in zip(out, WARP_OPERATIONS.items(), strict=True):
        assert_array_equal(row, np.asarray(wanted, np.int64) % 2**32, text)


def test_parts_of_words_are_added_and_compared(target):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, 32), np.uint32)
    (sa, sb), (ua, ub), (ba, bb) = ((a.view(t), b.view(t)) for t in (np.int16, np.uint16, np.uint8))
    set_bits = [[i for i in range(32) if word >> i & 1] for word in a.tolist()]
    wanted = {
        "__vadd2(a, b)": ua + ub,
        "__vmaxs2(a, b)": np.maximum(sa, sb),
        "__vminu2(a, b)": np.minimum(ua, ub),
        "__vimin_s16x2_relu(a, b)": np.minimum(sa, sb).clip(0),
        "__vabsdiffu4(a, b)": np.maximum(ba, bb) - np.minimum(ba, bb),
        "__vsadu4(a, b)": abs(ba.astype(int) - bb).reshape(32, 4).sum(axis=1).astype(np.uint32),
        "__vsadu2(a, b)": abs(ua.astype(int) - ub).reshape(32, 2).sum(axis=1).astype(np.uint32),
        "__fns(a, t, 2)": np.int32([[*(i for i in bits if i >= t), -1, -1][1] for t, bits in enumerate(set_bits)]),
        "__fns(a, t, -1)": np.int32([[-1, *(i for i in bits if i <= t)][-1] for t, bits in enumerate(set_bits)]),
        "__fns(a, t, 0)": np.int32([t if t in bits else -1 for t, bits in enumerate(set_bits)]),
    }
    lines = "".join(f"out[{32 * i} + t] = {text};" for i, text in enumerate(wanted))
    source = f"KERNEL(u32* x, u32* y, u32* out) {{ const u32 t = threadIdx.x, a = x[t], b = y[t]; {lines} }}"
    out = np.zeros((len(wanted), 32), np.uint32)
    run(source, target, x=a, y=b, out=out)
    for row, (text, expected) in zip(out, wanted.items(), strict=True):
        assert_array_equal(row, expected.view(np.uint32), text)


def test_atomics_count_every_thread_once(target):
    source = """KERNEL(int* whole, float* single, double* twice, u32* halves) {
      __shared__ int partial;
      const int i = blockIdx.x * 64 + threadIdx.x;
      if (threadIdx.x == 0) partial = 0;
      __syncthreads();
      atomicAdd(&partial, i);
      __syncthreads();
      if (threadIdx.x == 0) atomicAdd(whole, partial);
      atomicMin(whole + 1, 5 - i);
      atomicMax(whole + 2, i);
      atomicOr(whole + 3, 1 << i % 20);
      atomicInc((u32*)whole + 4, 99);
      for (int seen = 0, old = -1; old != seen;) old = seen, seen = atomicCAS(whole + 5, old, old + 3);
      atomicAdd(twice, 0.5);
      PTX("red.global.add.v2.f32 [%0], {%1, %2};", "l"(single), "f"(1.0f), "f"(-2.0f));
      PTX("red.global.add.noftz.f16x2 [%0], %1;", "l"(halves), "r"(0x40003c00));
    }"""
    whole, single, twice, halves = np.zeros(6, np.int32), np.zeros(2, np.float32), np.zeros(1), np.zeros(2, np.float16)
    run(source, target, grid=4, block=64, whole=whole, single=single, twice=twice, halves=halves)
    assert_array_equal(whole, [255 * 128, -250, 255, 2**20 - 1, 56, 768])
    assert_array_equal([*single, *twice, *halves], [256, -512, 128, 256, 512])


MATH = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "atan": np.arctan,
    "tanh": np.tanh,
    "cbrt": np.cbrt,
    "erf": np.vectorize(math.erf),
    "rint": np.rint,
}


@pytest.mark.parametrize(("ctype", "suffix", "tolerance"), [("float", "f", 1e-6), ("double", "", 1e-14)])
def test_the_math_library_runs(target, ctype, suffix, tolerance):
    calls = [f"{name}{suffix}(x)" for name in MATH] + [f"pow{suffix}(x, 1.5{suffix})", f"fmod{suffix}(x, 3.0{suffix})"]
    lines = "".join(f"out[{64 * i} + threadIdx.x] = {call};\n" for i, call in enumerate(calls))
    x = np.geomspace(1e-4, 1e12, 64).astype("f4" if suffix else "f8")  # Large angles take the slow reduction.
    out = np.zeros((len(calls), 64), x.dtype)
    run(f"KERNEL({ctype}* in, {ctype}* out) {{ auto x = in[threadIdx.x]; {lines} }}", target, block=64, x=x, out=out)
    with np.errstate(over="ignore"):
        wide = x.astype(np.float64)
        wanted = np.array([function(wide) for function in MATH.values()] + [wide**1.5, wide % 3]).astype(x.dtype)
    assert_allclose(out, wanted, rtol=tolerance)


def test_calls_local_arrays_module_data_and_generic_pointers(target):
    source = """
    __constant__ short primes[4] = {2, 3, -5, 7};
    __device__ int table[3] = {10, 20, 30};
    __device__ int* middle = table + 1;
    struct Pair { signed char low; long long high; };
    __device__ __noinline__ Pair split(const int* from, int i) { return {(signed char)from[i], from[i] * 3ll}; }
    __device__ __noinline__ long long collatz(const int* from, int i) {
      const Pair pair = split(from, i);
      int steps = 0;
      for (long long n = pair.high; n != 1; n = n % 2 ? 3 * n + 1 : n / 2) ++steps;
      return steps + pair.low;
    }
    KERNEL(const int* in, long long* out) {
      __shared__ int staged[40];
      int own[40];
      const int t = threadIdx.y * 8 + threadIdx.x;
      for (int i = 0; i < 40; ++i) own[i] = in[i];
      staged[t] = in[t];
      long long result = collatz(t % 3 == 0 ? in : t % 3 == 1 ? staged : own, t);
      switch (t % 7) {
        case 0: result += primes[t % 4]; break;
        case 1: result -= *middle; break;
        case 2: result *= table[t % 3]; break;
        case 3: return;
        case 4: result ^= 5; break;
      }
      out[t] = result;
    }"""

    def expected(t):
        n, steps = 3 * (100 + t), 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        x = steps + (100 + t + 128) % 256 - 128
        return [x + (2, 3, -5, 7)[t % 4], x - 20, x * (10, 20, 30)[t % 3], 0, x ^ 5, x, x][t % 7]

    out = np.zeros(40, np.int64)
    run(source, target, block=(8, 5), data=np.arange(100, 140, dtype=np.int32), out=out)
    assert out.tolist() == [expected(t) for t in range(40)]


def test_threads_know_their_place_in_three_dimensions(target):
    source = """KERNEL(u32* out) {
      const u32 x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
      const u32 z = blockIdx.z * blockDim.z + threadIdx.z;
      u32 rank;
      asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
      out[(z * gridDim.y * blockDim.y + y) * gridDim.x * blockDim.x + x] = x + 100 * y + 10000 * z + 1000000 * rank;
    }"""
    out = np.zeros((6, 12, 10), np.uint32)
    run(source, target, grid=(2, 4, 3), block=(5, 3, 2), cluster=(2, 2, 1), out=out)
    z, y, x = np.indices(out.shape)
    assert_array_equal(out, x + 100 * y + 10000 * z + 1000000 * (x // 5 + y // 3 % 2 * 2))


def test_lanes_of_one_warp_can_take_turns_at_a_lock(target):
    source = """KERNEL(int* lock, int* count) {
      while (atomicCAS(lock, 0, 1) != 0) {}
      __threadfence();
      *(volatile int*)count += 1;
      __threadfence();
      atomicExch(lock, 0);
    }"""
    count = np.zeros(1, np.int32)
    run(source, target, grid=2, block=64, lock=np.zeros(1, np.int32), count=count)
    assert count[0] == 128


@pytest.mark.sim
def test_printf_formats_like_c(capfd):
    source = r"""KERNEL() {
      if (threadIdx.x == 3) printf("%d|%5.2f|%-4s|%llx|%c|100%%|%n\n", -7, 2.5f, "ab", 1ull << 40, 'z', nullptr);
    }"""
    run(source)
    assert capfd.readouterr().out == "-7| 2.50|ab  |10000000000|z|100%|%n\n"


def results(target, functions, body):
    source = f"{functions}\nKERNEL(const int* in, int* out) {{ const int t = threadIdx.x, x = in[t]; {body} }}"
    out = np.zeros(32, np.int32)
    run(source, target, values=VALUES, out=out)
    return out


def test_each_recursive_call_has_variables_of_its_own(target):
    functions = """
      __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
      __device__ __noinline__ void down(int n, int* total);
      __device__ __noinline__ void up(int n, int* sum) { int part = n; if (n) down(n - 1, &part); *sum += 2 * part; }
      __device__ __noinline__ void down(int n, int* total) { int part = 1; if (n) up(n - 1, &part); *total -= part; }"""
    body = "int total = 0; up(x % 7, &total); out[t] = 1000 * fibonacci(x % 12) + total;"

    def up(n):
        return 2 * (n - (1 + (up(n - 2) if n > 1 else 0) if n else 0))

    fibonacci = [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89]
    assert_array_equal(
        results(target, functions, body), [1000 * fibonacci[x % 12] + up(x % 7) for x in VALUES.tolist()]
    )


def test_lanes_call_different_functions_through_pointers(target):
    functions = """
      __device__ __noinline__ int plus(int x) { return x + 1; }
      __device__ __noinline__ int kept(int x) {
        __shared__ volatile int s[32]; s[threadIdx.x] = x; return 2 * s[threadIdx.x];
      }
      __device__ int (*table[2])(int) = {plus, kept};
      struct Base { __device__ virtual int of(int) = 0; __device__ virtual ~Base() {} };
      struct Negation : Base { __device__ int of(int x) { return -x; } };
      struct Chain : Base { Base* next; __device__ int of(int x) { return table[x & 1](next->of(x)); } };"""
    body = "Negation a; Chain b; b.next = &a; Base* p = t % 3 ? (Base*)&b : &a; out[t] = p->of(x);"
    chained = np.where(VALUES & 1, -2 * VALUES, 1 - VALUES)
    assert_array_equal(results(target, functions, body), np.where(LANE % 3, chained, -VALUES))


def test_a_minimum_or_maximum_can_stop_at_zero(target):
    body = "out[t] = 100 * __vimin_s32_relu(x - 40, 20 - t) + __vimax_s32_relu(x - 60, t - 20); __prof_trigger(1);"
    wanted = 100 * np.minimum(VALUES - 40, 20 - LANE).clip(0) + np.maximum(VALUES - 60, LANE - 20).clip(0)
    assert_array_equal(results(target, "", body), wanted)


@pytest.mark.parametrize("text", ["(0xf0 & 0xcc) | 0xaa ^ 3", "1 << 4 + 1", "7 - 2 - 3 * -4", "~5 & 255 >> 2"])
def test_inline_ptx_may_compute_its_constants(target, text):
    body = f'asm("add.s32 %0, %1, {text};" : "=r"(out[t]) : "r"(x));'
    assert_array_equal(results(target, "", body), VALUES + eval(text))


def test_shuffles_and_votes_in_different_branches_synchronise(target):
    functions = """
      __device__ __noinline__ int odd(int x) { return __shfl_sync(~0u, x, 4) + __popc(__ballot_sync(~0u, x > 9)); }
      __device__ __noinline__ int even(int x) { return __shfl_sync(~0u, -x, 7) - __popc(__ballot_sync(~0u, !x)); }"""
    ayes = np.where(LANE & 1, VALUES > 9, VALUES == 0).sum()
    wanted = np.where(LANE & 1, ayes - VALUES[4], VALUES[7] - ayes)
    assert_array_equal(results(target, functions, "out[t] = t & 1 ? odd(x) : even(x);"), wanted)
