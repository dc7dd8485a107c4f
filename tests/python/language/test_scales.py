"""T.Scale within one GPU. Each kernel's result is compared with torch's, and with the evaluator's."""

import contextlib
import linecache

import pytest
import torch
from torch.testing import assert_close

import tileweave
import tileweave.language as T
from evaluator import evaluate
from tileweave import CompileError, SimulationError

WIDTHS = {"warpgroup": 128, "warp": 32, "thread": 1}


def numbers(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.fixture
def check(target, device):
    def check(program, *inputs, expected, **tolerance):
        meant, got = torch.zeros_like(expected), torch.zeros_like(expected, device=device)
        evaluate(program, *inputs, meant)
        assert_close(meant, expected, **tolerance)
        kernel = tileweave.compile(program, target=target)
        kernel(*(each.to(device) for each in inputs), got)
        assert_close(got.cpu(), expected, **tolerance)
        return kernel

    return check


def launch(level, count):
    """A kernel with one group of `count` units."""
    return (
        T.Kernel(block=count, cta_cluster=count, threads=64)
        if level == "block"
        else T.Kernel(1, threads=count * WIDTHS[level])
    )


def around(level):
    return T.Scale("cta_cluster") if level == "block" else contextlib.nullcontext()


GROUPS = [("block", 4), ("block", 3), ("warpgroup", 2), ("warp", 4), ("warp", 1), ("thread", 8), ("thread", 64)]


@pytest.mark.parametrize(("level", "count"), GROUPS)
@pytest.mark.parametrize(
    ("op", "memory", "dtype"), [("sum", "l0", "float16"), ("max", "L1", "int32"), ("min", "l0", "float32")]
)
def test_every_unit_gets_the_reduction(check, level, count, op, memory, dtype):
    rows, columns = (2, 3) if level == "thread" else (12, 40)

    @T.prim_func
    def kernel(X: T.Tensor((count * rows, columns), dtype), Y: T.Tensor((count * rows, columns), dtype)):
        with launch(level, count), around(level), T.Scale(level):
            own = T.alloc((rows, columns), dtype, memory)
            T.copy(T.view(X, layout=T.FullRow), own)
            T.allreduce(own, op=op)
            T.copy(own, T.view(Y, layout=lambda i, j: i // rows))

    x = numbers(count * rows, columns, dtype=getattr(torch, dtype))
    reduce = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[op]
    check(kernel, x, expected=reduce(x.view(count, rows, columns), 0).to(x.dtype).repeat(count, 1))


@pytest.mark.parametrize(("level", "count"), GROUPS[1:6])
def test_floats_are_added_in_order_and_rounded_once_in_each_iteration(check, level, count):
    @T.prim_func
    def kernel(X: T.Tensor((3, count * 8), "bfloat16"), Y: T.Tensor((3, count * 8), "bfloat16")):
        with launch(level, count), around(level), T.Scale(level):
            x, y = T.view(X, layout=T.FullCol), T.view(Y, layout=T.FullCol)
            own = T.alloc((8,), "bfloat16", "l0")
            for row in T.serial(3):
                T.copy(x[row, :], own)
                T.allreduce(own)
                T.copy(own, y[row, :])

    x = torch.randn(3, count * 8, generator=torch.Generator().manual_seed(0)).bfloat16()
    total = sum(part.float() for part in x.chunk(count, 1))
    check(kernel, x, expected=total.bfloat16().repeat(1, count), rtol=0, atol=0)


@T.macro
def first_of_largest(a, b):
    return T.if_then_else(b[1] > a[1], b[0], a[0]), T.max(a[1], b[1])


@pytest.mark.parametrize(("level", "count"), GROUPS)
def test_a_function_merges_operands_of_two_shapes(check, level, count):
    rows, columns = (2, 2) if level == "thread" else (12, 48)

    @T.prim_func
    def kernel(X: T.Tensor((count, rows, columns), "float32"), Y: T.Tensor((count, rows, columns), "float32")):
        with launch(level, count), around(level), T.Scale(level) as (unit, _):
            values, keys = T.alloc((rows, columns), "float32", "l0"), T.alloc((rows,), "float32", "l0")
            T.copy(X[unit, :, :], values)
            T.reduce_sum(values, keys, dim=1)
            T.allreduce(values, keys, fn=first_of_largest)
            for i, j in T.Parallel(rows, columns):
                Y[unit, i, j] = values[i, j] + 100 * keys[i]

    x = numbers(count, rows, columns)
    keys, winners = x.sum(2).max(0)
    check(kernel, x, expected=(x[winners, torch.arange(rows)] + 100 * keys[:, None]).repeat(count, 1, 1))


@pytest.mark.parametrize(("level", "count"), GROUPS[1:6])
@pytest.mark.parametrize("dim", [0, -1])
def test_parts_are_gathered_in_order(check, level, count, dim):
    joined = (2 * count, 5) if dim == 0 else (2, 5 * count)

    @T.prim_func
    def kernel(X: T.Tensor(joined, "float32"), Y: T.Tensor((count, *joined), "float32")):
        with launch(level, count), around(level), T.Scale(level) as unit, units:  # noqa: F821
            whole = T.alloc(joined, "float32", "l1")
            T.allgather(T.view(X, layout=T.FullCol if dim else T.FullRow), whole, dim=dim)
            T.copy(whole, Y[units - 1 - unit, :, :])  # noqa: F821

    check(kernel, numbers(*joined), expected=numbers(*joined).repeat(count, 1, 1))


def narrow_product(M, K, level="warpgroup", threads=256):
    @T.prim_func
    def narrow(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, 64), "float16"), C: T.Tensor((M, 64), "float32")):
        with T.Kernel(block=(M // 64,), threads=threads) as bx, T.Scale(level) as (g, groups):
            left, right = T.view(A, layout=T.FullCol), T.view(B, layout=T.FullRow)
            a, b = T.alloc((64, 64), "float16", "l1"), T.alloc((64, 64), "float16", "l1")
            acc = T.alloc((64, 64), "float32", "l0")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K // groups, 64), num_stages=2):
                T.copy(left[bx * 64, k * 64], a)
                T.copy(right[k * 64, 0], b)
                T.gemm(a, b, acc)
            T.allreduce(acc)
            if g == 0:
                T.copy(acc, C[bx * 64, 0])

    return narrow


@pytest.mark.parametrize(("level", "threads"), [("warpgroup", 256), ("warpgroup", 128), ("warp", 128)])
def test_each_units_pipeline_has_a_producer_and_stops_at_the_edge_of_its_part(check, level, threads):
    a, b = numbers(128, 800, dtype=torch.float16), numbers(800, 64, dtype=torch.float16)
    kernel = check(narrow_product(128, 800, level, threads), a, b, expected=a.float() @ b.float())
    source = kernel.get_kernel_source()
    assert "cp.async.bulk.tensor" in source and "cp.async.cg" not in source


def test_a_thread_multiplies_and_reduces_by_itself(check):
    @T.prim_func
    def kernel(X: T.Tensor((40 * 3, 4), "float32"), Y: T.Tensor((40 * 3,), "float32")):
        with T.Kernel(1, threads=40), T.Scale("thread"):
            x, square = T.alloc((3, 4), "float32", "l1"), T.alloc((3, 3), "float32", "l0")
            sums = T.alloc((3,), "float32", "l0")
            T.copy(T.view(X, layout=T.FullRow), x)
            T.gemm(x, x, square, transpose_B=True, clear_accum=True)
            T.reduce_sum(square, sums, dim=1)
            T.copy(sums, T.view(Y, layout=T.FullRow))

    x = numbers(40, 3, 4)
    check(kernel, x.view(120, 4), expected=(x @ x.mT).sum(2).flatten())


@pytest.mark.parametrize("level", ["warp", "thread"])
def test_a_unit_has_its_own_atomics_reducers_and_scans(check, level):
    count = 64 // WIDTHS[level]

    @T.prim_func
    def kernel(X: T.Tensor((count * 2, 8), "float32"), Y: T.Tensor((count * 2, 8), "float32")):
        with T.Kernel(1, threads=64), T.Scale(level):
            x, y = T.view(X, layout=T.FullRow), T.view(Y, layout=T.FullRow)
            sums, tile = T.alloc((2,), "float32", "l1"), T.alloc((2, 8), "float32", "l0")
            peaks = T.alloc_reducer((2,), "float32", op="max")
            T.clear(sums)
            T.reducer_init(peaks)
            for i, j in T.Parallel(2, 8):
                T.atomic_add(sums[i], x[i, j])
                T.reducer_update(peaks[i], x[i, j])
            T.finalize_reducer(peaks)
            T.cumsum(x, tile, dim=1)
            for i, j in T.Parallel(2, 8):
                y[i, j] = tile[i, j] + 10 * sums[i] + 1000 * peaks[i]

    x = numbers(count * 2, 8)
    check(kernel, x, expected=x.cumsum(1) + 10 * x.sum(1, True) + 1000 * x.amax(1, True))


def test_scales_nest_and_follow_the_active_threads(check):
    @T.prim_func
    def kernel(X: T.Tensor((2 * 8, 16), "float32"), Y: T.Tensor((2 * 8, 16), "float32")):
        with T.Kernel(2, threads=384), T.Scale("block") as (_, blocks):
            x, y = T.view(X, layout=T.FullRow), T.view(Y, layout=T.FullRow)
            if T.get_thread_binding() >= 128:
                with T.Scale("warpgroup") as (_, groups):
                    half, out = T.view(x, layout=T.FullRow), T.view(y, layout=T.FullRow)
                    with T.Scale("warp") as (warp, warps):
                        assert (blocks, groups, warps) == (2, 2, 4)
                        row = T.alloc((1, 16), "float32", "l0")
                        T.copy(T.view(half, layout=T.FullRow), row)
                        T.allreduce(row)
                        for j in T.Parallel(16):
                            out[warp, j] = row[0, j] + warp

    x = numbers(16, 16)
    check(kernel, x, expected=(x.view(4, 4, 16).sum(1, True) + torch.arange(4)[:, None]).view(16, 16))


@pytest.mark.parametrize("level", ["warp", "thread"])
@pytest.mark.parametrize("memory", ["l0", "l1"])
def test_small_units_cut_and_replicate_the_blocks_tiles(check, level, memory):
    count = 64 // WIDTHS[level]

    @T.prim_func
    def kernel(X: T.Tensor((64, 2), "float32"), Y: T.Tensor((65, 2), "float32")):
        with T.Kernel(1, threads=64):
            tile, total = T.alloc((64, 2), "float32", memory), T.alloc((2,), "float32", memory)
            T.copy(X, tile)
            T.fill(total, 1)
            with T.Scale(level) as (unit, _):
                part, own = T.view(tile, layout=T.FullRow), T.view(total, layout=T.Replica)
                T.reduce_sum(part, own, dim=0, clear=False)
            with T.Scale(level) as (unit, _):
                for i, j in T.Parallel(*part.shape):
                    part[i, j] += unit
                T.allreduce(own)
            T.copy(tile, Y[0, 0])
            T.copy(total, Y[64, :])

    x = numbers(64, 2)
    check(kernel, x, expected=torch.cat([x + (torch.arange(64) // (64 // count))[:, None], x.sum(0, True) + count]))


@pytest.mark.parametrize(("level", "count"), [("block", 4), ("warp", 3), ("thread", 32)])
def test_a_barrier_shows_each_unit_the_others_stores(check, level, count):
    @T.prim_func
    def kernel(Y: T.Tensor((2, count), "int32")):
        with launch(level, count), around(level), T.Scale(level) as (unit, _):
            T.fill(Y[0, unit : unit + 1], unit + 1)
            T.barrier()
            for i in T.Parallel(1):
                Y[1, unit + i] = Y[0, (unit + 1) % count]

    own = torch.arange(1, count + 1, dtype=torch.int32)
    check(kernel, expected=torch.stack([own, own.roll(-1)]))


def test_a_part_of_dynamic_size_has_its_own_edges_and_is_checked_at_launch(check, device):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(X: T.Tensor((n,), "float32"), Y: T.Tensor((3, 8), "float32")):
        with T.Kernel(3), T.Scale("block") as (block, _):
            T.annotate_safe_value({X: -9})
            tile = T.alloc((8,), "float32", "l0")
            T.copy(T.view(X, layout=T.FullRow)[0], tile)
            T.copy(tile, Y[block, :])

    x = numbers(15)
    compiled = check(kernel, x, expected=torch.cat([x.view(3, 5), torch.full((3, 3), -9.0)], 1))
    with pytest.raises(RuntimeError, match="3 units cannot share equally"):
        compiled(numbers(16).to(device), torch.zeros(3, 8, device=device))


def outwards(X):
    with T.Scale("warp"), T.Scale("warpgroup"):  # here
        pass


def uneven(X):
    with T.Scale("warp"):
        T.view(X, layout=T.FullCol)  # here


def outside_its_unit(X):
    with T.Scale("warp"):
        own = T.alloc((4,), "float32", "l1")
    T.clear(own)  # here


def in_other_units(X):
    with T.Scale("warp"):
        own = T.view(X, layout=T.FullRow)
    with T.Scale("warpgroup"):
        T.clear(own)  # here


def by_some_units(X):
    with T.Scale("warp") as (warp, _):
        for _ in T.serial(warp * 2):
            T.barrier()  # here


def by_some_threads_of_a_cluster(X):
    with T.Scale("cta_cluster"), T.Scale("block"), T.ws(0):
        T.barrier()  # here


def among_the_grid(X):
    with T.Scale("block"):
        T.barrier()  # here


def tile_of_a_cluster(X):
    with T.Scale("cta_cluster"):
        T.clear(X)  # here


def common_operand(X):
    common = T.alloc((4,), "float32", "l1")
    with T.Scale("warp"):
        T.allreduce(common)  # here


def written_replica(X):
    with T.Scale("warp"):
        T.clear(T.view(X, layout=T.Replica))  # here


def block_cuts_its_tile(X):
    with T.Scale("block"):
        T.view(T.alloc((4,), "float32", "l1"), layout=T.FullRow)  # here


def cyclic_layout(X):
    with T.Scale("warp"):
        T.view(X, layout=lambda i, j: i % 8)  # here


def partial_warps(X):
    if T.get_thread_binding() < 48:
        with T.Scale("warp"):  # here
            pass


def small_from_large(X):
    with T.Scale("warp"):
        tile, row = T.alloc((4, 4), "float32", "l0"), T.alloc((4,), "float32", "l0")
        T.allreduce(tile, row, fn=lambda a, b: (a[0], a[1] + b[0]))  # here


def without_ranks(X):
    with T.Scale("device"):  # here
        pass


def scratch_of_a_block(X):
    T.alloc((4,), "float32", "l2")  # here


MISTAKES = {
    outwards: "nest only inwards",
    uneven: "6 elements, which 8 units cannot share equally",
    outside_its_unit: "`own` belongs to a warp",
    in_other_units: "`own` belongs to a warp",
    by_some_units: "every warp must reach T.barrier",
    by_some_threads_of_a_cluster: "all threads of each block",
    among_the_grid: "may not run at the same time",
    tile_of_a_cluster: "cannot run at the scale of a cluster",
    common_operand: "each warp has for itself",
    written_replica: "read-only",
    block_cuts_its_tile: "each block has its own",
    cyclic_layout: "one index divided by a size",
    partial_warps: "not whole warps",
    small_from_large: "the result for `row` depends on `tile`",
    without_ranks: "needs the number of ranks",
    scratch_of_a_block: 'T.Scale\\("device"\\)',
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_refused_at_its_line(mistake):
    body = T.macro(mistake)
    with pytest.raises(CompileError, match=MISTAKES[mistake]) as refusal:

        @T.prim_func
        def kernel(X: T.Tensor((16, 6), "float32")):
            with T.Kernel(2, cta_cluster=2, threads=256):
                body(X)

    assert linecache.getline(refusal.value.file, refusal.value.line).endswith("# here\n")


@pytest.mark.sim
@pytest.mark.parametrize(("level", "count"), [("block", 2), ("warpgroup", 2), ("thread", 32)])
@pytest.mark.parametrize("other", ["nothing", "another collective"])
def test_the_simulator_explains_a_collective_that_data_keeps_a_unit_from(target, level, count, other):
    @T.prim_func
    def kernel(Wanted: T.Tensor((count,), "int32"), Y: T.Tensor((count, 4), "float32")):
        with launch(level, count), around(level), T.Scale(level):
            own = T.alloc((1, 4), "float32", "l0")
            T.fill(own, 1)
            if T.view(Wanted, layout=T.FullRow)[0] > 0:
                T.allreduce(own)
            elif other != "nothing":
                T.allreduce(own, op="max")
            T.copy(own, T.view(Y, layout=T.FullRow))

    compiled = tileweave.compile(kernel, out_idx=-1, target=target)
    assert compiled(torch.ones(count, dtype=torch.int32)).eq(count).all()
    with pytest.raises(SimulationError) as report:
        compiled(torch.arange(count, dtype=torch.int32))
    assert "T.allreduce(own" in str(report.value) or "[0] > 0" in str(report.value)
