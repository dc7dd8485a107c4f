"""Parallel loops, matrix products, reductions, scans, reducers and atomics."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def test_directly_nested_parallel_loops_fuse():
    @T.prim_func
    def main(scale: T.Tensor((5,), T.float32), y: T.Tensor((5, 7), T.float32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(5):
                factor = scale[i]
                for j in T.Parallel(7):
                    y[i, j] += factor * j

    scale = random(5)
    assert_equal(run(main, scale, floats(5, 7)), scale[:, None] * torch.arange(7) - 7)


def test_other_nesting_in_a_parallel_loop_is_refused():
    with refused("may nest only directly"):

        @T.prim_func
        def nested(y: T.Tensor((4, 4), T.float32)):
            with T.Kernel(1):
                for i in T.Parallel(4):
                    y[i, 0] = 0
                    for j in T.Parallel(4):  # here
                        y[i, j] = 1

    with refused("`fill` needs all threads together"):

        @T.prim_func
        def collective(y: T.Tensor((4, 4), T.float32)):
            with T.Kernel(1):
                for i in T.Parallel(4):
                    T.clear(y[i, :])  # here

    with refused("each thread has its own `own`"):

        @T.prim_func
        def private():
            with T.Kernel(1):
                own = T.alloc_local((4,), T.float32)
                for i in T.Parallel(4):
                    own[i] = 0  # here


def test_gemm_takes_a_slot_of_a_ring_and_a_run_time_clear():
    @T.prim_func
    def main(a: T.Tensor((3, 32, 16), T.float16), b: T.Tensor((32, 48), T.float16), c: T.Tensor((32, 32), T.float32)):
        with T.Kernel(1, threads=64):
            ring, wide = T.alloc_shared((3, 32, 16), T.float16), T.alloc_shared((32, 48), T.float16)
            total = T.alloc_fragment((32, 32), T.float32)
            T.copy(a, ring)
            T.copy(b, wide)
            for k in T.serial(3):
                T.gemm(ring[k, :, :], wide[:, k * 16 : k * 16 + 16], total, transpose_B=True, clear_accum=k == 0)
            T.copy(total, c)

    a, b = random(3, 32, 16, dtype=torch.float16), random(32, 48, dtype=torch.float16)
    assert_equal(run(main, a, b, floats(32, 32)), torch.cat(list(a), 1).float() @ b.float().T)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_sparse_gemm_multiplies_the_matrix_that_its_metadata_describes(dtype):
    group = 2 if dtype is torch.float32 else 4
    values, b = random(16, 16, dtype=dtype), random(32, 16, dtype=dtype, seed=1)
    places = torch.rand(16, 32 // group, group, generator=torch.Generator().manual_seed(0)).argsort()
    places = places[..., : group // 2].sort().values
    dense = torch.zeros(16, 32 // group, group).scatter(2, places, values.float().view(places.shape)).view(16, 32)
    nibbles = places[..., 0] + 4 * places[..., 1] if group == 4 else 4 + 10 * places[..., 0]
    metadata = (nibbles.view(16, -1, 4) << torch.arange(0, 16, 4)).sum(2).to(torch.int16)

    @T.prim_func
    def main(
        A: T.Tensor((16, 16), dtype),
        E: T.Tensor(metadata.shape, T.int16),
        B: T.Tensor((32, 16), dtype),
        C: T.Tensor((16, 16), T.float32),
    ):
        with T.Kernel(1, threads=32):
            tiles = [T.alloc_shared(tensor.shape, tensor.dtype) for tensor in (A, E, B)]
            total = T.alloc_fragment((16, 16), T.float32)
            for tensor, tile in zip((A, E, B), tiles, strict=True):
                T.copy(tensor, tile)
            T.gemm_sp(*tiles, total, clear_accum=True)
            T.copy(total, C)

    assert_equal(run(main, values, metadata, b, floats(16, 16)), dense @ b.float())


@pytest.mark.parametrize(
    ("a", "b", "c", "complaint"),
    [
        ((64, 32), (64, 32), (64, 64), r"disagree on K: `A` has 32, `B` has 64(.|\n)*pass transpose_B=True"),
        ((64, 32), (32, 16), (64, 64), "is 64 x 16, but `C` is 64 x 64"),
        ((2, 64, 32), (32, 64), (64, 64), "operand A of T.gemm must be a matrix"),
    ],
)
def test_a_gemm_whose_shapes_disagree_is_refused(a, b, c, complaint):
    with refused(complaint):

        @T.prim_func
        def main():
            with T.Kernel(1):
                A, B, C = T.alloc_shared(a, T.float16), T.alloc_shared(b, T.float16), T.alloc_fragment(c, T.float32)
                T.gemm(A, B, C)  # here


def fold_bits(combine):
    def fold(x, dim):
        total, *rest = x.unbind(dim)
        for part in rest:
            total = combine(total, part)
        return total

    return fold


REDUCTIONS = {
    "sum": torch.sum,
    "max": torch.amax,
    "min": torch.amin,
    "absmax": lambda x, dim: x.abs().amax(dim),
    "abssum": lambda x, dim: x.abs().sum(dim),
    "bitand": fold_bits(torch.bitwise_and),
    "bitor": fold_bits(torch.bitwise_or),
    "bitxor": fold_bits(torch.bitwise_xor),
}


@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared, T.alloc_local])
@pytest.mark.parametrize("dim", [0, -1])
def test_every_reduction_in_every_scope(allocate, dim):
    kept = 6 if dim else 10

    @T.prim_func
    def main(x: T.Tensor((6, 10), T.int8), y: T.Tensor((len(REDUCTIONS), kept), T.int32)):
        with T.Kernel(1, threads=1 if allocate is T.alloc_local else 64):
            tile, out = allocate((6, 10), T.int8), allocate((kept,), T.int32)
            T.copy(x, tile)
            for row, name in enumerate(REDUCTIONS):
                getattr(T, f"reduce_{name}")(tile, out, dim)
                T.copy(out, y[row, :])

    x = random(6, 10, dtype=torch.int8) * 15
    expected = torch.stack([fold(x.int(), dim).int() for fold in REDUCTIONS.values()])
    assert_equal(run(main, x, ints(*expected.shape)), expected)


def test_slices_can_be_reduced_and_the_old_value_counts_once():
    @T.prim_func
    def main(x: T.Tensor((8, 32), T.float32), y: T.Tensor((2, 8), T.float32)):
        with T.Kernel(1, threads=64):
            tile, out = T.alloc_shared((8, 32), T.float32), T.alloc_shared((2, 8), T.float32)
            T.copy(x, tile)
            T.fill(out, 5)
            T.reduce_sum(tile[:, 4:20], out[1, :], clear=False)
            T.copy(out, y)

    x = random(8, 32)
    assert_equal(run(main, x, floats(2, 8)), torch.stack([floats(8, value=5), x[:, 4:20].sum(1) + 5]))


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (
            lambda: T.reduce_sum(T.alloc_fragment((8, 4), "float32x2"), T.alloc_fragment((8,), "float32")),
            "a reduction cannot convert the float32x2",
        ),
        (
            lambda: T.reduce_sum(T.alloc_local((8, 4), "float32x2"), T.alloc_local((8,), "float32")),
            "a reduction cannot convert the float32x2",
        ),
        (
            lambda: T.dp4a(*[T.alloc_local((4,), dtype)[0] for dtype in ("int4x2", "int4x2", "int32")]),
            "multiplies 8-bit integers",
        ),
        (
            lambda: T.gemm_sp(
                T.alloc_shared((16, 32), "float16"),
                T.alloc_shared((16, 2), "int8x4"),
                T.alloc_shared((64, 16), "float16"),
                T.alloc_fragment((16, 16), "float32"),
            ),
            "has 16 rows of 2 int8x4",
        ),
    ],
)
def test_vectors_are_refused_where_scalars_are_needed(write, complaint):
    with refused(complaint):

        @T.prim_func
        def main():
            with T.Kernel(1):
                write()  # here


def test_a_reduction_into_the_wrong_shape_is_refused():
    with refused(r"reducing axis 1 of `tile`, of shape \(8, 32\), gives \(8\), but `out` has shape \(32\)"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                tile, out = T.alloc_fragment((8, 32), T.float32), T.alloc_fragment((32,), T.float32)
                T.reduce_sum(tile, out)  # here


@pytest.mark.parametrize(("shape", "dim"), [((1000,), 0), ((1,), 0), ((3, 77), 1), ((40, 5), 0), ((70, 20), -1)])
@pytest.mark.parametrize("allocate", [T.alloc_fragment, T.alloc_shared])
def test_scans(shape, dim, allocate):
    @T.prim_func
    def main(x: T.Tensor(shape, T.float32), sums: T.Tensor(shape, T.float32), peaks: T.Tensor(shape, T.float32)):
        with T.Kernel(1, threads=64):
            tile, other = allocate(shape, T.float32), allocate(shape, T.float32)
            T.copy(x, tile)
            T.cumsum(tile, other, dim=dim, reverse=True)
            T.copy(other, sums)
            T.cummax(other, dim=dim)
            T.copy(other, peaks)

    x, sums = random(*shape), floats(*shape)
    peaks = run(main, x, sums, floats(*shape))
    assert_equal(sums, x.flip(dim).cumsum(dim).flip(dim))
    assert_equal(peaks, sums.cummax(dim).values)


def test_a_scan_of_a_slice_leaves_the_rest_alone():
    @T.prim_func
    def main(x: T.Tensor((4, 64), T.int32)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((4, 64), T.int32)
            T.copy(x, tile)
            T.cumsum(tile[2, 8:48], dim=1)
            T.copy(tile, x)

    x = random(4, 64, dtype=torch.int32)
    expected = x.clone()
    expected[2, 8:48] = x[2, 8:48].cumsum(0)
    assert_equal(run(main, x), expected)


@pytest.mark.parametrize("width", [24, 512])
def test_a_reducer_collects_from_many_loops_and_can_be_reopened(width):
    @T.prim_func
    def main(x: T.Tensor((2, 8, 3 * width), T.float32), y: T.Tensor((2, 8), T.float32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((8, width), T.float32)
            total = T.alloc_reducer((8,), T.float32, replication="all")
            for batch in T.serial(2):
                T.clear(total)
                for k in T.serial(3):
                    T.copy(x[batch, 0, k * width], tile)
                    for i, j in T.Parallel(8, width):
                        if tile[i, j] > 0:
                            total[i] += tile[i, j]
                for i in T.Parallel(8):
                    total[i] = total[i] - i
                T.finalize_reducer(total)
                T.copy(total, y[batch, :])

    x = random(2, 8, 3 * width)
    assert_equal(run(main, x, floats(2, 8)), x.clamp(min=0).sum(2) - torch.arange(8))


def test_a_reducer_takes_any_index_and_counts_its_seed_once():
    @T.prim_func
    def main(x: T.Tensor((100,), T.int32), y: T.Tensor((5,), T.int32)):
        with T.Kernel(1, threads=64):
            counts, result = T.alloc_reducer((4,), T.int32), T.alloc_fragment((4,), T.int32)
            peak = T.alloc_reducer((1,), T.int32, op="max")
            T.reducer_init(counts, 1000)
            T.fill(peak, -100)
            for i in T.Parallel(100):
                T.reducer_update(counts[x[i] % 4], 1)
                peak[0] = T.max(x[i], peak[0])
            T.finalize_reducer(counts, result)
            T.finalize_reducer(peak)
            T.copy(result, y[0:4])
            y[4] = peak[0]

    x = random(100, dtype=torch.int32)
    assert_equal(run(main, x, ints(5)), [*((x % 4).bincount() + 1000), x.max()])


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda r, y, i: y.__setitem__(i, r[i]), "holds only partial values"),
        (lambda r, y, i: r.__setitem__(i, T.max(r[i], y[i])), "can be updated only by that operator"),
        (lambda r, y, i: T.reducer_update(y[i], 1), "`y` is not a reducer"),
    ],
)
def test_a_misused_reducer_is_refused(misuse, complaint):
    with refused(complaint):

        @T.prim_func
        def main(y: T.Tensor((8,), T.float32)):
            with T.Kernel(1):
                r = T.alloc_reducer((8,), T.float32)
                T.clear(r)
                for i in T.Parallel(8):
                    misuse(r, y, i)  # here


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.int32])
def test_tile_atomics_take_effect_once_for_each_element(dtype):
    @T.prim_func
    def main(x: T.Tensor((3, 4, 8), dtype), y: T.Tensor((4, 3, 8), dtype)):
        with T.Kernel(3, threads=128) as bx:
            tile = T.alloc_fragment((4, 8), dtype)
            T.copy(x[bx, :, :], tile)
            T.atomic_add(y[0, 0, 0], tile)
            T.atomic_max(y[1, 0:4, :], tile)
            T.atomic_min(y[2, 0, 0], tile)
            T.atomic_add(y[3, :, 2:], 2)

    x = random(3, 4, 8, dtype=dtype)
    part = x[:, :3]
    counted = torch.tensor([0, 0, 6, 6, 6, 6, 6, 6]).expand(3, 8)
    expected = torch.stack([part.sum(0), part.amax(0).clamp(min=0), part.amin(0).clamp(max=0), counted])
    assert_equal(run(main, x, torch.zeros(4, 3, 8, dtype=dtype)), expected)


def test_a_slice_of_one_element_is_added_to_a_whole_tile():
    @T.prim_func
    def main(x: T.Tensor((4,), T.float32), y: T.Tensor((8,), T.float32)):
        with T.Kernel(1, threads=128):
            T.atomic_add(y[2:7], x[1:2])

    assert_equal(run(main, torch.tensor([9.0, 3, 8, 7]), torch.ones(8)), [1, 1, 4, 4, 4, 4, 4, 1])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float32, torch.bfloat16])
def test_one_thread_wins_a_compare_and_swap_and_exchanges_lose_no_value(dtype):
    @T.prim_func
    def main(Cells: T.Tensor((2,), dtype), Seen: T.Tensor((2, 128), dtype)):
        with T.Kernel(2, threads=64) as block:
            for i in T.Parallel(64):
                me = block * 64 + i
                Seen[0, me] = T.atomic_cas(Cells[0], -7, me)
                Seen[1, me] = T.atomic_exch(Cells[1], me)

    cells, seen = torch.full((2,), -7, dtype=dtype), torch.empty(2, 128, dtype=dtype)
    run(main, cells, seen)
    assert_equal(seen[0], torch.where(torch.arange(128) == cells[0], -7, cells[0]))
    assert_equal(torch.cat([seen[1], cells[1:]]).sort().values, [-7, *range(128)])


def test_a_lock_orders_plain_accesses():
    @T.prim_func
    def main(Lock: T.Tensor((1,), "int32"), Total: T.Tensor((1,), "int32")):
        with T.Kernel(3, threads=64):
            if T.get_thread_binding() % 32 == 0:
                while T.atomic_cas(Lock[0], 0, 1, memory_order="acquire") != 0:
                    pass
                Total[0] += 1
                T.atomic_exch(Lock[0], 0, memory_order="release")

    assert_equal(run(main, ints(1, value=0), ints(1, value=0)), [6])


def test_element_atomics():
    @T.prim_func
    def main(state: T.Tensor((3,), T.int32), sums: T.Tensor((8,), T.float32), tickets: T.Tensor((64,), T.int32)):
        with T.Kernel(2, threads=32) as bx:
            tx = T.get_thread_binding()
            values = T.alloc_local((4,), T.float32)
            for i in T.unroll(4):
                values[i] = i
            ticket = T.atomic_add(state[0], 1, return_prev=True)
            tickets[ticket] = ticket + ticket
            T.atomic_or(state[1], 1 << (tx % 5))
            T.atomic_addx4(sums[0], values[0])
            T.atomic_addx2(sums[6], values[2])
            if bx == 0 and tx == 0:
                T.atomic_store(state[2], T.atomic_load(state[2], "acquire") + 9, "release")

    state, sums = ints(3, value=0), floats(8, value=0)
    assert_equal(run(main, state, sums, ints(64)), torch.arange(64) * 2)
    assert_equal(state, [64, 31, 9])
    assert_equal(sums, torch.tensor([0, 1, 2, 3, 0, 0, 2, 3]) * 64)


def test_any_of_and_all_of():
    @T.prim_func
    def main(x: T.Tensor((4, 3), T.bool), y: T.Tensor((4,), T.int32)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                y[i] = T.any_of(x[i, :]) + 2 * T.all_of(x[i, 1:]) + 4 * T.all_of(x)

    x = torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 1], [1, 1, 0]], dtype=torch.bool)
    assert_equal(run(main, x, ints(4)), [0, 1, 3, 1])


def test_any_of_looks_at_every_lane_of_a_vector():
    @T.prim_func
    def main(x: T.Tensor((2, 4), T.float16), y: T.Tensor((2,), T.int32)):
        with T.Kernel(2, threads=1) as bx:
            y[bx] = T.any_of(T.view(x, dtype=T.float16x2)[bx, :])

    assert_equal(run(main, torch.tensor([[0, 0, 0, 0], [0, 0, 0, 3]]).half(), ints(2)), [0, 1])


def test_scans_and_reducers_keep_to_their_warp_group():
    @T.prim_func
    def main(x: T.Tensor((2, 8, 96), T.float32), peaks: T.Tensor((2, 8), T.float32)):
        with T.Kernel(1, threads=256):
            for group in (0, 1):
                with T.ws(group):
                    tile, peak = T.alloc_fragment((8, 96), T.float32), T.alloc_reducer((8,), T.float32, op="max")
                    T.copy(x[group, :, :], tile)
                    T.cumsum(tile, dim=1)
                    T.reducer_init(peak)
                    for i, j in T.Parallel(8, 96):
                        T.reducer_update(peak[i], tile[i, j])
                    T.finalize_reducer(peak)
                    T.copy(peak, peaks[group, :])

    x = random(2, 8, 96)
    assert_equal(run(main, x, floats(2, 8)), x.cumsum(2).amax(2))


def test_an_iteration_of_a_parallel_loop_has_its_own_variables_and_loops():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n, 5), T.float32), y: T.Tensor((n,), T.float32)):
        with T.Kernel(1, threads=96):
            total = T.alloc_var(T.float32)
            for i in T.Parallel(n):
                if i % 3 == 0:
                    continue
                total = 0
                for j in range(5):
                    if x[i, j] < 0:
                        break
                    total += x[i, j]
                y[i] = total

    x = random(200, 5)
    expected = (x * (x >= 0).cumprod(1)).sum(1)
    expected[::3] = -7
    assert_equal(run(main, x, floats(200)), expected)


@pytest.mark.parametrize(
    ("op", "dtype", "fold"),
    [
        ("bitand", "int64", torch.bitwise_and),
        ("bitand", "uint8", torch.bitwise_and),
        ("bitxor", "int32", torch.bitwise_xor),
        ("bitxor", "bool", torch.bitwise_xor),
        ("sum", "int8", torch.add),
        ("max", "uint8", torch.maximum),
        ("min", "int16", torch.minimum),
    ],
)
def test_a_reducer_of_any_operator_and_type_takes_any_index(op, dtype, fold):
    @T.prim_func
    def main(x: T.Tensor((150,), dtype), out: T.Tensor((50,), dtype)):
        with T.Kernel(1, threads=64):
            groups = T.alloc_reducer((50,), dtype, op=op)
            T.reducer_init(groups)
            for i in T.Parallel(150):
                T.reducer_update(groups[i % 50], x[i])
            T.finalize_reducer(groups)
            T.copy(groups, out)

    x = (random(3, 50, dtype=torch.int32) // 4 * 59).to(getattr(torch, dtype))
    assert_equal(run(main, x.flatten(), x[0].clone()), fold(fold(x[0], x[1]), x[2]))


@pytest.mark.parametrize(("op", "fold", "expected"), [("max", T.max, torch.any), ("min", T.min, torch.all)])
def test_a_reducer_of_bools_is_updated_by_its_operator(op, fold, expected):
    @T.prim_func
    def main(x: T.Tensor((3, 50), T.bool), out: T.Tensor((50,), T.bool)):
        with T.Kernel(1, threads=64):
            found = T.alloc_reducer((50,), T.bool, op=op)
            T.reducer_init(found)
            for i, j in T.Parallel(3, 50):
                found[j] = fold(found[j], x[i, j])
            T.finalize_reducer(found)
            T.copy(found, out)

    x = random(3, 50) > 0
    assert_equal(run(main, x, x[0].clone()), expected(x, 0))
