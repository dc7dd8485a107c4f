"""Subscripts, copies, views, pointers and layouts."""

import functools

import pytest
import torch
from torch.nn.functional import pad, unfold

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run
from tileweave.layout import make_swizzled_layout

SCOPES = [T.alloc_shared, T.alloc_fragment, T.alloc_local]


@pytest.mark.parametrize("allocate", SCOPES)
def test_a_ragged_tile_reads_zeros_and_writes_nothing_beyond_the_edge(allocate):
    @T.prim_func
    def main(x: T.Tensor((2, 5, 3, 6), T.float32), tile_out: T.Tensor((4, 8), T.float16), y: T.Tensor((3, 7), T.int32)):
        with T.Kernel(1, threads=1 if allocate is T.alloc_local else 32) as bx:
            tile = allocate((4, 8), T.float16)
            first = (bx + 1) * 2
            last = (bx + 3) * 2
            T.copy(x[1, first:last, 2, 0:8], tile)
            T.copy(tile, tile_out)
            T.copy(tile, y[1, 2])

    x, tile, y = random(2, 5, 3, 6), floats(4, 8, dtype=torch.float16), ints(3, 7)
    run(main, x, tile, y)
    assert_equal(tile, pad(x[1, 2:, 2], (0, 2, 0, 1)))
    assert_equal(y, pad(tile[:2, :5], (2, 0, 1, 0), value=-7))


def test_the_end_of_a_source_slice_is_not_a_mask():
    @T.prim_func
    def main(stop: T.int32, x: T.Tensor((8, 4), T.float32), y: T.Tensor((4, 4), T.float32)):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((4, 4), T.float32)
            T.copy(x[1:stop, :], tile)
            T.copy(tile, y)

    x = random(8, 4)
    assert_equal(run(main, 3, x, floats(4, 4)), x[1:5])


@pytest.mark.parametrize("allocate", SCOPES)
def test_a_run_time_slice_of_a_tile_limits_a_copy_or_a_fill(allocate):
    @T.prim_func
    def main(n: T.int32, x: T.Tensor((16,), T.float32), y: T.Tensor((16,), T.float32)):
        with T.Kernel(1, threads=1 if allocate is T.alloc_local else 32):
            tile = allocate((16,), T.float32)
            T.clear(tile)
            T.fill(tile[0 : n + 2], 1)
            T.copy(x[0:n], tile[0:n])
            T.copy(tile, y)

    x = random(16)
    assert_equal(run(main, 5, x, floats(16)), torch.cat([x[:5], torch.ones(2), torch.zeros(9)]))


def test_a_tile_that_overhangs_an_on_chip_buffer_is_cut_off():
    @T.prim_func
    def main(x: T.Tensor((16,), T.float32), y: T.Tensor((2, 16), T.float32)):
        with T.Kernel(1, threads=32):
            shared, tile = T.alloc_shared((16,), T.float32), T.alloc_fragment((16,), T.float32)
            T.copy(x, shared)
            T.copy(shared[10], tile)
            T.copy(tile, y[0, :])
            T.copy(tile, shared[12])
            T.copy(shared, y[1, :])

    x = random(16)
    assert_equal(run(main, x, floats(2, 16)), torch.stack([pad(x[10:], (0, 10)), torch.cat([x[:12], x[10:14]])]))


def test_only_a_provably_negative_index_counts_from_the_end():
    @T.prim_func
    def main(x: T.Tensor((8,), T.float32), where: T.Tensor((4,), T.int32), y: T.Tensor((3, 4), T.float32)):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({x: 99})
            for i in T.Parallel(4):
                y[0, i] = x[-1 - i]
                y[1, i] = x[where[i]]
                y[-1, i] = x[i - 1]

    x = random(8)
    expected = [x.flip(0)[:4].tolist(), [x[3], 99, 99, x[0]], [99, *x[:3]]]
    assert_equal(run(main, x, torch.tensor([3, -1, 8, 0], dtype=torch.int32), floats(3, 4)), expected)


@pytest.mark.parametrize("length", [16, T.dynamic("length"), T.dynamic("length", "int64")])
def test_the_negative_ends_of_a_slice_count_from_the_end_unless_it_crosses_zero(length):
    @T.prim_func
    def main(x: T.Tensor((length,), T.float32), y: T.Tensor((7, 4), T.float32)):
        with T.Kernel(1, threads=32):
            T.copy(x[-4:], y[0, :])
            T.copy(x[-9:-5], y[1, :])
            for i in T.serial(2):
                T.copy(x[-4 - 4 * i : -4 * i], y[2 + i, :])
            T.copy(x[-1:3], y[4, :])
            if T.get_thread_binding() == 0:
                y[5, -4:] = x[-8::2]
            T.fill(y[6, 1:-1], 1)
            T.fill(y[6, -1:], 2)

    x = torch.arange(1.0, 17)
    expected = [x[-4:], x[-9:-5], x[-4:], x[-8:-4], pad(x[:3], (1, 0)), x[-8::2], torch.tensor([-7, 1, 1, 2])]
    assert_equal(run(main, x, floats(7, 4)), torch.stack(expected))


def test_a_named_slice_stays_where_it_was():
    @T.prim_func
    def main(y: T.Tensor((4, 8), T.float32)):
        with T.Kernel(1, threads=32):
            row = T.alloc_var(T.int32, 1)
            start, stop = row * 2, (row + 1) * 2
            chosen = y[row, start:stop]
            assert chosen.region[1].extent == 2 and chosen.buffer == y
            row += 1
            T.fill(chosen, row)

    assert_equal(run(main, floats(4, 8)), pad(floats(1, 2, value=2), (2, 4, 1, 2), value=-7))


@pytest.mark.parametrize("shape", [(16, 32), (1, 8), (24, 24)])
def test_transpose(shape):
    m, n = shape

    @T.prim_func
    def main(x: T.Tensor((m, n), T.float16), y: T.Tensor((n, m), T.float16)):
        with T.Kernel(1, threads=64):
            src = T.alloc_shared((m, n), T.float16)
            dst = src if m == n else T.alloc_shared((n, m), T.float16)
            T.copy(x, src)
            T.transpose(src, dst)
            T.copy(dst, y)

    x = random(m, n, dtype=torch.float16)
    assert_equal(run(main, x, floats(n, m, dtype=torch.float16)), x.T)


@pytest.mark.parametrize(("stride", "dilation", "padding"), [(1, 1, 1), (2, 2, 0)])
def test_im2col_unfolds_an_image(stride, dilation, padding):
    image = random(2, 7, 6, 8, dtype=torch.float16)
    patches = unfold(image.float().permute(0, 3, 1, 2), 3, dilation, padding, stride)
    expected = patches.view(2, 8, 9, -1).permute(0, 3, 2, 1).reshape(-1, 72)
    expected = pad(expected, (0, 24, 0, -len(expected) % 16))

    @T.prim_func
    def main(img: T.Tensor(image.shape, T.float16), out: T.Tensor(expected.shape, T.float32)):
        with T.Kernel(len(expected) // 16, threads=64) as bx:
            tile = T.alloc_shared((16, 32), T.float16)
            for k in T.Pipelined(3, num_stages=2):
                T.im2col(img, tile, bx, k, 3, stride, dilation, padding)
                T.copy(tile, out[bx * 16, k * 32])

    assert_equal(run(main, image, floats(*expected.shape)), expected)


@pytest.mark.parametrize("allocate", SCOPES)
def test_a_reshaped_tile_shares_its_elements(allocate):
    @T.prim_func
    def main(x: T.Tensor((4, 32), T.float32), y: T.Tensor((4, 4), T.float32)):
        with T.Kernel(1, threads=1 if allocate is T.alloc_local else 32):
            tile, peaks = allocate((4, 32), T.float32), allocate((4, 4), T.float32)
            T.copy(x, tile)
            T.reduce_absmax(T.reshape(tile, (4, 4, 8)), peaks, dim=2)
            T.copy(peaks, y)

    x = random(4, 32)
    assert_equal(run(main, x, floats(4, 4)), x.view(4, 4, 8).abs().amax(2))


@pytest.mark.parametrize("allocate", SCOPES)
def test_a_view_reads_the_bits_as_another_type(allocate):
    @T.prim_func
    def main(x: T.Tensor((4, 16), T.int16), y: T.Tensor((4, 8), T.int32)):
        with T.Kernel(1, threads=1 if allocate is T.alloc_local else 32):
            tile = allocate((4, 16), T.int16)
            T.copy(x, tile)
            T.copy(T.view(tile, dtype=T.int32), y)

    x = random(4, 16, dtype=torch.int16)
    assert_equal(run(main, x, ints(4, 8)), x.view(torch.int32))


def test_a_tensor_of_dynamic_size_can_be_reshaped():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n,), T.float32), y: T.Tensor((2,), T.float32)):
        rows = T.reshape(x, (n // 4, 4))
        with T.Kernel(1, threads=32):
            T.copy(rows[1, 2:4], y)

    x = random(12)
    assert_equal(run(main, x, floats(2)), x[6:8])
    with pytest.raises(RuntimeError, match="the sizes differ"):
        run(main, random(13), floats(2))


def test_a_tensor_made_from_the_data_of_another_is_a_view_of_it():
    @T.prim_func
    def main(x: T.Tensor((2, 3, 4), T.float32), y: T.Tensor((4,), T.float32)):
        with T.Kernel(1, threads=32):
            rows = T.Tensor((6, 4), T.float32, x.data)
            T.copy(rows[4, :], y)

    x = random(2, 3, 4)
    assert_equal(run(main, x, floats(4)), x[1, 1])


def test_tensors_can_be_made_from_pointers_and_tables_of_them(device):
    @T.prim_func
    def main(table: T.Tensor((2,), T.ptr), target: T.ptr, n: T.int32):
        out = T.make_tensor(target, (2, n), T.float32)
        with T.Kernel(2, threads=32) as bx:
            source = T.make_tensor(table[bx], (n,), T.float32, strides=(2,))
            for i in T.Parallel(n):
                out[bx, i] = source[i]

    sources = [random(10, seed=seed).to(device) for seed in range(2)]
    out = floats(2, 5).to(device)
    tileweave.compile(main)(torch.tensor([each.data_ptr() for each in sources], device=device), out, 5)
    assert_equal(out, torch.stack(sources)[:, ::2])


@pytest.mark.sim
def test_the_simulator_checks_a_tensor_that_is_reached_by_address():
    @T.prim_func
    def main(table: T.Tensor((1,), T.ptr)):
        with T.Kernel(1, threads=1):
            T.make_tensor(table[0], (64,), T.float32)[10] = 1

    too_short = floats(10)
    with pytest.raises(tileweave.SimulationError, match="out of bounds"):
        run(main, torch.tensor([too_short.data_ptr()]))


PEEK = "__device__ int peek(const int* p, int i) { return p[i]; }"


def test_a_named_address_keeps_its_type_and_its_place_and_gets_barriers():
    @T.prim_func
    def main(out: T.Tensor((64,), T.int32)):
        with T.Kernel(1, threads=64, prelude=PEEK):
            tile = T.alloc_shared((64,), T.int32)
            index = T.alloc_var(T.int32, 63 - T.get_thread_binding())
            address = T.address_of(tile[index])
            index = 0
            for i in T.Parallel(64):
                tile[i] = i
            out[T.get_thread_binding()] = T.call_extern(T.int32, "peek", address, index)

    assert_equal(run(main, ints(64)), range(63, -1, -1))


def test_a_call_that_the_cuda_compiler_rejects_is_an_error_at_its_line():
    @T.prim_func
    def main(out: T.Tensor((1,), T.int32)):
        with T.Kernel(1, threads=1, prelude=PEEK):
            out[0] = 1
            out[0] += T.call_extern(T.int32, "poke", 1)  # here

    with refused(r'test_memory.py:\d+: error: identifier "poke" is undefined'):
        tileweave.compile(main)


@pytest.mark.parametrize(
    ("make_layout", "offset_of"),
    [
        (lambda tile: T.Layout(tile.shape, lambda i, j: (j, i)), lambda i, j: j * 8 + i),
        (lambda tile: lambda i, j: i * 33 + j, lambda i, j: i * 33 + j),
        (make_swizzled_layout, lambda i, j: i * 32 + ((j // 4) ^ i) * 4 + j % 4),
    ],
)
def test_a_shared_layout_shows_only_through_a_pointer(make_layout, offset_of):
    @T.prim_func
    def main(x: T.Tensor((8, 32), T.int32), logical: T.Tensor((256,), T.int32), raw: T.Tensor((8, 32), T.int32)):
        with T.Kernel(1, threads=32, prelude=PEEK):
            tile = T.alloc_shared((8, 32), T.int32)
            T.annotate_layout({tile: make_layout(tile)})
            T.copy(x, tile)
            T.copy(T.reshape(tile, (256,)), logical)
            for i, j in T.Parallel(8, 32):
                raw[i, j] = T.call_extern(T.int32, "peek", T.address_of(tile[0, 0]), offset_of(i, j))

    x, logical = torch.arange(256, dtype=torch.int32).view(8, 32), ints(256)
    assert_equal(run(main, x, logical, ints(8, 32)), x)
    assert_equal(logical, x.flatten())


def test_a_global_layout_orders_the_tensor_in_memory():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n, 6), T.float32), y: T.Tensor((n, 6), T.float32)):
        with T.Kernel(T.ceildiv(n, 8), threads=32) as bx:
            T.annotate_layout({y: T.Layout(y.shape, lambda i, j: [i // 4, j, i % 4])})
            tile = T.alloc_fragment((8, 8), T.float32)
            T.copy(x[bx * 8, 0], tile)
            T.atomic_add(y[bx * 8, 0], tile)

    x = random(12, 6)
    assert_equal(run(main, x, floats(12, 6, value=0)).view(3, 6, 4), x.view(3, 4, 6).transpose(1, 2))
    with pytest.raises(RuntimeError, match="needs more elements than the tensor has"):
        run(main, random(10, 6), floats(10, 6))


def test_runs_of_atomics_and_waits_follow_a_layout():
    @T.prim_func
    def main(x: T.Tensor((2,), T.float32), y: T.Tensor((2, 2), T.float32), flags: T.Tensor((2, 2), T.int32)):
        with T.Kernel(1, threads=1):
            T.annotate_layout({y: lambda i, j: (j, i), flags: lambda i, j: (j, i)})
            T.atomic_addx2(y[0, 0], x[0])
            x[0:2] = T.atomic_addx2(y[1, 0], x[0], return_prev=True)
            T.wait_eq(flags[0, 1], 1)

    x, y = torch.tensor([1.0, 2.0]), torch.tensor([[10.0, 20.0], [30.0, 40.0]])
    run(main, x, y, torch.tensor([[0, 0], [1, 0]], dtype=torch.int32))
    assert_equal(y, [[11, 21], [32, 42]])
    assert_equal(x, [20, 40])


@pytest.mark.parametrize("owner", [lambda i, j: j // 2 * 4 + i % 4, lambda i, j: (i * 5 + j * j) % 31])
@pytest.mark.parametrize("on_loop", [False, True])
def test_a_thread_mapping_decides_who_runs_an_iteration(owner, on_loop):
    mapping = T.Fragment((8, 16), forward_thread_fn=owner)

    @T.prim_func
    def main(y: T.Tensor((8, 16), T.int32)):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((8, 16), T.int32)
            T.annotate_layout({} if on_loop else {tile: mapping})
            T.fill(tile, 100)
            thread = T.alloc_var(T.int32, T.get_thread_binding())
            for i, j in T.Parallel(8, 16, loop_layout=mapping if on_loop else None):
                tile[i, j] += thread
            T.copy(tile, y)

    assert_equal(run(main, ints(8, 16)), [[100 + owner(i, j) for j in range(16)] for i in range(8)])


Matrix = T.Tensor((16, 16), T.float32)


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda x, tile: tile[4:9, :], r"`tile\[4:9, 0:8\]` reaches outside `tile`, whose axis 0 has 8"),
        (lambda x, tile: T.fill(tile[8, 0], 1), "reaches outside `tile`"),
        (lambda x, tile: functools.reduce(lambda i, _: x[0, i].astype(int), range(10**6), 0), "nests deeper than"),
        (lambda x, tile: x[0], "`x` has 2 axes, but 1 subscripts"),
        (lambda x, tile: x[4:2, :], "ends before it starts"),
        (lambda x, tile: T.copy(x, tile), r"cannot pair `x`, of shape \(16, 16\), with `tile`, of shape \(8, 8\)"),
        (lambda x, tile: T.copy(x[0, :], tile), "nothing is broadcast"),
        (lambda x, tile: T.copy(x[0:9, 0:8], tile), "the destination is too small"),
        (lambda x, tile: T.copy(x[0, 0] + 1, tile), "is a value"),
        (lambda x, tile: T.transpose(x, tile), "last two axes swapped"),
        (lambda x, tile: T.reshape(tile, (60,)), "the sizes differ"),
        (lambda x, tile: tile + 1, "the buffer `tile` is used where one value is needed"),
        (lambda x, tile: T.alloc_shared((T.get_thread_binding(),), "int8"), "must be known at launch"),
        (lambda x, tile: T.alloc_fragment((T.get_thread_binding(),), "int8"), "must be positive constants"),
        (lambda x, tile: T.alloc_fragment((1 << 30, 1 << 40), "int8"), "beyond the limit"),
        (lambda x, tile: T.alloc_shared((4,), "int8", scope="texture"), "scope must be one of"),
        (lambda x, tile: T.annotate_layout({tile: lambda i, j: i + j}), "puts two elements at offset 1"),
        (lambda x, tile: T.annotate_layout({tile: lambda i, j: i * 2**30 + j}), "gives the offset 7516192775"),
        (lambda x, tile: T.annotate_layout({tile: T.Layout((8, 4), lambda i, j: (i, j))}), r"is for shape \(8, 4\)"),
    ],
)
def test_bad_accesses_are_refused_at_their_line(write, complaint):
    with refused(complaint):

        @T.prim_func
        def main(x: Matrix):
            with T.Kernel(1):
                tile = T.alloc_shared((8, 8), T.float32)
                write(x, tile)  # here


def test_a_tensor_made_from_an_address_keeps_its_strides():
    @T.prim_func
    def main(address: T.ptr):
        with T.Kernel(1, threads=1):
            T.Tensor((2,), T.int32, address, strides=(3,))[1] = 5

    assert_equal(run(main, ints(4, value=0)), [0, 0, 0, 5])


def test_a_fragment_of_one_element_can_be_the_temporary_of_an_iteration():
    @T.prim_func
    def main(x: T.Tensor((200, 4), T.int32), y: T.Tensor((200,), T.int32)):
        with T.Kernel(1, threads=128):
            total, shift = T.alloc_fragment((1,), T.int32), T.alloc_fragment((1,), T.int32)
            for _ in T.Parallel(1):
                shift[0] = x[0, 1]
            for i in T.Parallel(200):
                total[0] = shift[0]
                for j in T.serial(4):
                    total[0] += x[i, j]
                y[i] = total[0]

    x = torch.arange(800, dtype=torch.int32).view(200, 4)
    assert_equal(run(main, x, ints(200)), x.sum(1) + 1)
