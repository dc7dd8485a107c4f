"""Python's operators, lookups and builtins give Python's results on run-time values."""

import functools
import math

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, refused, run

Row = T.Tensor((32,), T.int32)


def assert_as_in_python(function):
    """`function` of an integer gives a tuple of numbers, which must be the same if it is a macro."""
    macro, values = T.macro(function), range(-4, 20)
    expected = [list(function(x)) for x in values]

    @T.prim_func
    def main(x: T.Tensor((len(values),), T.int32), out: T.Tensor((len(values), len(expected[0])), T.float64)):
        with T.Kernel(1, threads=len(values)):
            tx = T.get_thread_binding()
            for column, result in enumerate(macro(x[tx])):
                out[tx, column] = result

    out = floats(len(values), len(expected[0]), dtype=torch.float64)
    assert run(main, torch.tensor(values, dtype=torch.int32), out).tolist() == expected


def test_and_and_or_give_an_operand():
    def results(x):
        return (
            x or 7,
            x and 7,
            (x % 2 and x % 3) or 9,
            x > 3 and x,
            x * 0.5 or 2.5,
            not (x or 0),
            (x < 0 or x > 5) is True,
        )

    assert_as_in_python(results)


def test_powers_of_integers_are_exact():
    def results(x):
        n = abs(x)
        return 3**n, 2 ** (n + 20), (x % 3 - 1) ** n, 2**n % 5, 1 / 2**n * 8 > 1, x**2, (-3) ** n

    assert_as_in_python(results)


def test_an_integer_to_a_negative_power_is_a_fraction():
    @T.prim_func
    def main(out: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            out[tx] = 2**-tx

    torch.testing.assert_close(run(main, floats(32)), 0.5 ** torch.arange(32), atol=0, rtol=1e-6)


def test_lookups_take_run_time_keys():
    table, primes = {1: 10, 2: 20}, (2, 3, 5, 7)

    def results(x):
        first, second = [(1, x), (3, 4)][x % 2]
        by_pair = {(0, 1): 5, (1, 1): 6}.get((x % 2, x % 3), x)
        return table.get(x, -1), table[x % 2 + 1], primes[x % 8 - 4], first, second, by_pair, [4, x % 2, 1, 0].index(0)

    assert_as_in_python(results)


def test_searches_and_comparisons_of_containers():
    def results(x):
        found = x in (3, x // 2), 4 not in [x, x // 2], x in {2: "a"}, x in {1, 5}, x in range(9, -3, -4)
        return *found, (x, 1) == (2, 1), [x] != [x % 5], [x, 1, x % 2].count(1)

    assert_as_in_python(results)


def test_builtins():
    def results(x):
        extremes = min(x, 3), max(x, 2, 9 - x), max([x, -2 * x], key=abs), min(x * 0.5, 1.25)
        rounded = round(x * 0.5), math.floor(x * 0.25), math.ceil(x * 0.25), int(x * 0.75)
        tests = any(x % k == 0 for k in (3, 5)), all([x, x - 1]), bool(x)
        return *extremes, *rounded, *tests, *divmod(x, -3), float(x) / 4

    assert_as_in_python(results)


@pytest.mark.sim
@pytest.mark.parametrize(("container", "complaint"), [({1: 2}, "is not a key"), ([1, 2], "is out of range")])
def test_a_lookup_that_fails_stops_the_kernel(container, complaint):
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=1):
            out[0] = container[out[1]]

    with pytest.raises(RuntimeError, match=complaint):
        run(main, ints(32, value=2))


def test_a_lookup_cannot_choose_a_buffer():
    with refused("cannot choose a Buffer"):

        @T.prim_func
        def main(a: Row, b: Row):
            with T.Kernel(2, threads=1) as block:
                [a, b][block][0] = 1  # here


@pytest.mark.parametrize(
    "function",
    [
        functools.partial(max, 0),
        lambda x: 1 if x == 0 else 2,
        lambda x: any(x != k for k in (1, 2)),
        lambda x: (x, 0) == (0, 0),
        lambda x: x or 1,
        lambda x: {1: 2}.get(x, 3),
        lambda x: x in {1, 2},
        lambda x: len({x, x + 0 * x}),
        lambda x: sorted([x, 1])[0],
    ],
)
def test_a_plain_function_cannot_decide_on_a_run_time_value(function):
    with refused("known only when the kernel runs"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                out[0] = function(T.get_thread_binding())  # here


def test_what_a_plain_function_learns_about_sizes_is_checked_at_each_call():
    m, n = T.dynamic("m, n")

    def is_square(x):
        return x.shape == x.shape[::-1]

    @T.prim_func
    def main(a: T.Tensor((m, m), T.int32), b: T.Tensor((m, n), T.int32)):
        with T.Kernel(1, threads=1):
            b[0, 0] = 2 * is_square(a) + is_square(b)

    assert run(main, ints(1, 1), ints(1, 2))[0, 0] == 2
    with pytest.raises(RuntimeError, match="plain Python took `m` to differ from `n`"):
        run(main, ints(2, 2), ints(2, 2))


def test_a_kernel_compares_shapes_by_value():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(a: T.Tensor((m, n), T.int32), b: T.Tensor((n, m), T.int32)):
        with T.Kernel(1, threads=1):
            b[0, 0] = a.shape == b.shape

    assert_equal(run(main, ints(1, 2), ints(2, 1))[0, 0], 0)
    assert_equal(run(main, ints(2, 2), ints(2, 2))[0, 0], 1)
