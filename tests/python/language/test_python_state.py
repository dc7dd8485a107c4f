"""Names, containers and attributes that change under run-time control flow hold what they would in Python."""

import dataclasses
import functools
import itertools
import types

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run

Row = T.Tensor((32,), T.int32)
lanes = torch.arange(32, dtype=torch.int32)


def test_a_name_carries_its_value_into_the_next_iteration_and_out_of_the_loop():
    @T.prim_func
    def main(x: Row, out: Row):
        with T.Kernel(1, threads=1):
            previous, total = 0, 0
            for i in range(31):
                out[i] = x[i] - previous
                previous = x[i]
                total += previous
            out[31] = total

    x = random(32, dtype=torch.int32)
    assert run(main, x, ints(32)).tolist() == [x[0], *x[:31].diff().tolist(), x[:31].sum()]


def test_each_thread_takes_the_value_of_its_own_branch():
    @T.prim_func
    def main(out: T.Tensor((32,), T.float32)):
        with T.Kernel(1, threads=32):
            tx, pair = T.get_thread_binding(), (1, 2)
            if tx > 9:
                scale, pair = 0.5, (tx, 3)
            elif tx > 3:
                scale = tx
            else:
                scale = 7
            out[tx] = scale * pair[0] + pair[1]

    assert_equal(run(main, floats(32)), [0.5 * t + 3 if t > 9 else (t if t > 3 else 7) + 2 for t in range(32)])


def test_a_branch_in_a_parallel_loop_gives_each_iteration_its_value():
    @T.prim_func
    def main(x: T.Tensor((16, 64), T.float32), out: T.Tensor((16, 64), T.float32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((16, 64), T.float32)
            T.copy(x, tile)
            for i, j in T.Parallel(16, 64):
                value = tile[i, j]
                if value < 0:
                    value = -2 * value
                for k in range(j % 3):
                    value += k + 1
                tile[i, j] = value
            T.copy(tile, out)

    x = random(16, 64)
    assert_equal(run(main, x, floats(16, 64)), torch.where(x < 0, -2 * x, x) + torch.tensor([0, 1, 3] * 22)[:64])


def test_an_offset_advances_through_a_pipelined_loop():
    @T.prim_func
    def main(a: T.Tensor((64, 128), T.float16), b: T.Tensor((128, 64), T.float16), c: T.Tensor((64, 64), T.float32)):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((64, 32), T.float16), T.alloc_shared((32, 64), T.float16)
            total = T.alloc_fragment((64, 64), T.float32)
            T.clear(total)
            offset = 0
            for _ in T.Pipelined(4, num_stages=2):
                T.copy(a[0, offset], left)
                T.copy(b[offset, 0], right)
                T.gemm(left, right, total)
                offset += 32
            T.copy(total, c)

    a, b = random(64, 128, dtype=torch.float16), random(128, 64, dtype=torch.float16, seed=1)
    assert_equal(run(main, a, b, floats(64, 64)), a.float() @ b.float())


def test_python_numbers_keep_their_range_and_digits_in_a_loop():
    @T.prim_func
    def main(iterations: T.int32, out: T.Tensor((2,), T.float64)):
        with T.Kernel(1, threads=1):
            power, tenths = 1, 0
            for _ in T.vectorized(iterations):
                power *= 3
                tenths += 0.1
            out[0], out[1] = power, tenths

    tenths = list(itertools.accumulate([0.1] * 30))[-1]
    assert run(main, 30, floats(2, dtype=torch.float64)).tolist() == [3**30, tenths]


def test_a_while_loop_counts_in_a_plain_name():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            n, steps = T.get_thread_binding(), 0
            while steps < 4:
                if n == 0:
                    break
                n, steps = n // 2, steps + 1
            out[T.get_thread_binding()] = steps

    assert_equal(run(main, ints(32)), [min(t.bit_length(), 4) for t in range(32)])


@dataclasses.dataclass(slots=True)
class Tally:
    total: object = 0

    def add(self, value):
        self.total = self.total + value


@pytest.mark.parametrize("initial", [lambda: 0, lambda: T.alloc_var(T.int32)])
def test_items_and_attributes_accumulate(initial):
    @T.prim_func
    def main(out: T.Tensor((4, 32), T.int32)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            items, table, state, tally = [initial()], {"n": initial()}, types.SimpleNamespace(n=initial()), Tally()
            for i in range(tx):
                items[0] += i
                table["n"] += i
                state.n += i
                tally.add(i)
            out[0, tx], out[1, tx], out[2, tx], out[3, tx] = items[0], table["n"], state.n, tally.total

    assert_equal(run(main, ints(4, 32)), (lanes * (lanes - 1) // 2).expand(4, 32))


def test_an_eager_function_carries_values_too():
    @tileweave.jit
    def running_sums(x):
        n = T.const("n")
        x: T.Tensor[(n,), T.int32]
        sums = T.empty((n,), T.int32)
        with T.Kernel(1, threads=1):
            total = 0
            for i in range(n):
                total += x[i]
                sums[i] = total
        return sums

    sums = running_sums(lanes.to(tileweave.utils.device.get_current_device()))
    assert_equal(sums.cpu(), lanes.cumsum(0))


def test_buffers_swap_in_a_loop_of_known_length():
    def make(iterations):
        @T.prim_func
        def main(n: T.int32, out: Row):
            with T.Kernel(1, threads=32):
                old, new = T.alloc_shared((32,), T.int32), T.alloc_shared((32,), T.int32)
                T.copy(out, old)
                for _ in range(iterations(n)):
                    for i in T.Parallel(32):
                        new[i] = old[(i + 1) % 32]
                    old, new = new, old  # here
                T.copy(old, out)

        return main

    assert_equal(run(make(lambda n: 3), 0, lanes.clone()), lanes.roll(-3))
    with refused("`(old|new)` is changed on line .* in a loop that runs on the device"):
        make(lambda n: n)


def test_a_list_grows_once_for_each_iteration_however_often_the_kernel_is_traced():
    iterations = []

    @T.prim_func
    def main(out: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=1):
            kept = []
            for i in T.serial(4):
                kept.append(out[i])
                iterations.append(i)
            for i, value in enumerate(reversed(kept)):
                out[i] = value

    assert iterations == [0, 1, 2, 3]
    assert_equal(run(main, lanes[:4].clone()), [3, 2, 1, 0])


def test_containers_and_plain_functions_hold_the_values_that_were_read():
    def rotate(x):
        first = x[2]
        x[2] = x[3]
        x[3] = first

    @T.macro
    def overwrite(x):
        x[4] = 100
        return 1

    @T.prim_func
    def main(x: T.Tensor((7,), T.int32)):
        with T.Kernel(1, threads=1):
            v = T.alloc_var(T.int32, 9)
            old = x[0], {"second": x[1]}, [v]
            x[0] = old[1]["second"]
            x[1] = old[0]
            rotate(x)
            x[5] = x[4] + overwrite(x)
            v += 1
            x[6] = old[2][0]

    assert_equal(run(main, lanes[:7].clone()), [1, 0, 3, 2, 100, 5, 9])


def test_a_slice_in_a_list_keeps_the_indices_that_it_was_given():
    @T.prim_func
    def main(x: Row, out: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=32):
            start = T.alloc_var(T.int32, 8)
            places = [x[start : start + 4]]
            start += 8
            T.copy(places[0], out)

    assert_equal(run(main, lanes, ints(4)), [8, 9, 10, 11])


@pytest.mark.parametrize(("before", "after"), [("a", "b"), (None, 2.0), ((1,), (1, 2)), ([1], [2]), (T.min, T.max)])
def test_only_numbers_can_differ_by_branch(before, after):
    with refused("`k` is changed on line .* in a branch that runs on the device"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                tx, k = T.get_thread_binding(), before
                if tx > 3:
                    k = after
                out[tx] = k == after  # here


@pytest.mark.parametrize("change", [lambda xs: xs[0].append(1), lambda xs: xs[1].add(1), lambda xs: next(xs[2])])
def test_a_container_cannot_change_its_size_at_run_time(change):
    with refused("what `state` holds is changed|used up an iterator"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=1):
                state = [], set(), iter("ab")
                if out[0] > 3:
                    change(state)  # here
                out[1] = sum(len(list(each)) for each in state)  # here


def test_another_module_may_keep_a_record_of_the_tracing():
    markers = types.ModuleType("markers")
    exec("numbers = {}\ndef number(name): return numbers.setdefault(name, len(numbers))", vars(markers))

    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            for _ in range(out[0]):
                out[0] = markers.number("first")
            out[1] = markers.number("second")

    assert_equal(run(main, ints(2, value=3)), [0, 1])


def test_another_module_may_keep_a_stack_of_open_blocks():
    markers = types.ModuleType("markers")
    exec(
        "import contextlib\nstack = ['kernel']\ndef depth(): return len(stack)\n"
        "@contextlib.contextmanager\ndef section(name): stack.append(name); yield; stack.pop()",
        vars(markers),
    )
    section, depth = markers.section, markers.depth

    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            if out[0] > 0:
                with section("positive"):
                    out[0] = depth()
            else:
                out[0] = depth()
            out[1] = depth()

    assert_equal(run(main, ints(2, value=3)), [2, 1])
    assert_equal(run(main, ints(2, value=0)), [1, 1])


def test_another_module_may_make_its_record_on_first_use():
    markers = types.ModuleType("markers")
    exec(
        "import contextlib\nrecord = None\n"
        "def stack():\n    global record\n    record = record or ['kernel']\n    return record\n"
        "def depth(): return len(stack())\n"
        "@contextlib.contextmanager\ndef section(name): stack().append(name); yield; stack().pop()",
        vars(markers),
    )
    section, depth = markers.section, markers.depth

    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            if out[0] > 0:
                with section("positive"):
                    for _ in range(out[0]):
                        out[0] = depth()
            out[1] = depth()

    assert_equal(run(main, ints(2, value=3)), [2, 1])


def test_what_is_cached_on_first_use_outlives_its_loop():
    class Kernel:
        def __init__(self):
            self.functions = {}

        @functools.cached_property
        def step(self):
            return 2

        def advanced(self, x):
            return self.functions.setdefault("add", T.macro(add))(x, self.step)

    def add(x, y):
        return x + y

    kernel = Kernel()

    @T.prim_func
    def main(out: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=1):
            for _ in range(out[0]):
                out[0] = kernel.advanced(out[0])
            out[0] = kernel.advanced(out[0])

    assert_equal(run(main, ints(1, value=3)), [11])


def test_a_parallel_loop_cannot_carry_a_value():
    with refused("`total` is changed on line .* T.Parallel loop, whose iterations have no order"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                total = 0
                for i in T.Parallel(32):
                    total += out[i]  # here


def test_a_name_that_may_never_have_been_bound_cannot_be_read():
    with refused("`last` was bound on line .* in a loop that may not have run"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=1):
                for i in range(out[0]):
                    last = out[i]
                out[0] = last  # here
