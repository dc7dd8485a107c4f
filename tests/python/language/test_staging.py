"""What Python's statements and operators mean in a kernel."""

import contextlib

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run

Row = T.Tensor((32,), T.int32)
lanes = torch.arange(32, dtype=torch.int32)


def test_a_static_branch_traces_only_the_chosen_arm():
    def make(flag):
        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                if flag:
                    value = 3
                else:
                    value = undefined_name  # noqa: F821
                out[T.get_thread_binding()] = value

        return main

    assert_equal(run(make(True), ints(32)), [3] * 32)
    with pytest.raises(NameError):
        make(False)


def test_conditions_combine_as_in_python():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            if 4 <= tx < 8 or (tx > 28 and not tx % 2):
                out[tx] = 1
            elif tx in (0, 9):
                out[tx] = 2 if tx else 5
            else:
                out[tx] = 3

    expected = [1 if 4 <= t < 8 or (t > 28 and not t % 2) else (2 if t else 5) if t in (0, 9) else 3 for t in range(32)]
    assert_equal(run(main, ints(32)), expected)


def test_a_chain_of_comparisons_evaluates_each_operand_once():
    @T.prim_func
    def main(counts: T.Tensor((32, 2), T.int32), out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()

            def draw(column):
                return T.atomic_add(counts[tx, column], 1, return_prev=True)

            out[tx] = tx // 16 <= draw(0) < draw(1) + tx % 2 < 5

    counts = ints(32, 2, value=0)
    assert_equal(run(main, counts, ints(32)), (lanes < 16) & (lanes % 2 == 1))
    assert_equal(counts, [[1, t < 16] for t in range(32)])


def test_spelled_out_branches():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            with T.If(T.And(tx > 3, T.Not(tx > 9))):
                with T.Then():
                    out[tx] = 1
                with T.Else():
                    out[tx] = 2
            with T.If(T.Or(tx == 0, tx == 5)), T.Then():
                out[tx] += 10

    assert_equal(run(main, ints(32)), [(1 if 3 < t <= 9 else 2) + 10 * (t in (0, 5)) for t in range(32)])


def test_a_spelled_out_while_evaluates_its_condition_for_each_iteration():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx, n = T.get_thread_binding(), T.alloc_var(T.int32, init=0)
            with T.While(n * n < tx):
                n += 1
                if n == 4:
                    T.loop_break()
            out[tx] = n

    assert_equal(run(main, ints(32)), [0, 1, 2, 2, 2] + [3] * 5 + [4] * 22)


def test_an_effect_in_a_lazy_arm_happens_only_if_the_arm_is_chosen():
    @T.prim_func
    def main(counts: T.Tensor((4,), T.int32), out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            a = T.atomic_add(counts[0], 1, return_prev=True) * 0 + 1 if tx < 5 else 0
            b = T.if_then_else(tx < 6, T.atomic_add(counts[1], 1, return_prev=True) * 0 + 2, 0)
            c = tx < 7 and T.atomic_add(counts[2], 1, return_prev=True) >= 0
            d = tx < 8 or T.atomic_add(counts[3], 1, return_prev=True) < 0
            out[tx] = a + b + 4 * c + 8 * d

    counts = ints(4, value=0)
    assert_equal(run(main, counts, ints(32)), (lanes < 5) + 2 * (lanes < 6) + 4 * (lanes < 7) + 8 * (lanes < 8))
    assert_equal(counts, [5, 6, 7, 24])


def test_a_name_holds_the_value_that_was_read_when_it_was_bound():
    @T.prim_func
    def main(x: T.Tensor((32, 2), T.int32), out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            v = T.alloc_var(T.int32, init=tx)
            before = v
            old = x[tx, 0]
            v += 100
            x[tx, 0], x[tx, 1] = x[tx, 1], x[tx, 0]
            a = b = old + before
            out[tx] = a + b + v[0]

    x = random(32, 2, dtype=torch.int32)
    original = x.clone()
    assert_equal(run(main, x, ints(32)), 2 * (original[:, 0] + lanes) + lanes + 100)
    assert_equal(x, original.flip(1))


def test_an_inline_assignment_samples_like_any_other():
    @T.prim_func
    def main(out: "T.Tensor((2,), T.int32)"):
        with T.Kernel(1, threads=1):
            if (old := out[0]) < 0:
                out[0] = 5
                out[1] = old * 2

    assert_equal(run(main, ints(2)), [5, -14])


def test_variables_swap_and_accumulate():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            a, b = T.alloc_var("int32"), T.alloc_var("int32", 1)
            for _ in range(tx):
                a, b = b, a + b
            out[tx] = a

    expected = [0, 1]
    while len(expected) < 32:
        expected.append(expected[-1] + expected[-2])
    assert_equal(run(main, ints(32)), expected)


@pytest.mark.parametrize("bounds", [(5,), (3, 11), (2, 11, 4), (10, -3, -4), (7, 2), (0, 0, -1)])
@pytest.mark.parametrize("loop", [range, T.serial, T.unroll])
def test_sequential_loops_count_as_range_does(loop, bounds):
    @T.prim_func
    def main(out: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=1):
            digest = T.alloc_var(T.int32)
            for i in loop(*bounds):
                digest = digest * 7 + i + 1
            out[0] = digest

    expected = 0
    for i in range(*bounds):
        expected = expected * 7 + i + 1
    assert_equal(run(main, ints(1)), [expected])


@pytest.mark.parametrize(
    "bounds",
    [
        (0, 2**33, 2**30),
        (0, 2**31 - 1, 2**28),
        (2**31 - 1, 0, -(2**28)),
        (2**31 - 2, 2**31 + 3),
        (2**33, 0, -(2**31)),
        (-(2**31), 2**31 - 1, 2**29),
    ],
)
def test_loops_count_right_at_and_beyond_the_ends_of_int32(bounds):
    @T.prim_func
    def main(out: T.Tensor((10,), T.int64)):
        with T.Kernel(1, threads=1):
            iteration = T.alloc_var(T.int32)
            for i in T.serial(*bounds):
                out[iteration] = i
                iteration += 1

    expected = list(range(*bounds))
    assert run(main, ints(10, dtype=torch.int64)).tolist() == expected + [-7] * (10 - len(expected))


@pytest.mark.parametrize(("distance", "has_vectors"), [(0, True), (1, False), (4, False), (8, True)])
def test_a_vectorized_loop_sees_what_its_earlier_iterations_wrote(distance, has_vectors):
    @T.prim_func
    def main(x: Row):
        with T.Kernel(1, threads=1):
            for i in T.vectorized(8):
                source = i + 4
                x[source + distance] = x[source] + 10

    expected = list(range(32))
    for i in range(4, 12):
        expected[i + distance] = expected[i] + 10
    assert_equal(run(main, lanes.clone()), expected)
    assert ("x_in" in tileweave.compile(main).get_kernel_source()) == has_vectors


def test_a_vectorized_loop_that_is_too_long_to_unroll_stays_a_loop():
    n = 1 << 18

    @T.prim_func
    def main(out: T.Tensor((n,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in T.vectorized(n):
                out[i] = i

    assert "#pragma unroll" not in tileweave.compile(main).get_kernel_source()
    assert_equal(run(main, ints(n)), torch.arange(n))


def test_the_bounds_of_a_loop_are_read_once():
    @T.prim_func
    def main(step: T.int32, out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            limit = T.alloc_var(T.int32, tx)
            total = T.alloc_var(T.int32)
            for i in range(limit, limit * 2, step):
                limit += 1
                total += i
            out[tx] = total

    assert_equal(run(main, 3, ints(32)), [sum(range(t, 2 * t, 3)) for t in range(32)])


def test_while_break_and_continue():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            i, total = T.alloc_var(T.int32), T.alloc_var(T.int32)
            while i < tx:
                i += 1
                if i % 3 == 0:
                    continue
                if i > 20:
                    break
                total += i
            while True:
                total += 1
                if total % 4 == 0:
                    T.loop_break()
            out[tx] = total

    sums = [sum(i for i in range(1, min(t, 20) + 1) if i % 3) for t in range(32)]
    assert_equal(run(main, ints(32)), [s // 4 * 4 + 4 for s in sums])


def test_the_test_of_a_while_loop_takes_effect_on_every_iteration():
    @T.prim_func
    def main(next_item: T.Tensor((1,), T.int32), done: T.Tensor((1,), T.int32)):
        with T.Kernel(2, threads=32):
            while T.atomic_add(next_item[0], 1, return_prev=True) < 100:
                T.atomic_add(done[0], 1)

    assert_equal(run(main, ints(1, value=0), ints(1, value=0)), [100])


def test_loops_over_python_values_are_unrolled():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            value = tx
            for position, (scale, shift) in enumerate(zip([2, 3, 5, 7], (1, 0, 4, 9), strict=True)):
                if position == 1:
                    continue
                if scale == 7:
                    break
                value = value * scale + shift
            distance = 4
            while distance > 0:
                value += distance
                distance //= 2
            out[tx] = value + sum(tx * k for k in range(3))

    assert_equal(run(main, ints(32)), (lanes * 2 + 1) * 5 + 4 + 7 + 3 * lanes)


def test_grid_runs_its_last_index_fastest():
    @T.prim_func
    def main(out: T.Tensor((2, 3), T.int32)):
        with T.Kernel(1, threads=1):
            count = T.alloc_var(T.int32)
            for i, j in T.grid(2, 3):
                out[i, j] = count
                count += 1

    assert_equal(run(main, ints(2, 3)), torch.arange(6).view(2, 3))


def test_thread_return_ends_only_the_calling_thread():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            if tx >= 10:
                T.thread_return()
            out[tx] = tx

    assert_equal(run(main, ints(32)), torch.where(lanes < 10, lanes, -7))


@T.macro
def bump(target: T.Ref, amount):
    amount = amount * 2
    target += amount


@T.macro
def power(x, n):
    return x if n == 1 else x * power(x, n - 1)


def test_macros_take_scalars_by_value_and_refs_by_reference():
    @T.prim_func
    def main(x: T.Tensor((32, 2), T.int32), out: Row):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            v, column = T.alloc_var(T.int32, 1), T.alloc_var(T.int32, 1)
            bump(v, column)
            bump(x[tx, column], power(tx, 3))
            out[tx] = v * 10 + column

    x = ints(32, 2, value=0)
    assert_equal(run(main, x, ints(32)), [31] * 32)
    assert_equal(x, torch.stack([0 * lanes, 2 * lanes**3], 1))


def test_a_macro_returns_the_value_that_it_read():
    @T.macro
    def next_of(x):
        x[0] += 1
        return x[0]

    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            out[1] = next_of(out) * 10 + next_of(out)

    assert_equal(run(main, ints(2, value=0)), [2, 12])


def test_a_ref_keeps_the_element_that_it_was_given():
    @T.macro
    def move_then_set(place: T.Ref, index: T.Var):
        index += 1
        place = 5

    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            i = T.alloc_var(T.int32)
            move_then_set(out[i], i)
            out[i] = 6

    assert_equal(run(main, ints(2)), [5, 6])


def test_an_element_passed_to_a_macro_is_still_the_corner_of_a_tile():
    @T.macro
    def staged(corner):
        tile = T.alloc_shared((4, 8), T.float32)
        T.copy(corner, tile)
        return tile

    @T.prim_func
    def main(x: T.Tensor((8, 16), T.float32), out: T.Tensor((4, 8), T.float32)):
        with T.Kernel(1, threads=32):
            T.copy(staged(x[2, 4]), out)

    x = random(8, 16)
    assert_equal(run(main, x, floats(4, 8)), x[2:6, 4:12])


def test_kernels_run_in_order_and_share_scratch():
    n = T.dynamic("n")

    @T.macro
    def apply(src, dst, change):
        with T.Kernel(T.ceildiv(n, 32), threads=32) as (bx,):
            for i in T.Parallel(32):
                dst[bx * 32 + i] = change(src[n - 1 - (bx * 32 + i)])

    @T.prim_func
    def main(x: T.Tensor((n,), T.float32), again: T.bool, out: T.Tensor((n,), T.float32)):
        scratch = T.alloc_global((n,), T.float32)
        apply(x, scratch, lambda v: v + 1)
        apply(scratch, out, lambda v: v * 2)
        if again:
            for k in range(2):
                apply(out, scratch, lambda v: v + k)
                apply(scratch, out, lambda v: v * 2)

    x = random(75)
    assert_equal(run(main, x, False, floats(75)), (x + 1) * 2)
    assert_equal(run(main, x, True, floats(75)), ((x + 1) * 4 + 1) * 2)


def test_the_older_let_defines_a_typed_variable():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            v = T.int32()
            T.let(v, T.get_thread_binding() * 1.5)
            out[T.get_thread_binding()] = v * 2

    assert_equal(run(main, ints(32)), (lanes * 1.5).int() * 2)


def test_an_assertion_on_launch_time_values_fails_the_call():
    n = T.dynamic("n")

    @T.prim_func
    def main(out: T.Tensor((n,), T.int32)):
        with T.Kernel(1, threads=32):
            quarter = n // 4
            assert quarter * 4 == n, "n must be a multiple of 4"
            T.assume(n <= 32)
            out[T.get_thread_binding()] = 1

    assert_equal(run(main, ints(8)), [1] * 8)
    with pytest.raises(RuntimeError, match="n must be a multiple of 4"):
        run(main, ints(7))
    with pytest.raises(RuntimeError, match="n <= 32"):
        run(main, ints(36))


@pytest.mark.sim
def test_an_assertion_that_the_launcher_cannot_check_stops_the_kernel():
    @T.prim_func
    def main(scale: T.float32, out: Row):
        assert scale > 0, "the scale must be positive"
        with T.Kernel(1, threads=32):
            T.fill(out, scale)

    assert_equal(run(main, 2.0, ints(32)), [2] * 32)
    with pytest.raises(RuntimeError, match="the scale must be positive"):
        run(main, -2.0, ints(32))


def test_a_static_assertion_fails_while_tracing():
    with pytest.raises(AssertionError, match="too small"):

        @T.prim_func
        def main(out: Row):
            assert out.shape[0] > 32, "too small"


def test_a_number_that_is_the_same_on_every_path_outlives_its_loop():
    @T.prim_func
    def main(out: Row):
        with T.Kernel(1, threads=32):
            for _ in range(2):
                width = 4
            out[T.get_thread_binding()] = width

    assert_equal(run(main, ints(32)), [4] * 32)


def test_return_cannot_depend_on_a_run_time_condition():
    with refused("`return` ends the tracing"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                if T.get_thread_binding() > 3:
                    return  # here


def test_an_exception_cannot_leave_a_run_time_loop():
    with refused("cannot leave a run-time"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=1):
                try:
                    for i in T.serial(3):
                        out[i] = {}["missing"]  # here
                except KeyError:
                    out[3] += 1


def test_an_exception_may_leave_an_unrolled_loop():
    @T.prim_func
    def main(out: T.Tensor((3,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in T.serial(3):
                try:
                    for key in "ab":
                        out[i] = {"a": 5}[key]
                except KeyError:
                    if i == 1:
                        break

    assert_equal(run(main, ints(3)), [5, 5, -7])


def test_a_jump_on_the_device_cannot_skip_a_clean_up():
    @contextlib.contextmanager
    def counted(count):
        yield
        count[0] += 1

    with refused("would skip the clean-up"):

        @T.prim_func
        def with_a_context(out: Row):
            with T.Kernel(1, threads=1):
                for i in range(4):
                    with counted(out):  # here
                        if out[i] > 0:
                            break

    with refused("would skip the clean-up"):

        @T.prim_func
        def with_a_finally(out: Row):
            with T.Kernel(1, threads=1):
                for i in range(4):
                    try:
                        if out[i] > 0:
                            continue  # here
                    finally:
                        out[0] += 1


def test_loop_break_leaves_the_loop_that_it_is_written_in():
    @T.prim_func
    def main(out: T.Tensor((2,), T.int32)):
        with T.Kernel(1, threads=1):
            for i in range(2):
                n = 0
                while n < 9:
                    n += 1
                    if n > i + 2:
                        T.loop_break()
                out[i] = n

    assert_equal(run(main, ints(2)), [3, 4])


def test_then_cannot_follow_else():
    with refused("T.Then must come before T.Else"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=1), T.If(out[0] > 0):
                with T.Else():
                    out[1] = 1
                with T.Then():  # here
                    out[2] = 2


def test_a_loop_that_can_never_end_is_refused():
    with refused("nothing in it can change `tx < 4`"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=32):
                tx = T.get_thread_binding()
                while tx < 4:  # here
                    out[tx] = 1


def test_an_error_in_a_macro_shows_the_calls_that_led_there():
    @T.macro
    def halve(x):
        return x / 2  # here

    with refused(r"divides integers with `/`(.|\n)*called from .*\n +out\[0\] = halve\(out\[1\]\)"):

        @T.prim_func
        def main(out: Row):
            with T.Kernel(1, threads=1):
                out[0] = halve(out[1])


def test_runaway_tracing_is_stopped():
    @T.macro
    def forever(x):
        return forever(x)  # here

    with refused("macros call each other more than"):

        @T.prim_func
        def recursive(out: Row):
            with T.Kernel(1):
                forever(1)

    def square_often(x):
        for _ in range(60):
            x = x * x
        return x

    with refused("an expression has more than"):

        @T.prim_func
        def doubling(out: Row):
            with T.Kernel(1):
                out[0] = square_often(out[1])  # here

    with refused("unrolled more than"):

        @T.prim_func
        def unrolled(out: Row):
            with T.Kernel(1):
                for _ in T.unroll(1000):
                    for i in T.unroll(1000):  # here
                        out[i] = 0
