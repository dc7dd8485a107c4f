"""A jit function gives the kernel that tracing it now would give."""

import dataclasses
import functools
import os
import sys
import types

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T

NUMBER = 1
THIS = sys.modules[__name__]


def writing(number):
    @T.prim_func
    def write(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            out[0] = int(number)

    return write


def factory_of(read):
    function = tileweave.jit(lambda: writing(read()), out_idx=0)
    return lambda: function()().item()


def eager_function_of(read):
    @tileweave.jit
    def write():
        out = T.empty((1,), "int32")
        with T.Kernel(1, threads=1):
            out[0] = int(read())
        return out

    return lambda: write().item()


class Plain:
    shared = 1

    def __init__(self):
        self.number = 1

    @property
    def computed(self):
        return self.number

    def method(self):
        return self.number


class Slotted:
    __slots__ = ("number",)


def a_global(patch):
    return lambda: NUMBER, functools.partial(patch.setattr, THIS, "NUMBER")


def a_closure(patch):
    number = 1

    def change(value):
        nonlocal number
        number = value

    return lambda: number, change


def a_macros_global(patch):
    @T.macro
    def number():
        return NUMBER

    return number, functools.partial(patch.setattr, THIS, "NUMBER")


def a_replaced_function(patch):
    helpers = types.ModuleType("helpers")
    return lambda: helpers.number(), lambda value: setattr(helpers, "number", lambda: value)


def a_class_attribute(patch):
    return lambda: Plain().shared, functools.partial(patch.setattr, Plain, "shared")


def an_environment_variable(patch):
    return lambda: os.environ.get("A_NUMBER", "0"), lambda value: patch.setenv("A_NUMBER", str(value))


def an_item(container, key, read):
    def make(patch):
        holder = container()
        return lambda: read(holder), functools.partial(holder.__setitem__, key)

    return make


def an_attribute(kind, read):
    def make(patch):
        holder = kind()
        return lambda: read(holder), functools.partial(setattr, holder, "number")

    return make


def a_nested_attribute(patch):
    outer = types.SimpleNamespace(layers=[{"inner": Plain()}])
    return lambda: outer.layers[0]["inner"].number, functools.partial(setattr, outer.layers[0]["inner"], "number")


SOURCES = {
    "global": a_global,
    "closure": a_closure,
    "replaced function": a_replaced_function,
    "class attribute": a_class_attribute,
    "environment": an_environment_variable,
    "nested": a_nested_attribute,
    "list": an_item(lambda: [0], 0, lambda items: items[0]),
    "dict": an_item(dict, "n", lambda items: items["n"]),
    "whole dict": an_item(dict, "n", lambda items: sum(items.values())),
    "array": an_item(lambda: np.zeros(2), 1, lambda items: items[1]),
    "tensor": an_item(lambda: torch.zeros(2), 1, lambda items: items.sum()),
    "attribute": an_attribute(Plain, lambda holder: holder.number),
    "property": an_attribute(Plain, lambda holder: holder.computed),
    "method": an_attribute(Plain, lambda holder: holder.method()),
    "getattr": an_attribute(Plain, lambda holder: getattr(holder, "number".lower())),
    "slot": an_attribute(Slotted, lambda holder: holder.number),
    "torch module": an_attribute(torch.nn.Module, lambda holder: holder.number),
}


@pytest.mark.parametrize("style", [factory_of, eager_function_of])
@pytest.mark.parametrize("source", SOURCES)
def test_a_change_of_what_the_function_reads_is_seen(source, style, monkeypatch):
    read, change = SOURCES[source](monkeypatch)
    run = style(read)
    for value in (1, 2, 2, 1):
        change(value)
        assert run() == value


def test_a_change_of_what_a_macro_reads_is_seen(monkeypatch):
    read, change = a_macros_global(monkeypatch)
    run = eager_function_of(read)
    assert run() == 1
    change(2)
    assert run() == 2


def test_an_eager_function_sees_its_own_closure_as_it_is_now():
    @tileweave.jit
    def write():
        out = T.empty((size,), "int32")
        with T.Kernel(1, threads=1):
            out[0] = size
        return out

    for size in (1, 2):
        assert write().shape == (size,)


@dataclasses.dataclass(unsafe_hash=True)
class PartlyCompared:
    number: int = dataclasses.field(default=1, compare=False)


@pytest.mark.parametrize("kind", [Plain, PartlyCompared])
def test_an_argument_counts_by_what_it_holds(kind):
    function = tileweave.jit(lambda config: writing(config.number), out_idx=0)
    first, second = kind(), kind()
    second.number = 2
    assert [function(config)().item() for config in (first, second)] == [1, 2]
    first.number = 3
    assert function(first)().item() == 3


def test_a_default_that_the_function_filled_in_can_be_replaced():
    @tileweave.jit(out_idx=0)
    def make(config):
        config.number = config.number or 8
        return writing(config.number)

    config = Plain()
    for given, used in ((None, 8), (2, 2), (None, 8)):
        config.number = given
        assert make(config)().item() == used


def test_a_function_is_traced_once_for_each_state(monkeypatch):
    traces, unread = [], Plain()

    @tileweave.jit(out_idx=0)
    def make(offset, config):
        traces.append(offset)
        return writing(NUMBER + offset + config.shared)

    for number in (1, 2, 1, 2):
        monkeypatch.setattr(THIS, "NUMBER", number)
        for offset in (0, 10):
            unread.step = number
            assert make(offset, unread)().item() == number + offset + 1
    assert traces[1:] == [0, 10, 0, 10]  # The first run finds out that it is a factory.


def test_a_new_default_target_or_post_processor_is_seen(monkeypatch):
    function = tileweave.jit(lambda: writing(1234567), out_idx=0)
    assert function()().item() == 1234567
    monkeypatch.setattr("tileweave._build._recipe._postprocessor", lambda code, target: code.replace("1234567", "7"))
    assert function()().item() == 7
    monkeypatch.setenv("TILEWEAVE_DEFAULT_TARGET", "sim -arch=sm_80")
    assert function().target.arch == "sm_80"


TAKES_OBJECTS = pytest.mark.skipif(torch.__version__ < "2.12", reason="Dynamo takes no object as a constant")


@pytest.mark.parametrize("is_eager", [False, pytest.param(True, marks=TAKES_OBJECTS)])
def test_a_graph_of_torch_compile_is_traced_again_after_a_change(is_eager, device, monkeypatch):
    @tileweave.jit
    def eager(x, config):
        x: T.Tensor[(1,), T.int32]
        with T.Kernel(1, threads=1):
            x[0] = NUMBER + config.number

    def step(x):
        eager(x, config) if is_eager else factory()(x)
        return x + 1

    def counting(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    config, graphs, factory = Plain(), [], tileweave.jit(lambda: writing(NUMBER + config.number))
    torch.compiler.reset()
    compiled = torch.compile(step, fullgraph=True, backend=counting)
    for number, config.number in ((1, 10), (1, 10), (2, 10), (2, 20), (1, 10)):
        monkeypatch.setattr(THIS, "NUMBER", number)
        assert compiled(torch.zeros(1, dtype=torch.int32, device=device)).item() == number + config.number + 1
    assert len(graphs) == 3


def calling_value(prelude):
    @T.prim_func
    def answer(out: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1, prelude=prelude):
            out[0] = T.call_extern("int32", "value")

    return answer


def define_value(path, value):
    path.write_text(f"__device__ int value() {{ return {value}; }}\n")


INCLUDES = {
    "quoted": ('#include "lib/mine.h"', []),
    "searched": ("#include <mine.h>", ["-Ilib"]),
    "nested": ('#include "lib/outer.h"', []),
    "flag": ("", ["-include", "lib/mine.h"]),
    "macro in a flag": ("#include HEADER", ['-DHEADER="lib/mine.h"']),
    "macro": ('#define HEADER "lib/mine.h"\n#include HEADER', []),
    "pasted": ("#define TEXT(x) #x\n#define HEADER(x) TEXT(x.h)\n#include HEADER(mine)", ["-Ilib"]),
    "spaced": ('# /* */ include \\\n "lib/mine.h"', []),
}


@pytest.mark.parametrize("form", INCLUDES)
def test_an_edit_of_a_header_is_seen(form, cache, tmp_path, monkeypatch):
    prelude, flags = INCLUDES[form]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/outer.h").write_text('#include "mine.h"\n')
    function = tileweave.jit(calling_value, out_idx=0, compile_flags=flags)
    for value in (1, 2):
        define_value(tmp_path / "lib/mine.h", value)
        assert function(prelude)().item() == value
        assert function(prelude) is function(prelude)


def test_a_header_that_comes_to_hide_another_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr("tileweave._build._headers._COARSEST_CLOCK_NS", 0)
    (tmp_path / "near").mkdir()
    function = tileweave.jit(calling_value, out_idx=0, compile_flags=[f"-I{tmp_path}/near", f"-I{tmp_path}"])
    for value, path in enumerate(("mine.h", "near/mine.h")):
        define_value(tmp_path / path, value)
        assert function("#include <mine.h>")().item() == value


def test_a_kernel_never_mixes_two_versions_of_a_header(device, tmp_path):
    @T.prim_func
    def fill(out: T.Tensor((128,), "int32")):
        with T.Kernel(1, threads=32, prelude=f'#include "{tmp_path}/mine.h"'):
            value = T.call_extern("int32", "value")
            for i in T.Parallel(128):
                out[i] = value

    define_value(tmp_path / "mine.h", 1)
    kernel, out = tileweave.compile(fill), torch.zeros(129, dtype=torch.int32, device=device)
    define_value(tmp_path / "mine.h", 2)
    kernel(out[:128])
    assert out[0] == 1
    with pytest.raises(RuntimeError, match="a header that it includes has changed"):
        kernel(out[1:])


def test_a_kernel_with_only_the_vendors_headers_is_cached(compiles):
    for _ in range(2):
        tileweave.compile(calling_value("#include <stdint.h>\n__device__ int value() { return 1; }"))
    assert len(compiles) == 1
