"""Where and how kernels can be defined: both styles, and awkward source files."""

from __future__ import annotations

import dataclasses
import functools
import importlib.util
import linecache
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


@tileweave.jit
def shifted(src, delta: T.float32, span: int = 64):
    n = T.const("n")
    src: T.Tensor[(n,), T.float32]
    dst = T.empty((n,), T.float32)
    with T.Kernel(T.ceildiv(n, span)) as cta:
        for k in T.Parallel(span):
            dst[cta * span + k] = src[cta * span + k] + delta
    return dst


def test_an_eager_function_compiles_once_for_each_size(device):
    for n in (100, 37, 100):
        x = random(n).to(device)
        assert_equal(shifted(x, 0.25), x + 0.25)
    assert shifted.compile(x, 1.0) is shifted.compile(n=100)
    assert shifted.compile(n=100) is not shifted.compile(n=100, span=32)
    assert_equal(shifted.compile(n=100)(x, 2.0), x + 2)
    assert_equal(shifted(delta=1.0, span=32, src=x), x + 1)


def test_an_eager_call_checks_its_arguments(device):
    x = random(8).to(device)
    with pytest.raises(TypeError, match="missing the argument 'delta'"):
        shifted(x)
    with pytest.raises(TypeError, match="unexpected keyword argument 'spam'"):
        shifted(x, 1.0, spam=3)
    with pytest.raises(RuntimeError, match="`src` must be a tensor with 1 axes, but got 2"):
        shifted(x.view(2, 4), 1.0)


def test_eager_outputs_come_in_the_order_of_the_return(device):
    dtype = T.float32

    @tileweave.jit
    def split(x, bias, has_bias: bool):
        m = T.dynamic("m")
        n, pitch = T.const("n pitch")
        x: T.StridedTensor[(m, n), (pitch, 1), dtype]
        bias: T.Tensor((n,), dtype)
        low, high = T.empty(m, n, dtype=dtype), T.empty([m, n], T.int32)
        with T.Kernel(m, threads=32) as row:
            for j in T.Parallel(n):
                low[row, j] = x[row, j] + (bias[j] if has_bias else 0)
                high[row, j] = x[row, j] * 2
        return high, low

    x = random(5, 12).to(device)[:, :9]
    bias = random(9).to(device)
    high, low = split(x, bias, True)
    assert_equal(high, x * 2)
    assert_equal(low, x + bias)
    assert_equal(split(x[:3], None, False)[1], x[:3])
    assert split.compile(x, bias, True) is split.compile(x[:2], bias, True)


def test_an_eager_function_can_ask_whether_an_argument_was_left_out(device):
    @tileweave.jit
    def add(x, bias=None):
        x: T.Tensor((8,), T.float32)
        if bias is not None:
            bias: T.Tensor((8,), T.float32)
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                x[i] += 1 if bias is None else bias[i]

    x = floats(8, value=0).to(device)
    add(x)
    add(x, floats(8, value=10).to(device))
    add(x)
    assert_equal(x.cpu(), [12] * 8)


def test_an_eager_function_must_return_what_it_makes():
    @tileweave.jit
    def forgetful():
        out = T.empty(4)
        with T.Kernel(1):  # here
            pass  # here

    with refused("`out` is made by T.empty, so it must be returned"):
        forgetful()


def test_a_constant_needs_a_slot_or_a_keyword():
    @tileweave.jit
    def halves(x):
        n = T.const("n")  # here
        x: T.Tensor((2 * n,), T.int32)
        with T.Kernel(1, threads=1):
            x[0] = n

    with refused("the value of the constant `n` is not known"):
        halves(ints(8))
    assert "x[0] = 4" in str(halves.get_tir(n=4))


def filled(value, dtype="float32"):
    @T.prim_func
    def main(out: T.Tensor((4,), dtype)):
        with T.Kernel(1, threads=32):
            T.fill(out, value.amount if dataclasses.is_dataclass(value) else value)

    return main


def test_a_factory_is_memoised_on_its_arguments_and_their_types():
    @dataclasses.dataclass(frozen=True)
    class Config:
        amount: int

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **keywords):
            calls.append(args)
            return function(*args, **keywords)

        return wrapper

    calls = []
    factory = tileweave.jit(out_idx=-1)(logged(filled))
    assert factory(Config(3)) is factory(Config(3))
    assert len(calls) == 1
    assert_equal(factory(Config(3))().cpu(), [3] * 4)
    assert not torch.signbit(factory(0.0)()).any()
    assert torch.signbit(factory(-0.0)()).all()


def test_a_function_that_returns_another_factorys_kernel_is_a_factory():
    factory = tileweave.jit(lambda value: filled(value), out_idx=[0])
    first, failed, second = factory.par_compile([(1,), ("text",), {"value": 2}], ignore_error=True)
    assert failed is None
    assert first is factory(1)
    assert_equal(second().cpu(), [2] * 4)


def test_threads_trace_independently():
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda value: str(filled(value)), range(40)))
    assert texts == [str(filled(value)) for value in range(40)]


def test_kernels_and_macros_can_be_methods(device):
    class Scaler:
        __factor = 3

        @T.macro
        def scale(self, x):
            return x * self.__factor * T.__exp(0.0)

        @tileweave.jit
        def apply(self, x: T.Tensor((8,), T.float32)):
            with T.Kernel(1, threads=8):
                tx = T.get_thread_binding()
                x[tx] = self.scale(x[tx])

    x = random(8).to(device)
    expected = x * 3
    Scaler().apply(x)
    assert_equal(x, expected)


def test_a_macro_sees_its_closure_as_it_was_when_decorated():
    adders = []
    for amount in (1, 20):

        @T.macro
        def add(x):
            return x + amount

        adders.append(add)

    @T.prim_func
    def main(out: T.Tensor((1,), T.int32)):
        @T.macro
        def both(x):
            return adders[0](adders[1](x))

        with T.Kernel(1, threads=1):
            out[0] = both(out[0])

    assert_equal(run(main, ints(1, value=0)), [21])


AWKWARD = '''import tileweave.language as T
if True:
\t@T.prim_func
\tdef 核(größe: T.Tensor((4,), "int32"),
new: T.int32,
\t):
\t\t"""A docstring
at the margin."""
\t\twith T.Kernel(1, threads=4):
# a comment at the margin
\t\t\tswitch = T.get_thread_binding()
\t\t\tthreadIdx = switch + \\
1
\t\t\tgröße[switch] = threadIdx * new
main = 核
'''


@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_tabs_margins_keywords_and_encodings_do_not_matter(tmp_path, encode):
    path = tmp_path / 'kernel */ "é".py'.replace("/", "")
    path.write_bytes(encode(AWKWARD))
    spec = importlib.util.spec_from_file_location("awkward", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    out = ints(4)
    run(module.main, out, 10)
    assert_equal(out, [10, 20, 30, 40])


def define(source, name):
    """As a notebook does."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    namespace = {"T": T}
    exec(compile(source, name, "exec"), namespace)
    return namespace["main"]


def test_a_long_chain_of_elifs_in_a_notebook_cell():
    head = "@T.prim_func\ndef main(out: T.Tensor((64,), 'float32')):\n with T.Kernel(1, threads=64):\n"
    arms = "".join(f"  {'el' * (k > 0)}if tx == {k}: out[tx] = {k * k}\n" for k in range(64))
    main = define(head + "  tx = T.get_thread_binding()\n" + arms, "<cell 1>")
    assert_equal(run(main, floats(64)), torch.arange(64) ** 2)


def test_a_function_without_source_is_refused():
    with pytest.raises(tileweave.CompileError, match="the source of `main` is not available"):
        exec("@T.prim_func\ndef main(): pass", {"T": T})


def test_a_parameter_needs_a_type():
    with refused("the parameter `size` has no annotation"):

        @T.prim_func
        def main(
            out: T.Tensor((4,), T.int32),
            size,  # here
        ):
            pass


def test_a_dynamic_size_must_come_from_a_parameter():
    n = T.dynamic("n")
    with refused("`n` has no value here"):

        @T.prim_func
        def main(out: T.Tensor((4,), T.int32)):
            with T.Kernel(n):  # here
                pass


def test_a_macro_may_be_defined_inside_a_kernel(device):
    @T.prim_func
    def kernel(out: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=4):
            thread = T.get_thread_binding()

            @T.macro
            def put(value):
                if thread > 1:
                    out[thread] = T.max(value, thread)

            T.clear(out)
            put(1)

    assert tileweave.compile(kernel, out_idx=[0])().tolist() == [0, 0, 2, 3]


class Filler:
    VALUE = 7

    @T.macro
    def fill(self, out):
        T.fill(out, Filler.VALUE)


def test_a_macro_may_name_its_own_class(device):
    @T.prim_func
    def kernel(out: T.Tensor((2,), "int32")):
        with T.Kernel(1):
            Filler().fill(out)

    assert tileweave.compile(kernel, out_idx=[0])().tolist() == [7, 7]


def test_an_eager_function_can_take_its_dtype_from_a_tensor(device):
    @tileweave.jit
    def doubled(x):
        n, dtype = T.const("n"), x.dtype
        x: T.Tensor[(n,), dtype]
        y = T.empty((n,), x.dtype)
        with T.Kernel(1):
            for i in T.Parallel(n):
                y[i] = x[i] * 2
        return y

    for dtype in 2 * [torch.float16, torch.int32, torch.float32]:
        x = torch.arange(5, device=device).to(dtype)
        torch.testing.assert_close(doubled(x), x * 2)
    with pytest.raises(tileweave.CompileError, match="the dtype of `x` is not known"):
        doubled.compile(n=5)
