"""Printing, assertions, extern code and random numbers."""

from __future__ import annotations

from typing import Any

from .. import _core
from ._dtypes import DType
from ._tracer import builder, error, tracer
from ._values import Buffer, Expr, Region, choice, node, operand, optional_node, static_int

__all__ = [
    "call_extern",
    "call_pure_extern",
    "device_assert",
    "evaluate",
    "import_source",
    "print",
    "rng_init",
    "rng_rand",
    "rng_rand_float",
]

_GENERATORS = dict.fromkeys(("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t"))


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Prints a value, a buffer or just `msg`, from every thread that gets here.

    A shared buffer or a fragment is printed once, by lane 0 of the named warp.
    """
    if isinstance(obj, Buffer | Region):
        warp = static_int(warp_group_id, "warp_group_id") * 4 + static_int(warp_id, "warp_id")
        builder().print_tile(str(msg), operand(obj), warp)
    elif isinstance(obj, str):
        builder().print_value(f"{msg} {obj}" if msg else obj, optional_node(None))
    else:
        builder().print_value(str(msg), optional_node(obj))


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the kernel, with `msg` and this line, unless `condition` holds."""
    test = node(condition)
    builder().device_assert(test, str(msg) or str(test))


def import_source(source: str | None = None) -> None:
    """Places CUDA text ahead of the kernel."""
    if source:
        builder().import_source(str(source))


def call_extern(*args: Any, dtype: Any = None) -> Any:
    """`call_extern(dtype, name, *args)` calls a CUDA function. The type "handle" means that it returns nothing."""
    if len(args) > 1 and isinstance(args[1], str):
        dtype, args = args[0], args[1:]
    if not args or not isinstance(args[0], str) or dtype is None:
        raise error("T.call_extern takes the type of the result, the function's name, and its arguments")
    operands = [(arg.data if isinstance(arg, Buffer) else arg) for arg in args[1:]]
    kind = DType("handle" if dtype in ("", "void") else dtype)
    result = builder().call_extern(kind, args[0], [node(arg) for arg in operands])
    return Expr(result) if result else None


def evaluate(value: Any) -> None:
    """Does nothing more than writing `value` does: whatever has an effect takes it where it is called."""


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str = "curandStatePhilox4_32_10_t") -> None:
    """Starts each thread's stream of random numbers: number `off` of sequence `seq`, by default the thread's own."""
    choice("generator", generator, _GENERATORS)
    tracer().random_stream = _core.RandomStream(builder(), node(seed), optional_node(seq), node(off))


def _stream() -> _core.RandomStream:
    stream = tracer().random_stream
    if stream is None:
        raise error("random numbers need T.rng_init first, in the same kernel")
    return stream


def rng_rand() -> Expr:
    """The next uint32 of the thread's stream."""
    return Expr(_stream().next_word(builder()))


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Expr:
    """The next float of the thread's stream, with 32 or 64 bits: "uniform" on (0, 1], or "normal"."""
    draw = choice("dist", dist, {"uniform": _stream().uniform, "normal": _stream().normal})
    return Expr(draw(builder(), choice("bit", bit, {32: "float32", 64: "float64"})))


call_pure_extern = call_extern
