"""Names that stand for one machine instruction."""

import math

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def each_thread(value_of, dtype, *operands, threads=32):
    """What `value_of(tx, *elements)` is in each thread, given that thread's element of each operand."""
    table = torch.stack(operands) if operands else torch.zeros(1, threads)
    count = table.shape[1]

    @T.prim_func
    def main(x: T.Tensor(table.shape, table.dtype), out: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=count):
            tx = T.get_thread_binding()
            out[tx] = value_of(tx, *[x[row, tx] for row in list(range(len(operands)))])

    return run(main, table, torch.zeros(count, dtype=dtype))


@pytest.mark.parametrize("bits", [32, 64, 128, 256])
def test_wide_global_accesses_move_whole_runs_unless_their_predicate_is_false(bits):
    load, store, width = getattr(T, f"ldg{bits}"), getattr(T, f"stg{bits}"), bits // 16

    @T.prim_func
    def main(x: T.Tensor((32 * width,), "float16"), y: T.Tensor((32 * width,), "float16")):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            store(y[(31 - tx) * width], load(x[tx * width : tx * width + width], pred=tx != 3), pred=tx != 5)

    x = random(32, width, dtype=torch.float16)
    expected = x.clone()
    expected[3], expected[5] = 0, -7
    assert_equal(run(main, x.flatten(), floats(32 * width, dtype=torch.float16)), expected.flip(0).flatten())


@pytest.mark.parametrize("bits", [32, 64, 128])
def test_wide_shared_accesses_are_ordered_by_barriers(bits):
    width = bits // 32

    @T.prim_func
    def main(x: T.Tensor((64, width), "float32"), y: T.Tensor((64, width), "float32")):
        with T.Kernel(1, threads=64):
            tile, tx = T.alloc_shared((64, width), "float32"), T.get_thread_binding()
            getattr(T, f"sts{bits}")(tile[tx, 0], getattr(T, f"ldg{bits}")(x[tx, 0]))
            getattr(T, f"stg{bits}")(y[tx, 0], getattr(T, f"lds{bits}")(tile[63 - tx, 0]))

    x = random(64, width)
    assert_equal(run(main, x, floats(64, width)), x.flip(0))


def test_a_wide_access_to_the_wrong_memory_is_refused():
    with refused("global"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.ldg32(T.alloc_shared((4,), "float32")[0])  # here


@pytest.mark.parametrize(
    ("prefetch", "instruction"),
    [
        (T.prefetch_l1, "prefetch.L1"),
        (T.prefetch_l2, "prefetch.global.L2"),
        (lambda at: T.prefetch_l2(at, "evict_last"), "L2::evict_last"),
        (T.prefetchu_l1, "prefetchu.L1"),
    ],
)
def test_a_prefetch_is_issued_and_changes_nothing(prefetch, instruction):
    @T.prim_func
    def main(x: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            prefetch(x[T.get_thread_binding()])
            x[T.get_thread_binding()] += 1

    assert instruction in tileweave.lower(main).kernel_source
    assert_equal(run(main, ints(32)), [-6] * 32)


@pytest.mark.parametrize(
    ("value_of", "expected"),
    [
        (lambda tx: T.ballot(tx % 2 == 0), lambda lane: 0x55555555),
        (lambda tx: T.activemask(), lambda lane: 0xFFFFFFFF),
        (lambda tx: T.match_any_sync(tx // 8), lambda lane: 0xFF << lane // 8 * 8),
        (lambda tx: T.match_any_sync(T.int64(tx % 2) << 40), lambda lane: 0x55555555 << lane % 2),
        (lambda tx: T.match_all_sync(tx // 32), lambda lane: 0xFFFFFFFF),
        (lambda tx: T.match_all_sync(tx // 31), lambda lane: 0),
        (lambda tx: T.__ffs(tx), lambda lane: (lane & -lane).bit_length()),
        (lambda tx: T.__fns(0x11111111, 0, tx % 8 + 1), lambda lane: lane % 8 * 4),
    ],
)
def test_votes_matches_and_searches_for_bits(value_of, expected):
    assert each_thread(value_of, torch.int64).tolist() == list(map(expected, range(32)))


@pytest.mark.parametrize("below", [0, 40, 96])
def test_a_barrier_counts_over_the_whole_block(below):
    def summary(tx):
        return T.syncthreads_count(tx < below) * 4 + T.syncthreads_and(tx < below) * 2 + T.syncthreads_or(tx < below)

    assert_equal(each_thread(summary, torch.int32, threads=96), [below * 4 + (below == 96) * 2 + (below > 0)] * 96)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        *((getattr(T, name), getattr(torch, name)) for name in ("asin", "acos", "asinh", "atanh")),
        (lambda x: T.acosh(x + 2), lambda x: (x + 2).acosh()),
        (lambda x: T.atan2(x, -x * x), lambda x: x.atan2(-x * x)),
        (lambda x: T.hypot(x, x + 1), lambda x: x.hypot(x + 1)),
        (lambda x: T.ldexp(x, 3), lambda x: x * 8),
        (lambda x: T.fma(x, x, x), lambda x: x.double().addcmul(x, x).to(x.dtype)),
        (lambda x: T.fmul(x, x), torch.square),
    ],
)
def test_functions_agree_with_torch(function, reference, dtype):
    x = torch.linspace(-0.9, 0.9, 32).to(dtype)
    torch.testing.assert_close(each_thread(lambda tx, value: function(value), dtype, x), reference(x))


def test_reciprocals():
    x = torch.linspace(0.1, 90, 32)
    torch.testing.assert_close(each_thread(lambda tx, value: T.fast_rcp(value), x.dtype, x), 1 / x)
    assert_equal(each_thread(lambda tx, value: T.ieee_frsqrt(value), x.dtype, x), x.double().rsqrt())


EDGES = [0.0, -0.0, 1.0, -1.0, 3.0, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_nextafter_at_zeros_infinities_and_nans(dtype):
    x, toward = torch.cartesian_prod(*[torch.tensor(EDGES, dtype=dtype)] * 2).T
    assert_equal(each_thread(lambda tx, a, b: T.nextafter(a, b), dtype, x, toward), x.nextafter(toward))


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("other", ["float32", "float64"])
def test_nextafter_steps_from_a_denormal_even_under_fast_math(other, fast):
    @T.prim_func
    def main(x: T.Tensor((5,), "float32"), toward: T.Tensor((5,), other)):
        with T.Kernel(1, threads=5):
            tx = T.get_thread_binding()
            x[tx] = T.nextafter(x[tx], toward[tx])

    sign = -(1 << 31)
    bits = torch.tensor([5, 5, 5, sign + 5, 0], dtype=torch.int32)
    toward = torch.tensor([1, 2.0**-149, 5 * 2.0**-149, 0, -1], dtype=getattr(torch, other))
    tileweave.compile(main, target="sim", pass_configs={"tl.enable_fast_math": fast})(bits.view(torch.float32), toward)
    assert bits.tolist() == [6, 4, 5, sign + 4, sign + 1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_nextafter_moves_toward_a_wider_value_however_near(dtype):
    x, toward = torch.tensor([1, 1, 1, 0], dtype=dtype), torch.tensor([1.0001, 0.9999, 1, -1e-30])
    expected = x.nextafter(torch.tensor([2, 0, 1, -1], dtype=dtype))
    assert_equal(each_thread(lambda tx, a, b: T.nextafter(T.cast(a, dtype), b), dtype, x, toward), expected)
    assert_equal(each_thread(lambda tx, a: T.nextafter(a, 1.0001), dtype, x[:1]), expected[:1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_symmetric_clamp_keeps_a_nan(dtype):
    x = torch.tensor(EDGES, dtype=dtype)
    assert_equal(each_thread(lambda tx, value: T.clamp_symmetric(value, 2), dtype, x), x.clamp(-2, 2))


def test_a_vote_tests_all_the_bits_of_its_predicate():
    def votes(tx):
        high = T.int64(tx % 2) << 40
        return T.ballot(high) + (T.int64(T.syncthreads_count(high)) << 32) + (T.int64(T.any_sync(high)) << 48)

    assert each_thread(votes, torch.int64).unique().tolist() == [0xAAAAAAAA + (16 << 32) + (1 << 48)]
