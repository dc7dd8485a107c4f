"""Indices that do not fit 32 bits. The tensors are large, but only a few of their pages are ever touched."""

import mmap

import pytest
import torch

import tileweave
import tileweave.language as T

STEP, BLOCKS = 65_536_000, 70
SIZE = STEP * BLOCKS
MARKS = list(range(1, BLOCKS + 1))


@pytest.fixture(scope="module")
def large(device):
    if device == "cpu":
        tensor = torch.frombuffer(mmap.mmap(-1, SIZE), dtype=torch.int8)
    else:
        tensor = torch.zeros(SIZE, dtype=torch.int8, device=device)
    tensor[::STEP] = torch.tensor(MARKS, dtype=torch.int8, device=device)
    return tensor


@T.macro
def inline(x, table, y, b):
    y[b] = x[b * STEP]


@T.macro
def named(x, table, y, b):
    start = b * STEP
    offset = start + T.get_thread_binding()
    if offset < SIZE and T.get_thread_binding() == 0:
        y[b] = x[offset]


@T.macro
def loaded(x, table, y, b):
    offset = table[b] * STEP
    y[offset // STEP] = x[offset]


@T.macro
def stepped(x, table, y, b):
    for half in range(2):
        offset = (b // 2 * 2 + half) * STEP
        if half == b % 2:
            y[b] = x[offset]


@T.macro
def accumulated(x, table, y, b):
    offset = T.alloc_var("int32")
    for step in range(BLOCKS):
        start = offset
        if step == b and start < SIZE:
            y[b] = x[start]
        offset += STEP


@T.macro
def kept(x, table, y, b):
    first, second = T.alloc_local((2,), "int32"), T.alloc_var("int32")
    first[1] = table[b] * STEP
    second = first[1]
    y[b] = x[second]


@T.macro
def copied(x, table, y, b):
    tile = T.alloc_shared((512,), "int8")
    offset = b * STEP
    for _ in T.Pipelined(2, num_stages=2):
        T.copy(x[offset : offset + 512], tile)
        y[b] = tile[0]


@T.macro
def in_parallel(x, table, y, b):
    tile = T.alloc_fragment((512,), "int8")
    for j in T.Parallel(512):
        offset = b * STEP + j
        tile[j] = x[offset]
    T.copy(tile[0:1], y[b : b + 1])


@pytest.mark.parametrize("work", [inline, named, loaded, stepped, accumulated, kept, copied, in_parallel])
def test_a_long_axis_is_right_however_it_is_indexed(target, device, large, work):
    @T.prim_func
    def pick(x: T.Tensor((SIZE,), "int8"), table: T.Tensor((BLOCKS,), "int32"), y: T.Tensor((BLOCKS,), "int8")):
        with T.Kernel(BLOCKS, threads=32) as b:
            work(x, table, y, b)

    table = torch.arange(BLOCKS, dtype=torch.int32, device=device)
    assert tileweave.compile(pick, out_idx=[2], target=target)(large, table).tolist() == MARKS


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
def test_a_flat_position_is_cut_into_rows_and_columns(target, large, sizes):
    rows, columns = (BLOCKS, STEP) if sizes == "static" else (T.dynamic("rows"), T.dynamic("columns"))

    @T.prim_func
    def pick(x: T.Tensor((rows, columns), "int8"), y: T.Tensor((rows,), "int8")):
        with T.Kernel(rows, threads=1) as b:
            position = b * STEP
            y[b] = x[position // columns, position % columns]

    assert tileweave.compile(pick, out_idx=[1], target=target)(large.view(BLOCKS, STEP)).tolist() == MARKS


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
def test_a_flat_position_may_be_counted_in_a_variable(target, large, sizes):
    rows, columns = (BLOCKS, STEP) if sizes == "static" else (T.dynamic("rows"), T.dynamic("columns"))

    @T.prim_func
    def pick(x: T.Tensor((rows, columns), "int8"), y: T.Tensor((rows,), "int8")):
        with T.Kernel(1, threads=1):
            position = 0
            for row in range(rows):
                y[row] = x[position // columns, position % columns]
                position += columns

    assert tileweave.compile(pick, out_idx=[1], target=target)(large.view(BLOCKS, STEP)).tolist() == MARKS


def test_an_axis_may_be_a_product_of_sizes(target, device, large):
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def pick(y: T.Tensor((rows,), "int8"), row: T.Tensor((columns,), "int8"), x: T.Tensor((rows * columns,), "int8")):
        with T.Kernel(rows, threads=1) as b:
            offset = b * columns
            y[b] = x[offset]

    kernel = tileweave.compile(pick, target=target)
    for count in (3, BLOCKS):
        y = torch.zeros(count, dtype=torch.int8, device=device)
        kernel(y, large[:STEP], large[: count * STEP])
        assert y.tolist() == MARKS[:count]


def test_strides_may_be_products_of_sizes(target, large):
    a, b, c = T.dynamic("a"), T.dynamic("b"), T.dynamic("c")

    @T.prim_func
    def pick(x: T.Tensor((2, a, b, c), "int8"), y: T.Tensor((2,), "int8")):
        with T.Kernel(2, threads=1) as half:
            y[half] = x[half, 0, 0, 0]

    assert tileweave.compile(pick, out_idx=[1], target=target)(large.view(2, BLOCKS // 2, 1000, -1)).tolist() == [1, 36]


@pytest.mark.parametrize("sizes", ["static", "dynamic"])
def test_the_last_tile_of_the_longest_int32_axis_stops_at_its_end(target, large, sizes):
    length = 2**31 - 1
    n = length if sizes == "static" else T.dynamic("n")

    @T.prim_func
    def tail(x: T.Tensor((n,), "int8"), y: T.Tensor((1000,), "int8")):
        with T.Kernel(1, threads=32):
            T.annotate_safe_value({x: -1})
            start = n // 1000 * 1000
            for j in T.Parallel(1000):
                position = start + j
                y[j] = x[position]

    assert tileweave.compile(tail, out_idx=[1], target=target)(large[:length]).tolist() == [0] * 647 + [-1] * 353


@pytest.mark.parametrize("stages", [0, 2])
def test_a_loaded_page_far_outside_a_small_tensor_does_not_wrap_into_it(target, device, stages):
    @T.prim_func
    def gather(pool: T.Tensor((256, 64), "float16"), pages: T.Tensor((4,), "int32"), y: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            page, total = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(total)
            for k in T.Pipelined(4, num_stages=stages):
                first = pages[k] * 64
                T.copy(pool[first, 0], page)
                T.gemm(page, page, total)
            T.copy(total, y)

    pool = torch.ones(256, 64, dtype=torch.float16, device=device)
    pages = torch.tensor([1, 2**26, -(2**26), 2**26 + 2], dtype=torch.int32, device=device)
    assert tileweave.compile(gather, out_idx=[2], target=target)(pool, pages).unique().tolist() == [64]


def test_an_ordinary_kernel_keeps_its_indices_narrow():
    n = T.dynamic("n")

    @T.prim_func
    def double(x: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 1000), threads=128) as b:
            for j in T.Parallel(1000):
                position = b * 1000 + j
                x[position] *= 2

    assert "long long" not in tileweave.lower(double, target="cuda -arch=sm_90").kernel_source
