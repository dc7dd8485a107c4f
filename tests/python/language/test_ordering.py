"""Sorts, top-k, arg-maxima, and scans and reductions by a macro."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, run
from tileweave import CompileError

SHAPES = [((4, 256), 1, 128), ((3, 37), 1, 64), ((1, 1000), 1, 256), ((40, 6), 0, 32), ((2, 20, 3), 1, 128)]
SHAPES += [((2, 2500), 1, 32)]  # Too long for registers.
DTYPES = [torch.float32, torch.int64, torch.bfloat16, torch.uint8, torch.float64, torch.float16]


def with_ties(shape, dtype):
    x = torch.randint(-20, 20, shape, generator=torch.Generator().manual_seed(1))
    if not dtype.is_floating_point:
        return (x * (torch.iinfo(dtype).max // 20)).to(dtype)
    special = {3: float("nan"), 4: -float("nan"), 5: float("inf"), 6: -float("inf")}
    x = x.to(dtype)
    for value, replacement in special.items():
        x[x == value] = replacement
    return x


def along(shape, dim, extent):
    return (*shape[:dim], extent, *shape[dim + 1 :])


def ordered(operation, x, result_shape, threads):
    @T.prim_func
    def main(X: T.Tensor(x.shape, x.dtype), V: T.Tensor(result_shape, x.dtype), I: T.Tensor(result_shape, "int64")):
        with T.Kernel(1, threads=threads):
            tile = T.alloc_fragment(x.shape, x.dtype)
            values, places = T.alloc_fragment(result_shape, x.dtype), T.alloc_shared(result_shape, "int32")
            T.copy(X, tile)
            operation(tile, values, places)
            T.copy(values, V)
            T.copy(places, I)

    return main


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("case", "dtype"), list(zip(SHAPES, DTYPES, strict=True)))
def test_a_sort_is_stable(case, dtype, descending):
    shape, dim, threads = case
    x = with_ties(shape, dtype)
    main = ordered(lambda *tiles: T.sort(*tiles, dim=dim, descending=descending), x, shape, threads)
    values, places = torch.empty_like(x), torch.empty(shape, dtype=torch.int64)
    run(main, x, values, places)
    wanted = x.sort(dim=dim, descending=descending, stable=True)
    assert_same(values, wanted.values)
    assert_equal(places, wanted.indices)


@pytest.mark.parametrize(
    ("k", "largest", "dtype"), [(1, True, torch.int32), (8, True, torch.float32), (17, False, torch.float16)]
)
@pytest.mark.parametrize(("shape", "dim", "threads"), SHAPES)
def test_top_k_is_the_start_of_a_sort(shape, dim, threads, k, largest, dtype):
    x, kept = with_ties(shape, dtype), along(shape, dim, k)
    values, places = torch.empty(kept, dtype=dtype), torch.empty(kept, dtype=torch.int64)
    run(ordered(lambda *tiles: T.topk(*tiles, dim=dim, largest=largest), x, kept, threads), x, values, places)
    wanted = x.sort(dim=dim, descending=largest, stable=True)
    assert_same(values, wanted.values.narrow(dim, 0, k))
    assert_equal(places, wanted.indices.narrow(dim, 0, k))


def test_a_sort_in_place_needs_no_indices():
    @T.prim_func
    def main(X: T.Tensor((6, 100), "uint32")):
        with T.Kernel(2, threads=96) as half:
            T.sort(X[half * 3 : half * 3 + 3, 10:90])

    x = torch.randint(0, 2**32, (6, 100))
    wanted = torch.cat([x[:, :10], x[:, 10:90].sort().values, x[:, 90:]], 1)
    assert_equal(run(main, x.to(torch.uint32)).long(), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int8])
@pytest.mark.parametrize(("shape", "dim", "threads"), SHAPES)
def test_arg_extremes_take_the_first(shape, dim, threads, dtype):
    x, kept = with_ties(shape, dtype), (2, *along(shape, dim, 1))
    x[..., :1] = x[..., :1].nan_to_num(1)
    x[:1] = x[:1].nan_to_num(2)

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), I: T.Tensor(kept, "int64")):
        with T.Kernel(1, threads=threads):
            T.argmax(X, I[(0, *[slice(None)] * len(shape))], dim=dim)
            T.argmin(X, I[(1, *[slice(None)] * len(shape))], dim=dim)

    wanted = torch.stack([x.argmax(dim, keepdim=True), x.argmin(dim, keepdim=True)])
    assert_equal(run(main, x, torch.empty(kept, dtype=torch.int64)), wanted)


@T.macro
def compose(first, second):
    """Of two maps `x -> a * x + b`, which do not commute. The integers wrap, and so stay exact."""
    slope = first[0] * second[0]
    return slope, second[0] * first[1] + second[1]


def composed(a, b, dim):
    slopes, offsets = list(a.unbind(dim)), list(b.unbind(dim))
    for i in range(1, len(slopes)):
        slopes[i], offsets[i] = slopes[i - 1] * slopes[i], slopes[i] * offsets[i - 1] + offsets[i]
    return torch.stack([torch.stack(slopes, dim), torch.stack(offsets, dim)])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("shape", "dim", "threads"), [*SHAPES, ((5, 64), 0, 64), ((2, 1), 1, 32), ((1, 21), 1, 48)])
def test_a_macro_scans_and_reduces_in_order(shape, dim, threads, reverse):
    kept = along(shape, dim, 1)

    @T.prim_func
    def main(
        A: T.Tensor(shape, "int32"), B: T.Tensor(shape, "int32"), S: T.Tensor(kept, "int32"), O: T.Tensor(kept, "int32")
    ):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_fragment(shape, "int32"), T.alloc_shared(shape, "int32")
            slope = T.alloc_fragment(kept, "int32")
            T.copy(A, a)
            T.copy(B, b)
            T.reduce((a, b), (slope, O), dim=dim, fn=compose)
            T.scan((a, b), dim=dim, reverse=reverse, fn=compose)
            T.copy(slope, S)
            T.copy(a, A)
            T.copy(b, B)

    a, b = (2 * torch.randint(-9, 9, shape, dtype=torch.int32) + 1 for _ in range(2))
    forward = composed(a, b, dim)
    scanned = composed(a.flip(dim), b.flip(dim), dim).flip(dim + 1) if reverse else forward
    slope, offset = torch.empty(kept, dtype=torch.int32), torch.empty(kept, dtype=torch.int32)
    run(main, a, b, slope, offset)
    assert_equal(torch.stack([slope, offset]), forward.narrow(dim + 1, -1, 1))
    assert_equal(torch.stack([a, b]), scanned)


def test_a_macro_may_branch_and_take_single_values():
    @T.macro
    def last_nonzero(earlier, later):
        kept = later
        if later == 0:
            kept = earlier
        return kept

    @T.prim_func
    def main(X: T.Tensor((90,), "float16"), Y: T.Tensor((90,), "float32")):
        with T.Kernel(1, threads=32):
            T.scan(X, Y, fn=last_nonzero)

    x = torch.arange(90).half() * (torch.arange(90) % 7 == 3)
    assert_equal(run(main, x, torch.empty(90)), x.float().cummax(0).values)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x, few, out: T.sort(x, few), r"a sort needs the shape \(2, 300\) here"),
        (lambda x, few, out: T.topk(few, x), r"a sort needs the shape \(2, 4\) here"),
        (lambda x, few, out: T.topk(x, few, T.alloc_fragment((2, 4), "int8")), "cannot hold indices up to 299"),
        (lambda x, few, out: T.argmax(x, out), "float32, which cannot hold indices"),
        (lambda x, few, out: T.sort(T.alloc_local((4,), "int32")), "private to each thread"),
        (lambda x, few, out: T.sort(x, dim=2), "no axis 2"),
        (lambda x, few, out: T.scan((x, x), fn=lambda a, b: a[0]), "must give as many values"),
        (lambda x, few, out: T.scan(x, fn=lambda a, b: (T.clear(few), a)[1]), "may only compute"),
        (lambda x, few, out: T.reduce(x, out, "sum", fn=T.max), "takes no `reduce_type`"),
    ],
)
def test_bad_operands_are_refused(use, message):
    with pytest.raises(CompileError, match=message):

        @T.prim_func
        def main(X: T.Tensor((2, 300), "float32")):
            with T.Kernel(1):
                use(*(T.alloc_fragment(shape, "float32") for shape in [(2, 300), (2, 4), (2,)]))
