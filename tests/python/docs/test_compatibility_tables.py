"""Each row of the tables in docs/compatibility.md has a test, which names the row by its first cell."""

import re
from pathlib import Path

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run
from tileweave.language import _spellings

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parents[1] / "docs/compatibility.md").read_text()

# The tests of the language cover these rows, and `row` adds the others.
TEST_OF_ROW = {
    "`return` under a run-time condition": "test_return_cannot_depend_on_a_run_time_condition",
    "catching an exception that has left a run-time branch or loop": "test_an_exception_cannot_leave_a_run_time_loop",
    "a constant index or slice past the end of an on-chip buffer": (
        "test_a_constant_slice_may_not_pass_the_end_of_an_on_chip_buffer"
    ),
    "a `while` loop in which nothing can change the condition": "test_a_loop_that_can_never_end_is_refused",
    "`for` over a list, `zip` or other Python iterable; `while` on Python values": (
        "test_loops_over_python_values_are_unrolled"
    ),
    "a macro, an atomic or a random draw in a conditional expression, or after `and` or `or`": (
        "test_an_effect_in_a_lazy_arm_happens_only_if_the_arm_is_chosen"
    ),
    "`T.Fragment`": "test_a_thread_mapping_decides_who_runs_an_iteration",
    "a slice that crosses zero, as in `x[-2:6]`": (
        "test_the_negative_ends_of_a_slice_count_from_the_end_unless_it_crosses_zero"
    ),
    "`a < b < c`": "test_a_chain_of_comparisons_evaluates_each_operand_once",
    "`T.print`": "test_print_shows_values_and_tiles",
    "using a buffer, string or container that depends on a run-time branch, or on the iteration of a loop that "
    "cannot be unrolled": "test_only_numbers_can_differ_by_branch",
    "a name that carries a value between iterations of `T.Parallel`": "test_a_parallel_loop_cannot_carry_a_value",
    "branching on `==` of run-time values in an undecorated function, or using a run-time value in a set "
    "or as a dict key": "test_a_plain_function_cannot_decide_on_a_run_time_value",
    "a run-time `break` or `continue` that skips a `finally`, or leaves a `with` block whose exit stores "
    "or synchronises": "test_a_jump_on_the_device_cannot_skip_a_clean_up",
    "a tile operation whose threads are known to disagree on its condition, trip count or operands": (
        "test_threads_that_are_known_to_disagree_are_refused"
    ),
    "`T.thread_return()` inside `T.Parallel`": "test_a_return_from_a_parallel_loop_is_refused",
    "a destination slice with a constant end that is too short for the tile": (
        "test_a_slice_that_is_too_short_for_its_tile_is_refused_unless_the_tensor_ends_there"
    ),
    "`x in (1, y)` for a run-time `x` or `y`": "test_searches_and_comparisons_of_containers",
    "assigning to an attribute or item": "test_items_and_attributes_accumulate",
    "a run-time key for a list, tuple or dict; `min`, `max`, `any` and `all` of run-time values": (
        "test_lookups_take_run_time_keys"
    ),
    "a name, item or attribute that changes in a run-time branch or loop": (
        "test_a_name_carries_its_value_into_the_next_iteration_and_out_of_the_loop"
    ),
    "a load in a container, or before a macro in one expression": (
        "test_containers_and_plain_functions_hold_the_values_that_were_read"
    ),
    "`a or b`, `a and b`": "test_and_and_or_give_an_operand",
    "float16 with bfloat16; a narrow float with an integer that it cannot hold": (
        "test_float16_and_bfloat16_keep_each_other_s_range_and_digits"
    ),
    "comparing a signed with an unsigned integer": (
        "test_signed_and_unsigned_integers_add_with_wrapping_but_compare_by_value"
    ),
    "`T.ceildiv` by a negative number; a negative run-time step": "test_ceildiv_is_the_ceiling",
    "a destination slice whose end is known only at run time": "test_a_store_stops_at_the_end_of_its_slice",
    "a copy whose source and destination overlap": "test_a_copy_within_a_tensor_reads_before_it_writes",
    "`tl.disable_thread_storage_sync`": "test_without_automatic_barriers_operations_keep_their_own",
    "`tilelang.utils.sparse.compress`": "test_metadata_is_row_major_and_a_dense_matrix_cannot_be_compressed",
}


def row(*cells):
    def register(test):
        TEST_OF_ROW.update(dict.fromkeys(cells, test.__name__))
        return test

    return register


def table(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^\| (.+?) \| (.+) \|$", section, re.MULTILINE)[1:]


def test_every_row_has_a_test():
    headings = ("Refused here", "Accepted here", "Different", "Hints that change nothing")
    assert {cell for heading in headings for cell, _ in table(heading)} == set(TEST_OF_ROW)
    defined = {name for path in TESTS.rglob("test_*.py") for name in re.findall(r"def (test_\w+)", path.read_text())}
    assert set(TEST_OF_ROW.values()) - defined == set()


def test_the_list_of_missing_names_is_true():
    listed = {feature: re.findall(r"`(\w+)`", names) for feature, names in table("Missing")}
    assert listed == {feature: names.split() for feature, names in _spellings.MISSING.items()}
    assert not [name for names in listed.values() for name in names if hasattr(T, name)]


def test_a_kernel_for_the_cpu_is_refused():
    with refused("is_cpu"):

        @T.prim_func
        def main():
            with T.Kernel(1, is_cpu=True):  # here
                pass


@row("`/` on unsigned integers")
def test_true_division_of_unsigned_integers_is_refused():
    with refused("/"):

        @T.prim_func
        def main(x: T.Tensor((2,), "uint32")):
            with T.Kernel(1, threads=1):
                x[0] = x[0] / x[1]  # here


@row(
    "`while True` with a `break`",
    "`x ** y`, `abs(x)`",
    "a function or macro defined in a kernel's body; starred targets",
)
def test_python_that_tilelang_lacks_runs_on_the_device():
    @T.prim_func
    def main(out: T.Tensor((8, 4), "int32")):
        with T.Kernel(1, threads=8):
            me = T.get_thread_binding()

            def twice(x):
                return 2 * x

            @T.macro
            def put(column, value):
                out[me, column] = value

            root = T.alloc_var("int32", 0)
            while True:
                if root * root >= me:
                    break
                root += 1
            first, *others = root, me in (1, 5), abs(me - 4) ** 3, twice(me)
            for column, value in enumerate([first, *others]):
                put(column, value)

    roots = [0, 1, 2, 2, 2, 3, 3, 3]
    assert_equal(run(main, ints(8, 4)), [[roots[i], i in (1, 5), abs(i - 4) ** 3, 2 * i] for i in range(8)])


@row("a loop with constant bounds, or a run-time `if`, around `T.Kernel`")
@pytest.mark.parametrize(("limit", "launches"), [(0, 0), (2, 2), (9, 3)])
def test_launches_are_repeated_and_skipped(limit, launches):
    @T.prim_func
    def main(limit: T.int32, count: T.Tensor((1,), "int32")):
        for turn in range(3):
            if turn < limit:
                with T.Kernel(1, threads=1):
                    count[0] += 1

    assert run(main, limit, ints(1, value=0)).item() == launches


@row("a reduction of a slice; a scan of any rank")
def test_a_slice_is_reduced_and_three_axes_are_scanned():
    @T.prim_func
    def main(x: T.Tensor((2, 4, 8), "float32"), sums: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=32):
            tile, total = T.alloc_shared((2, 4, 8), "float32"), T.alloc_fragment((1, 4), "float32")
            T.copy(x, tile)
            T.cumsum(tile, dim=1)
            T.reduce_sum(tile[1, :, 2:6], total, dim=-1)
            T.copy(total, sums)

    x = random(2, 4, 8)
    assert_equal(run(main, x, floats(4)), x.cumsum(1)[1, :, 2:6].sum(-1))


@row("a Python float combined with a float64", "`T.ceildiv` and `T.align_up` of Python ints")
def test_python_numbers_keep_their_digits_and_their_type():
    @T.prim_func
    def main(x: T.Tensor((1,), "float64")):
        with T.Kernel(1, threads=1):
            x[0] = x[0] * 0.1

    assert run(main, floats(1, value=1, dtype=torch.float64)).item() == 0.1
    assert [each for each in (T.ceildiv(9, 4), T.align_up(9, 4)) if isinstance(each, int)] == [3, 12]


@row("`nan_propagate=True`")
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_a_nan_propagates_in_every_float_type(dtype):
    @T.prim_func
    def main(x: T.Tensor((2, 8), dtype), peaks: T.Tensor((2,), dtype)):
        with T.Kernel(1, threads=32):
            tile, peak = T.alloc_fragment((2, 8), dtype), T.alloc_fragment((2,), dtype)
            T.copy(x, tile)
            T.reduce_max(tile, peak, nan_propagate=True)
            T.copy(peak, peaks)

    x = random(2, 8, dtype=dtype)
    x[0, 3] = torch.nan
    assert_equal(run(main, x, floats(2, dtype=dtype)), x.amax(1))


@row("`T.rng_init`")
def test_every_generator_is_philox():
    def draws(**generator):
        @T.prim_func
        def main(out: T.Tensor((8,), "int64")):
            with T.Kernel(1, threads=8):
                T.rng_init(7, **generator)
                out[T.get_thread_binding()] = T.rng_rand()

        return run(main, ints(8, dtype=torch.int64)).tolist()

    assert draws() == draws(generator="curandStateXORWOW_t") == draws(generator="curandStateMRG32k3a_t")
    assert len(set(draws())) == 8


@row("arithmetic on 8- and 16-bit integers")
def test_narrow_integers_wrap_unless_a_shift_would_leave_nothing():
    @T.prim_func
    def main(x: T.Tensor((1,), "uint8"), out: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = (x[0] + x[0]) >> T.uint8(1)
            out[1] = x[0] << T.uint8(8)

    assert_equal(run(main, ints(1, value=200, dtype=torch.uint8), ints(2)), [400 % 256 // 2, 200 * 256])


@row("`T.sync_grid()` in a branch or an inner loop of `T.Parallel`")
def test_a_grid_barrier_that_some_iterations_may_miss_is_refused():
    with refused("every iteration of T.Parallel must reach"):

        @T.prim_func
        def main():
            with T.Kernel(2):
                for i in T.Parallel(128):
                    if i < 5:
                        T.sync_grid()  # here


def write_schedule():
    steps = {"loader": [T.WSSync.producer_acquire("ring"), "load", T.WSSync.producer_commit("ring")]}
    roles = [T.WSRole("loader", warps_lo=0, warps_hi=4)]
    T.annotate_ws_schedule(T.WSSchedule(8, roles, [], [T.WSScope(T.WSScope.ROOT, steps)]))


@row("written schedules")
def test_a_written_schedule_leaves_the_code_as_it_is():
    assert product(write_schedule) == product()


def vote_under_schedule(roles, divisor=128):
    @T.prim_func
    def main(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=128):
            steps = {role.name: [T.WSOpRef("vote")] for role in roles}
            T.annotate_ws_schedule(T.WSSchedule(8, roles, [], [T.WSScope(T.WSScope.ROOT, steps)]))
            with T.ws_op("vote"):
                T.atomic_add(out[0], T.any_sync(T.get_thread_binding() % divisor == 40) * 1)

    return main


def test_a_role_as_wide_as_the_kernel_may_vote_and_read_its_place_in_the_role():
    first, second = T.WSRole("first", warps_lo=0, warps_hi=4), T.WSRole("second", warps_lo=4, warps_hi=8)
    for function in (vote_under_schedule([second]), vote_under_schedule([first], 256)):
        assert_equal(run(function, ints(1, value=0)), [32])
    for case in (([second], 256), ([first, second],), ([T.WSRole("narrow", warps_lo=0, warps_hi=2)],)):
        with pytest.raises(tileweave.CompileError, match="schedule"):
            vote_under_schedule(*case)


@row("`T.annotate_ws_schedule` in a kernel that could tell which thread runs a statement")
def test_a_written_schedule_is_refused_where_threads_are_observed():
    with pytest.raises(tileweave.CompileError, match="schedule"):

        @T.prim_func
        def main(out: T.Tensor((128,), "int32")):
            with T.Kernel(1):
                write_schedule()
                out[T.get_thread_binding()] = 1


@row("a grid with no blocks")
def test_an_empty_grid_launches_nothing():
    @T.prim_func
    def main(blocks: T.int32, out: T.Tensor((4,), "int32")):
        with T.Kernel(blocks, threads=1) as block:
            out[block] = 1

    assert_equal(run(main, 0, ints(4)), [-7] * 4)


@row("a gemm whose result cannot be divided evenly among the warps")
def test_a_gemm_takes_any_number_of_warps():
    @T.prim_func
    def main(A: T.Tensor((16, 32), "float16"), B: T.Tensor((32, 16), "float16"), C: T.Tensor((16, 16), "float32")):
        with T.Kernel(1, threads=224):
            a, b = T.alloc_shared((16, 32), "float16"), T.alloc_shared((32, 16), "float16")
            total = T.alloc_fragment((16, 16), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, total, clear_accum=True)
            T.copy(total, C)

    a, b = random(16, 32), random(32, 16, seed=1)
    assert_equal(run(main, a.half(), b.half(), floats(16, 16)), a @ b)


@row("a reduction across threads that are not a power of two in number, or not whole warps")
@pytest.mark.parametrize(("first", "count"), [(0, 48), (0, 96), (16, 64)])
def test_a_reduction_takes_any_range_of_threads(first, count):
    @T.prim_func
    def main(x: T.Tensor((1, count), "float32"), out: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=128):
            row, total = T.alloc_fragment((1, count), "float32"), T.alloc_fragment((1,), "float32")
            T.annotate_layout({row: T.Fragment(row.shape, lambda i, j: (first + j, 0))})
            T.copy(x, row)
            T.reduce_sum(row, total)
            T.copy(total, out)

    x = random(1, count)
    assert_equal(run(main, x, floats(1)), x.sum(1))


@row("`T.access_ptr`")
def test_a_pointer_for_reading_one_element_may_write_them_all():
    @T.prim_func
    def main(out: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            T.import_source("__device__ void count(int* p) { for (int i = 0; i < 64; ++i) p[i] = i; }")
            tile = T.alloc_shared((64,), "int32")
            if T.get_thread_binding() == 0:
                T.call_extern("handle", "count", T.access_ptr(tile[0], "r", 1))
            T.copy(tile, out)

    assert_equal(run(main, ints(64)), torch.arange(64))


def product(extra=lambda: None, **hints):
    """A pipelined GEMM with a reduction and an atomic. Each keyword holds the hints of the call of that name."""

    def of(call):
        return hints.get(call, {})

    @T.prim_func
    def main(A: T.Tensor((64, 256), "float16"), B: T.Tensor((256, 64), "float16"), out: T.Tensor((64,), "float32")):
        with T.Kernel(2, 2, threads=128):
            T.use_swizzle(2, **of("use_swizzle"))
            left, right = T.alloc_shared((64, 64), "float16", **of("alloc_shared")), T.alloc_shared((64, 64), "float16")
            total, sums = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=2, **of("Pipelined")):
                T.copy(A[0, k * 64], left, **of("copy"))
                T.copy(B[k * 64, 0], right)
                T.gemm(left, right, total, **of("gemm"))
            extra()
            for step in T.unroll(2, **of("unroll")):
                for i, j in T.Parallel(64, 64, **of("Parallel")):
                    total[i, j] += T.__ldg(A[i, step]) if "ldg" in hints else A[i, step]
            T.reduce_sum(total, sums, **of("reduce_sum"))
            T.atomic_add(out, sums, **of("atomic_add"))

    return tileweave.lower(main, "cuda -arch=sm_90").kernel_source


@row("`T.sync_grid`, `T.call_extern`")
@pytest.mark.parametrize("extra", [T.sync_grid, lambda: T.call_extern("handle", "__threadfence")])
def test_these_calls_cost_the_producer_warpgroup(extra):
    assert "__launch_bounds__(256" in product()
    assert "__launch_bounds__(128" in product(extra)


@row("`T.Pipelined`", "`T.copy`, `T.Parallel`", "`T.gemm`", "reductions and atomics", "others")
@pytest.mark.parametrize(
    "hints",
    [
        {"Pipelined": {"order": [1, 0, 2], "stage": [0, 0, 1], "sync": [[0, 2]], "group": [[0], [1], [2]]}},
        {"copy": {"eviction_policy": "evict_first", "prefer_instruction": "tma"}},
        {"copy": {"loop_layout": T.Fragment((64, 64), forward_thread_fn=lambda i, j: j)}},
        {"Parallel": {"prefer_async": True}},
        {"gemm": {"k_pack": 2, "mbar": object()}},
        {"reduce_sum": {"batch": 4}, "atomic_add": {"use_tma": True, "tma_wait": False}},
        {"ldg": {}, "unroll": {"explicit": True}, "use_swizzle": {"offset": 1}, "alloc_shared": {"scope": "shared"}},
    ],
    ids="-".join,
)
def test_a_hint_leaves_the_code_as_it_is(hints):
    assert product(**hints) == product()


def test_the_one_hint_that_counts_rules_out_tma():
    assert product(copy={"prefer_instruction": "sync"}) != product()
