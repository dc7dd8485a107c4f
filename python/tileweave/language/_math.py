"""Scalar functions. Each takes numbers and run-time values alike."""

from __future__ import annotations

import builtins
import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .._core import CastMode, Op, Rounding
from ._dtypes import DType
from ._tracer import builder, error
from ._values import Expr, Node, Size, apply, call, choice, convert, node, nodes, power, select, size, static_int

__all__ = [
    "And",
    "Broadcast",
    "Cast",
    "Not",
    "Or",
    "Ramp",
    "Select",
    "__cos",
    "__exp",
    "__exp10",
    "__ffs",
    "__fns",
    "__ldg",
    "__log",
    "__log2",
    "__log10",
    "__sin",
    "__tan",
    "abs",
    "abs2",
    "acos",
    "acosh",
    "add2",
    "align_up",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "ceil",
    "ceildiv",
    "clamp",
    "clamp_symmetric",
    "clz",
    "copysign",
    "cos",
    "cosh",
    "erf",
    "exp",
    "exp2",
    "exp10",
    "extract_lane",
    "fabs",
    "fast_rcp",
    "floor",
    "floordiv",
    "floormod",
    "fma",
    "fma2",
    "fmod",
    "fmul",
    "hypot",
    "ieee_add",
    "ieee_fdiv",
    "ieee_fmaf",
    "ieee_frcp",
    "ieee_frsqrt",
    "ieee_fsqrt",
    "ieee_mul",
    "ieee_sub",
    "if_then_else",
    "index_to_coordinates",
    "infinity",
    "isfinite",
    "isinf",
    "isnan",
    "ldexp",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max2",
    "max_value",
    "min",
    "min2",
    "min_value",
    "mul2",
    "nearbyint",
    "nextafter",
    "popcount",
    "pow",
    "reinterpret",
    "round",
    "rsqrt",
    "shift_left",
    "shift_right",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "sub2",
    "tan",
    "tanh",
    "trunc",
    "truncdiv",
    "truncmod",
]

CAST_MODES = {
    "": CastMode.DEFAULT,
    "rn": CastMode.NEAREST_EVEN,
    "rz": CastMode.TOWARD_ZERO,
    "rp": CastMode.UP,
    "rm": CastMode.DOWN,
    "rs": CastMode.STOCHASTIC,
}
_ROUNDINGS = {"rn": Rounding.NEAREST_EVEN, "rz": Rounding.TOWARD_ZERO, "ru": Rounding.UP, "rd": Rounding.DOWN}

Function = Callable[..., Expr]
_Named = TypeVar("_Named", bound=Callable[..., Any])


def named(function: _Named, name: str, doc: str) -> _Named:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _call(name: str, args: Sequence[Any], rounding: Rounding = Rounding.NEAREST_EVEN) -> Expr:
    """For the functions whose precision is their point: Python floats take the type of the first other operand."""
    beside = next((arg.dtype for arg in args if isinstance(arg, Expr)), "float32")
    return Expr(Node.call(name, [node(arg, beside) for arg in args], rounding))


def _function(name: str, doc: str) -> Function:
    def function(x: Any, *others: Any, dtype: Any = None) -> Expr:
        return _call(name, (x, *others)) if name.startswith("__") else call(name, x, *others)

    return named(function, name, doc)


def _exact(name: str, operands: int, doc: str) -> Function:
    def function(*args: Any, rounding_mode: str = "rn") -> Expr:
        if len(args) == operands + 1:
            args, rounding_mode = args[:-1], args[-1]
        return _call(name, args, choice("rounding_mode", rounding_mode, _ROUNDINGS))

    return named(function, name, f'{doc}, rounded once: "rn", "rz", "ru" or "rd". Fast math leaves it exact.')


def _operator(name: str, op: Op, doc: str) -> Function:
    def function(a: Any, b: Any, *more: Any, dtype: Any = None) -> Expr:
        return functools.reduce(functools.partial(apply, op), more, apply(op, a, b))

    return named(function, name, doc)


abs = _function("abs", "The magnitude.")
exp = _function("exp", "e to the power x.")
exp2 = _function("exp2", "2 to the power x.")
exp10 = _function("exp10", "10 to the power x.")
log = _function("log", "The natural logarithm.")
log2 = _function("log2", "The logarithm to base 2.")
log10 = _function("log10", "The logarithm to base 10.")
log1p = _function("log1p", "The natural logarithm of 1 + x.")
sqrt = _function("sqrt", "The square root.")
rsqrt = _function("rsqrt", "The reciprocal of the square root.")
sin = _function("sin", "The sine.")
cos = _function("cos", "The cosine.")
tan = _function("tan", "The tangent.")
sinh = _function("sinh", "The hyperbolic sine.")
cosh = _function("cosh", "The hyperbolic cosine.")
tanh = _function("tanh", "The hyperbolic tangent.")
asin = _function("asin", "The arc sine.")
acos = _function("acos", "The arc cosine.")
atan = _function("atan", "The arc tangent.")
atan2 = _function("atan2", "The angle of the point whose y is the first operand, and whose x is the second.")
asinh = _function("asinh", "The inverse of sinh.")
acosh = _function("acosh", "The inverse of cosh.")
atanh = _function("atanh", "The inverse of tanh.")
hypot = _function("hypot", "The square root of x * x + y * y, without overflow on the way.")
erf = _function("erf", "The error function.")
sigmoid = _function("sigmoid", "1 / (1 + exp(-x)).")
floor = _function("floor", "x rounded down, in its own type.")
ceil = _function("ceil", "x rounded up, in its own type.")
trunc = _function("trunc", "x rounded toward zero, in its own type.")
nearbyint = _function("nearbyint", "x rounded to the nearest integer, ties to even, in its own type.")
fmod = _function("fmod", "The remainder of x / y, with the sign of x.")
fma2 = _function("fma", "x * y + z, rounded once.")
isnan = _function("isnan", "Whether x is a NaN.")
isinf = _function("isinf", "Whether x is infinite.")
isfinite = _function("isfinite", "Whether x is neither infinite nor a NaN.")
popcount = _function("popcount", "The number of bits that are set.")
clz = _function("clz", "The number of leading zero bits.")
fast_rcp = _function("fast_rcp", "The hardware's approximation of 1 / x.")
ieee_frsqrt = _function("ieee_frsqrt", "1 / sqrt(x), rounded once to nearest. Fast math leaves it exact.")

__exp = _function("__exp", "The hardware's approximation of exp.")
__exp10 = _function("__exp10", "The hardware's approximation of exp10.")
__log = _function("__log", "The hardware's approximation of log.")
__log2 = _function("__log2", "The hardware's approximation of log2.")
__log10 = _function("__log10", "The hardware's approximation of log10.")
__sin = _function("__sin", "The hardware's approximation of sin.")
__cos = _function("__cos", "The hardware's approximation of cos.")
__tan = _function("__tan", "The hardware's approximation of tan.")

ieee_add = _exact("ieee_add", 2, "x + y")
ieee_sub = _exact("ieee_sub", 2, "x - y")
ieee_mul = _exact("ieee_mul", 2, "x * y")
ieee_fdiv = _exact("ieee_fdiv", 2, "x / y")
ieee_fmaf = _exact("ieee_fmaf", 3, "x * y + z")
ieee_fsqrt = _exact("ieee_fsqrt", 1, "The square root")
ieee_frcp = _exact("ieee_frcp", 1, "1 / x")

min = _operator("min", Op.MIN, "The least of the operands; a NaN is skipped.")
max = _operator("max", Op.MAX, "The greatest of the operands; a NaN is skipped.")
add2 = _operator("add2", Op.ADD, "a + b, lane by lane.")
sub2 = _operator("sub2", Op.SUB, "a - b, lane by lane.")
mul2 = _operator("mul2", Op.MUL, "a * b, lane by lane.")
floordiv = _operator("floordiv", Op.FLOOR_DIV, "a // b: the quotient, rounded down.")
floormod = _operator("floormod", Op.FLOOR_MOD, "a % b: the remainder, with the sign of b.")
truncdiv = _operator("truncdiv", Op.TRUNC_DIV, "The quotient, rounded toward zero as in C.")
truncmod = _operator("truncmod", Op.TRUNC_MOD, "The remainder, with the sign of a as in C.")
shift_left = _operator("shift_left", Op.SHIFT_LEFT, "a << b.")
shift_right = _operator("shift_right", Op.SHIFT_RIGHT, "a >> b; a signed type keeps its sign.")
bitwise_and = _operator("bitwise_and", Op.BIT_AND, "a & b.")
bitwise_or = _operator("bitwise_or", Op.BIT_OR, "a | b.")
bitwise_xor = _operator("bitwise_xor", Op.BIT_XOR, "a ^ b.")
And = _operator("And", Op.AND, "a and b.")
Or = _operator("Or", Op.OR, "a or b.")


def pow(x: Any, y: Any, dtype: Any = None) -> Expr:
    """x ** y: exact for integers, and by multiplication if y is a small constant integer."""
    return power(x, y)


def fma(x: Any, y: Any, z: Any) -> Expr:
    """x * y + z, rounded once to nearest."""
    return ieee_fmaf(x, y, z)


def fmul(x: Any, y: Any) -> Expr:
    """x * y, rounded to nearest, and never fused with an addition."""
    return ieee_mul(x, y)


def ldexp(x: Any, exponent: Any) -> Expr:
    """x * 2 ** exponent, for a whole exponent."""
    value = Expr(node(x)) if "float" in node(x).dtype else convert(x, DType("float32"))
    wide = DType("float64" if value.dtype == "float64" else "float32")
    return call("ldexp", wide(value), wide(exponent)).astype(value.dtype)


def copysign(x: Any, y: Any, dtype: Any = None) -> Expr:
    """The magnitude of x with the sign of y. A float x keeps its type."""
    are_floats = all(isinstance(each, Expr) and "float" in each.dtype for each in (x, y))
    if are_floats and x.dtype != y.dtype and x.dtype.lanes == y.dtype.lanes:
        # Converting y itself would lose the sign of a NaN.
        y = convert(call("copysign", convert(1, y.dtype), y), x.dtype)
    return call("copysign", x, y)


def _exactly(x: Expr) -> Expr:
    """x as a float64. Fast math would flush a denormal float32 on the way, so that is rebuilt from its bits."""
    wide = DType("float64")
    if x.dtype != wide:
        single = Expr(builder().let("", node(convert(x, DType("float32")))))
        bits = reinterpret(single, DType("int32"))
        denormal = copysign(wide(bits & 0x7FFFFF) * 2.0**-149, single)
        x = select(apply(Op.EQUAL, bits & 0x7F800000, 0), denormal, wide(single))
    return Expr(builder().let("", node(x)))


def nextafter(x: Any, toward: Any) -> Expr:
    """The neighbour of x in the direction of `toward`, in the type of x."""
    kind = DType(node(x).dtype)
    if "float" not in kind or kind.bits < 16 or kind.lanes > 1:
        raise error(f"T.nextafter takes floats of 16, 32 or 64 bits, not {kind}")
    # Rounded to the type of x, `toward` might equal it.
    if not isinstance(toward, Expr) or "float" not in toward.dtype:
        toward = convert(toward, DType("float64" if kind.bits == 64 else "float32"))
    start = Expr(builder().let("", node(x)))
    here, there = _exactly(start), _exactly(toward)
    bits = DType(f"uint{kind.bits}")
    grows = apply(Op.EQUAL, here < there, here > 0)
    neighbour = reinterpret(select(grows, reinterpret(start, bits) + bits(1), reinterpret(start, bits) - bits(1)), kind)
    stays = apply(Op.EQUAL, here, there)
    from_zero = reinterpret(reinterpret(copysign(kind(0), there), bits) | select(stays, bits(0), bits(1)), kind)
    stepped = select(apply(Op.EQUAL, here, 0), from_zero, select(stays, start, neighbour))
    return select(Or(isnan(here), isnan(there)), kind(here + there), stepped)


def clamp_symmetric(x: Any, limit: Any) -> Expr:
    """x clipped to [-limit, limit], for a positive limit; a NaN if either is one."""
    return call("clamp_symmetric", x, limit if isinstance(limit, Expr) else convert(limit, DType(node(x).dtype)))


def __ffs(value: Any) -> Expr:
    """The position of the lowest bit that is set, counted from 1; 0 if there is none."""
    return call("__ffs", value).astype("int32")


def __fns(mask: Any, base: Any, offset: Any) -> Expr:
    """The position of the `offset`th set bit of `mask` from bit `base` on, downward if it is negative, as a uint32."""
    return call("__fns", mask, base, offset)


def extract_lane(vector: Any, lane: Any) -> Expr:
    """`vector[lane]`."""
    return Expr(node(vector))[lane]


def bitwise_not(a: Any, dtype: Any = None) -> Expr:
    """~a."""
    return Expr(Node.unary(Op.BIT_NOT, node(a)))


def Not(a: Any) -> Expr:
    """not a."""
    return Expr(Node.unary(Op.NOT, node(a)))


def round(x: Any, rounding_mode: str = "ties-to-even", dtype: Any = None) -> Expr:
    """x rounded to the nearest integer, in its own type. The other mode is "ties-away-from-zero"."""
    modes = {"ties-to-even": "nearbyint", "ties-away-from-zero": "round_away"}
    return call(choice("rounding_mode", rounding_mode, modes), x)


def ceildiv(a: Any, b: Any) -> Any:
    """a / b, rounded up; an int if both are."""
    if isinstance(a, numbers.Integral) and isinstance(b, numbers.Integral) and b:
        return Size(-(-int(a) // int(b)))
    return size(Node.ceil_div(node(a), node(b)))


def align_up(a: Any, b: Any) -> Any:
    """The least multiple of b that is not below a."""
    stride = builtins.abs(b) if isinstance(b, numbers.Integral) else max(b, -b) if b.dtype.startswith("int") else b
    multiple = ceildiv(a, stride) * stride
    return size(node(multiple)) if isinstance(multiple, Expr) else Size(multiple)


def clamp(dst: Any, min_val: Any, max_val: Any) -> Expr:
    """min(max(dst, min_val), max_val)."""
    return min(max(dst, min_val), max_val)


def if_then_else(cond: Any, t: Any, f: Any, dtype: Any = None) -> Expr:
    """t if cond holds, else f. Only the chosen side is evaluated, so it can guard a load."""
    return select(cond, t, f)


def cast(value: Any, dtype: Any, round: str = "", sat: bool = True, rbits: Any = None) -> Expr:
    """Converts. Floats go to integers toward zero and to narrower floats to nearest even; fp8 saturates if `sat`.

    `round` may be "rn", "rz", "rp" or "rm", or "rs" for stochastic rounding by the random bits `rbits`.
    """
    kind, mode = DType(dtype), choice("round", round, CAST_MODES)
    if rbits is not None and mode is not CastMode.STOCHASTIC:
        raise error('`rbits` goes with round="rs"')
    if sat not in (True, False):
        raise error(f"`sat` must be True or False, not {sat!r}")
    if not sat and kind.startswith("float") and kind.bits <= 8:
        if mode not in (CastMode.DEFAULT, CastMode.NEAREST_EVEN):
            raise error(f"a cast to {kind} with round={round!r} always saturates")
        mode = CastMode.UNSATURATED
    return convert(value, kind, mode, rbits)


def Cast(dtype: Any, value: Any) -> Expr:
    """T.cast with the type first."""
    return convert(value, DType(dtype))


def reinterpret(value: Any, dtype: Any = None) -> Expr:
    """The bits of `value` as another type of the same size. The two arguments may come in either order."""
    if isinstance(value, str):
        value, dtype = dtype, value
    return Expr(Node.bit_cast(DType(dtype), node(value)))


def infinity(dtype: Any) -> Expr:
    """Positive infinity."""
    return Expr(Node.infinity(DType(dtype)))


def max_value(dtype: Any) -> Expr:
    """The largest finite value of the type."""
    return Expr(Node.finite_extreme(DType(dtype), True))


def min_value(dtype: Any) -> Expr:
    """The most negative finite value of the type."""
    return Expr(Node.finite_extreme(DType(dtype), False))


def Ramp(base: Any, stride: Any, lanes: int) -> Expr:
    """The vector base, base + stride, base + 2 * stride and so on."""
    return Expr(Node.ramp(node(base), node(stride), static_int(lanes, "the number of lanes")))


def Broadcast(value: Any, lanes: int) -> Expr:
    """A vector with `value` in every lane."""
    count = static_int(lanes, "the number of lanes")
    return convert(value, DType(node(value).dtype + ("" if count == 1 else f"x{count}")))


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The coordinates of the element of `shape` that is `index` in row-major order."""
    coordinates = [size(each) for each in Node.unflatten(node(index), nodes(shape))]
    return [coordinates[0] % shape[0], *coordinates[1:]] if coordinates else []


def __ldg(element: Any) -> Expr:
    """Loads `element`. The compiler itself finds out which tensors can go through the read-only cache."""
    return Expr(node(element))


Select = if_then_else
abs2 = fabs = abs
max2 = max
min2 = min
