"""Quotients and trip counts are right for any sign, up to the ends of their types."""

import itertools

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import ints, run
from tileweave.math import cdiv
from tileweave.utils.device import get_current_device


def edges(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    candidates = {low, low + 1, low // 2, -128, -7, -3, -1, 0, 1, 3, 7, 128, high // 2 + 1, high - 1, high}
    return sorted(value for value in candidates if low <= value <= high)


def ceiling(a, b):
    return -(-a // b)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.uint32, torch.int64, torch.uint64])
def test_ceildiv_is_the_ceiling(dtype):
    pairs = [(a, b) for a in edges(dtype) for b in edges(dtype) if b and ceiling(a, b) <= torch.iinfo(dtype).max]
    constants = [128, 3, -3] if dtype.is_signed else [128, 3]

    @T.prim_func
    def main(x: T.Tensor((len(pairs), 2), dtype), out: T.Tensor((len(pairs), 1 + len(constants)), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(len(pairs)):
                for column, divisor in enumerate([x[i, 1], *constants]):
                    out[i, column] = T.ceildiv(x[i, 0], divisor)

    out = run(main, torch.tensor(pairs, dtype=dtype), torch.zeros(len(pairs), 1 + len(constants), dtype=dtype))
    assert out.tolist() == [[ceiling(a, divisor) for divisor in (b, *constants)] for a, b in pairs]
    assert all(T.ceildiv(a, b) == cdiv(a, b) == ceiling(a, b) for a, b in pairs)


def test_the_launcher_rounds_up_as_the_kernel_does():
    @tileweave.jit
    def multiples(a: T.int32, b: T.int32):
        out = T.empty((T.ceildiv(a, b),), T.int32)
        with T.Kernel(T.ceildiv(a, b), threads=1) as block:
            out[block] = T.align_up(block, b)
        return out

    assert multiples(2**31 - 1, 2**30).tolist() == [0, 2**30]
    assert multiples(-7, -3).tolist() == [0, 3, 3]


@pytest.mark.parametrize("step", [None, 2**30, -(2**30) - 1])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_loop_with_run_time_bounds_counts_as_range_does(dtype, step):
    triples = itertools.product(edges(dtype), edges(dtype), [step] if step else edges(dtype))
    ranges = [range(a, b, by) for a, b, by in triples if by and ceiling(b - a, by) <= 20]

    @T.prim_func
    def main(bounds: T.Tensor((len(ranges), 3), dtype), out: T.Tensor((len(ranges), 2), dtype)):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(len(ranges)):
                iterations, last = 0, 0
                for value in range(bounds[i, 0], bounds[i, 1], step or bounds[i, 2]):
                    iterations, last = iterations + 1, value
                out[i, 0], out[i, 1] = iterations, last

    bounds = torch.tensor([(each.start, each.stop, each.step) for each in ranges], dtype=dtype)
    expected = [[len(each), each[-1] if each else 0] for each in ranges]
    assert run(main, bounds, ints(len(ranges), 2, dtype=dtype)).tolist() == expected


def test_a_loop_counts_beyond_int64_in_uint64():
    @T.prim_func
    def main(out: T.Tensor((4,), T.uint64)):
        with T.Kernel(1, threads=1):
            for value in range(out[0], 2**64 - 1, 2**61):
                out[(value >> 61) % 4] = value

    out = run(main, torch.tensor([2**63 + 1, 0, 0, 0], dtype=torch.uint64))
    assert out.tolist() == list(range(2**63 + 1, 2**64 - 1, 2**61))


def test_a_step_of_zero_fails_the_call():
    @T.prim_func
    def main(step: T.int32, out: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in range(0, 4, step):
                out[i] = i

    with pytest.raises(RuntimeError, match="the step of a loop cannot be zero"):
        run(main, 0, ints(4))


def last_tile(domain):
    """A kernel that writes the last tile of the last of 2**30 workers."""

    @T.prim_func
    def main(rows: T.int32, columns: T.int32, out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            for i, j in T.Persistent(domain(rows, columns), 2**30, 2**30 - 1):
                out[0], out[1] = i, j

    return main


@pytest.mark.parametrize("domain", [lambda *_: [2**16, 2**16], lambda rows, columns: [T.int64(rows), columns]])
def test_a_persistent_loop_reaches_tiles_beyond_int32(domain):
    assert run(last_tile(domain), 2**16, 2**16, ints(2)).tolist() == [2**16 - 1] * 2


def test_a_persistent_loop_over_int32_sizes_checks_its_count():
    kernel, out = tileweave.compile(last_tile(lambda *sizes: sizes)), ints(2).to(get_current_device())
    kernel(-(2**15), -(2**15), out)
    assert out.tolist() == [-7, -7]
    kernel(2**15, 2**15, out)
    assert out.tolist() == [2**15 - 1] * 2
    with pytest.raises(RuntimeError, match="needs int64 sizes"):
        kernel(2**16, 2**16, out)
