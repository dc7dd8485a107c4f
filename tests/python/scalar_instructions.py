"""Scalar PTX instructions by family, with inputs for them and, for most, what the PTX manual says they give."""

import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
INTEGERS = ["u16", "s16", "u32", "s32", "u64", "s64"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]


@dataclass(frozen=True)
class Case:
    """`text` is an opcode, or whole PTX in which %0 is the result. The input type "n" is a small number."""

    text: str
    result: str
    inputs: tuple
    reference: Callable | None = None  # On Python numbers. It may return None where the result is unspecified.
    tolerance: tuple | None = None  # Relative and absolute, for an approximate instruction.
    limit: float | None = None  # The largest input for which the tolerance holds.


def width(kind):
    element, _, count = kind.partition("x")
    bits = np.dtype(FLOATS[element]).itemsize * 8 if element in FLOATS else int(element[1:] or 32)
    return bits * int(count or 1)


def is_float(kind):
    return kind.partition("x")[0] in FLOATS


def decode(kind, bits):
    """The numbers that an array of bit patterns stands for; a row for each element of a packed type."""
    element = kind.partition("x")[0]
    raw = bits.astype(f"u{width(kind) // 8}")
    if element in FLOATS:
        with np.errstate(invalid="ignore"):
            return raw.view(FLOATS[element]).astype(np.float64).reshape(len(bits), -1).T
    return raw.view(f"{'i' if kind[0] == 's' else 'u'}{width(kind) // 8}")[None]


def samples(kind, count, position):
    """Edge values, arranged so that two inputs cover every pair of them, and then random ones."""
    rng = np.random.default_rng([position, width(kind)])
    if kind.endswith("x2"):
        low, high = samples(kind[:-2], count, position), samples(kind[:-2], count, position + 3)
        return low | high << np.uint64(width(kind) // 2)
    bits = rng.integers(0, 2 ** width(kind), count, dtype=np.uint64)
    if kind == "n":
        return bits % np.uint64(70)
    if kind in FLOATS:
        info = ml_dtypes.finfo(FLOATS[kind])
        limits = [float(x) for x in (info.max, info.smallest_normal, info.smallest_subnormal)]
        edges = [0.0, 1.0, 0.5, 2.5, 1 + float(info.eps), math.inf, *limits]
        moderate = rng.normal(size=count) * 2.0 ** rng.choice([0, 0, 3, 8, -16, 15, 31, 63], count)
        with np.errstate(all="ignore"):
            edges, moderate = (
                np.array(x).astype(FLOATS[kind]).view(f"u{width(kind) // 8}")
                for x in ([*edges, *(-x for x in edges), math.nan], moderate)
            )
        bits[count // 2 :] = moderate[count // 2 :]
    else:
        top = 2 ** (width(kind) - 1)
        edges = np.array([0, 1, 2, 31, 127, 128, top - 1, top, top + 1, 2 * top - 2, 2 * top - 1], np.uint64)
        bits[count // 2 :] >>= rng.integers(0, width(kind), count - count // 2, dtype=np.uint64)
    index = np.arange(len(edges) ** 2)
    bits[: len(index)] = edges[[index % len(edges), index // len(edges), index * 7 // 3 % len(edges)][position % 3]]
    return bits


def rounded(value, kind, rounding):
    """An exact value, rounded once to a float type."""
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return value
    info, value = ml_dtypes.finfo(FLOATS[kind]), Fraction(value)
    if value == 0:
        return 0.0
    exponent = value.numerator.bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[rounding](value / unit) * unit
    if abs(result) <= Fraction(float(info.max)):
        return float(result)
    overflows = rounding in ("rn", "rp" if value > 0 else "rm")
    return (math.inf if overflows else float(info.max)) * (1 if value > 0 else -1)


def exactly(operation, kind, rounding):
    def reference(*inputs):
        if not all(map(math.isfinite, inputs)) or (operation is operator.truediv and inputs[1] == 0):
            return None
        return rounded(operation(*map(Fraction, inputs)), kind, rounding)

    return reference


def _quotient(a, b):
    return None if b == 0 else math.trunc(Fraction(a, b))


def _integer():
    for t in INTEGERS:
        n, wide = width(t), f"{t[0]}{2 * width(t)}"
        for name, reference in [("add", operator.add), ("sub", operator.sub), ("min", min), ("max", max)]:
            yield Case(f"{name}.{t}", t, (t, t), reference)
        yield Case(f"mul.lo.{t}", t, (t, t), operator.mul)
        yield Case(f"mul.hi.{t}", t, (t, t), lambda a, b, n=n: a * b >> n)
        yield Case(f"mad.lo.{t}", t, (t, t, t), lambda a, b, c: a * b + c)
        yield Case(f"mad.hi.{t}", t, (t, t, t), lambda a, b, c, n=n: (a * b >> n) + c)
        yield Case(f"div.{t}", t, (t, t), _quotient)
        yield Case(f"rem.{t}", t, (t, t), lambda a, b: None if b == 0 else a - b * _quotient(a, b))
        yield Case(f"sad.{t}", t, (t, t, t), lambda a, b, c: abs(a - b) + c)
        if n < 64:
            yield Case(f"mul.wide.{t}", wide, (t, t), operator.mul)
            yield Case(f"mad.wide.{t}", wide, (t, t, wide), lambda a, b, c: a * b + c)
        if t[0] == "s":
            yield Case(f"neg.{t}", t, (t,), operator.neg)
            yield Case(f"abs.{t}", t, (t,), abs)
    yield Case("add.sat.s32", "s32", ("s32", "s32"), lambda a, b: min(max(a + b, -(2**31)), 2**31 - 1))
    yield Case(
        "{ .reg .u32 t; add.cc.u32 t, %1, %2; addc.u32 %0, %3, 0; }",
        "u32",
        ("u32",) * 3,
        lambda a, b, c: c + (a + b >> 32),
    )
    yield Case(
        "{ .reg .u32 t; sub.cc.u32 t, %1, %2; subc.u32 %0, %3, 0; }", "u32", ("u32",) * 3, lambda a, b, c: c - (a < b)
    )
    yield Case(
        "{ .reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0; }",
        "u32",
        ("u32",) * 3,
        lambda a, b, c: a * b + c >> 32,
    )
    for t in ("u32", "s32"):
        yield from (Case(f"mul24.{half}.{t}", t, (t, t)) for half in ("lo", "hi"))
        yield from (Case(f"{name}.{t}.s32", "s32", (t, "s32", "s32")) for name in ("dp4a", "dp2a.lo", "dp2a.hi"))


def _permute(a, b, selectors):
    picked = [((b << 32 | a) >> 8 * (selectors >> 4 * i & 7) & 255, selectors >> 4 * i & 8) for i in range(4)]
    return sum(((byte >> 7) * 255 if sign else byte) << 8 * i for i, (byte, sign) in enumerate(picked))


def _bits():
    for n in (16, 32, 64):
        b, u, s = f"b{n}", f"u{n}", f"s{n}"
        for name, reference in [("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)]:
            yield Case(f"{name}.{b}", u, (u, u), reference)
        yield Case(f"not.{b}", u, (u,), operator.invert)
        yield Case(f"cnot.{b}", u, (u,), operator.not_)
        yield Case(f"shl.{b}", u, (u, "n"), operator.lshift)
        yield from (Case(f"shr.{t}", t, (t, "n"), operator.rshift) for t in (u, s))
        if n == 16:
            continue
        yield Case(f"popc.{b}", "u32", (u,), int.bit_count)
        yield Case(f"clz.{b}", "u32", (u,), lambda a, n=n: n - a.bit_length())
        yield Case(f"brev.{b}", u, (u,), lambda a, n=n: int(f"{a:0{n}b}"[::-1], 2))
        yield Case(f"bfi.{b}", u, (u, u, "n", "n"), lambda a, b, at, n: b ^ (b ^ a << at) & (2**n - 1) << at)
        yield Case(f"bfe.{u}", u, (u, "n", "n"), lambda a, at, n: a >> at & 2**n - 1)
        yield Case(
            f"bfe.{s}", s, (s, "n", "n"), lambda a, at, n: n and (a >> at & 2**n - 1 ^ 2 ** (n - 1)) - 2 ** (n - 1)
        )
        for t in (u, s):
            yield Case(f"bfind.{t}", "s32", (t,), lambda a: max(a, ~a).bit_length() - 1)
            yield Case(f"bfind.shiftamt.{t}", "s32", (t,))
    for mode, amount in [("wrap", lambda n: n % 32), ("clamp", lambda n: min(n, 32))]:
        yield Case(
            f"shf.l.{mode}.b32", "u32", ("u32", "u32", "n"), lambda a, b, n, f=amount: (b << 32 | a) << f(n) >> 32
        )
        yield Case(f"shf.r.{mode}.b32", "u32", ("u32", "u32", "n"), lambda a, b, n, f=amount: (b << 32 | a) >> f(n))
        yield Case(f"bmsk.{mode}.b32", "u32", ("n", "n"), lambda at, n, f=amount: 2 ** f(n) - 1 << f(at))
        yield from (Case(f"szext.{mode}.{t}", t, (t, "n")) for t in ("u32", "s32"))
    yield Case("prmt.b32", "u32", ("u32",) * 3, _permute)
    yield from (Case(f"prmt.b32.{mode}", "u32", ("u32",) * 3) for mode in ("f4e", "b4e", "rc8", "ecl", "ecr", "rc16"))
    yield Case("lop3.b32 %0, %1, %2, %3, 0xea;", "u32", ("u32",) * 3, lambda a, b, c: a & b | c)
    yield Case("lop3.b32 %0, %1, %2, %3, 0x1e;", "u32", ("u32",) * 3, lambda a, b, c: a ^ (b | c))
    yield Case(
        "{ .reg .b16 x, y; mov.b32 {x, y}, %1; mov.b32 %0, {y, x}; }", "u32", ("u32",), lambda a: a << 16 | a >> 16
    )


def _ignoring_nan(pick):
    return lambda a, b: b if math.isnan(a) else a if math.isnan(b) else pick(a, b)


def _arithmetic():
    operations = [
        ("add", operator.add, 2),
        ("sub", operator.sub, 2),
        ("mul", operator.mul, 2),
        ("fma", lambda a, b, c: a * b + c, 3),
    ]
    for t in ("f32", "f64", "f16", "bf16", "f16x2", "bf16x2"):
        element, is_wide = t.partition("x")[0], t in ("f32", "f64")
        for rounding in ROUNDINGS if is_wide else ["rn"]:
            for name, operation, count in operations + [("div", operator.truediv, 2)] * is_wide:
                yield Case(f"{name}.{rounding}.{t}", t, (t,) * count, exactly(operation, element, rounding))
            yield from (Case(f"{name}.{rounding}.{t}", t, (t,)) for name in ("sqrt", "rcp") if is_wide)
        yield Case(f"min.{t}", t, (t, t), _ignoring_nan(min))
        yield Case(f"max.{t}", t, (t, t), _ignoring_nan(max))
        yield Case(f"neg.{t}", t, (t,), operator.neg)
        yield Case(f"abs.{t}", t, (t,), abs)
        if t != "f64":
            yield Case(
                f"max.NaN.{t}", t, (t, t), lambda a, b: math.nan if math.isnan(a) or math.isnan(b) else max(a, b)
            )
            yield Case(f"min.xorsign.abs.{t}", t, (t, t))
        if element in ("f32", "f16"):
            for modifier in ("ftz", "sat"):
                yield from (Case(f"{name}.rn.{modifier}.{t}", t, (t,) * count) for name, _, count in operations)
        yield (
            Case(f"copysign.{t}", t, (t, t), lambda a, b: math.copysign(b, a))
            if is_wide
            else Case(f"fma.rn.relu.{t}", t, (t,) * 3)
        )


def _approximate():
    functions = {
        "ex2": np.exp2,
        "lg2": np.log2,
        "rcp": np.reciprocal,
        "sqrt": np.sqrt,
        "rsqrt": lambda a: 1 / np.sqrt(a),
    }
    for (name, function), ftz in itertools.product(functions.items(), ("", ".ftz")):
        absolute = 2**-21 if name == "lg2" else 2**-126
        reference = None if ftz else function
        yield Case(f"{name}.approx{ftz}.f32", "f32", ("f32",), reference, (2**-21, absolute))
    yield Case("sin.approx.f32", "f32", ("f32",), math.sin, (0, 2**-20), math.pi)
    yield Case("cos.approx.f32", "f32", ("f32",), math.cos, (0, 2**-20), math.pi)
    yield Case("tanh.approx.f32", "f32", ("f32",), math.tanh, (2**-10, 2**-126))
    yield Case("div.full.f32", "f32", ("f32", "f32"), np.divide, (2**-21, 2**-126))
    yield Case("div.approx.f32", "f32", ("f32", "f32"), np.divide, (2**-21, 2**-126), 2.0**126)
    yield Case("rsqrt.approx.f64", "f64", ("f64",), functions["rsqrt"], (2**-40, 0))
    yield Case("rcp.approx.ftz.f64", "f64", ("f64",), None, (2**-18, 2**-1021))
    for t in ("f16", "f16x2"):
        yield Case(f"ex2.approx.{t}", t, (t,), np.exp2, (2**-9, 2**-24))
        yield Case(f"tanh.approx.{t}", t, (t,), math.tanh, (0, 2**-10))
    yield Case("ex2.approx.ftz.bf16", "bf16", ("bf16",), np.exp2, (2**-6, 2**-126))


def _comparison():
    relations = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
    for t, (name, relation) in itertools.product([*INTEGERS, "f32", "f64", "f16", "bf16"], relations.items()):
        for suffix in ("", "u") if is_float(t) else ("",):

            def reference(a, b, relation=relation, unordered=bool(suffix)):
                return unordered if math.isnan(a) or math.isnan(b) else relation(a, b)

            yield Case(
                f"{{ .reg .pred p; setp.{name}{suffix}.{t} p, %1, %2; selp.u32 %0, 1, 0, p; }}",
                "u32",
                (t, t),
                reference,
            )
    both = "{ .reg .pred p, q; setp.gt.s32 q, %3, 0; setp.lt.xor.f32 p|q, %1, %2, !q;"
    both += " selp.u32 %0, 1, 0, p; @q add.u32 %0, %0, 2; }"
    yield Case(both, "u32", ("f32", "f32", "s32"), lambda a, b, c: 1 if (a < b) != (c <= 0) else 2)
    yield Case("set.lt.u32.f32", "s32", ("f32", "f32"), lambda a, b: -(a < b))
    yield Case("set.ge.f32.s32", "f32", ("s32", "s32"), lambda a, b: float(a >= b))
    yield Case("set.gt.f16x2.f16x2", "f16x2", ("f16x2", "f16x2"), lambda a, b: float(a > b))
    yield Case("set.eq.u32.bf16x2", "u32", ("bf16x2", "bf16x2"))
    yield Case("slct.u32.s32", "u32", ("u32", "u32", "s32"), lambda a, b, c: a if c >= 0 else b)
    for name in ("finite", "infinite", "number", "notanumber", "normal", "subnormal"):
        yield Case(f"{{ .reg .pred p; testp.{name}.f32 p, %1; selp.u32 %0, 1, 0, p; }}", "u32", ("f32",))


def _clamped(value, kind):
    low = -(2 ** (width(kind) - 1)) if kind[0] == "s" else 0
    return min(max(value, low), low + 2 ** width(kind) - 1)


def _conversion():
    to_integer = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
    for to, source in itertools.permutations(INTEGERS, 2):
        yield Case(f"cvt.{to}.{source}", to, (source,), int)
        if width(to) < width(source):
            yield Case(f"cvt.sat.{to}.{source}", to, (source,), lambda a, to=to: _clamped(a, to))
    yield Case("cvt.s32.s8", "s32", ("u32",), lambda a: (a & 255 ^ 128) - 128)
    yield Case("cvt.pack.sat.s16.s32", "u32", ("s32", "s32"))
    yield Case("cvt.pack.sat.u8.s32.b32", "u32", ("s32", "s32", "u32"))
    for real, whole in itertools.product(("f16", "bf16", "f32", "f64"), INTEGERS):
        for rounding in ROUNDINGS:
            yield Case(f"cvt.{rounding}.{real}.{whole}", real, (whole,), lambda a, t=real, r=rounding: rounded(a, t, r))
        for rounding, function in to_integer.items():

            def reference(a, whole=whole, function=function):
                return None if math.isnan(a) else _clamped(a if math.isinf(a) else function(a), whole)

            yield Case(f"cvt.{rounding}.{whole}.{real}", whole, (real,), reference)
    for real, (rounding, function) in itertools.product(("f16", "f32", "f64"), to_integer.items()):
        yield Case(
            f"cvt.{rounding}.{real}.{real}", real, (real,), lambda a, f=function: float(f(a)) if math.isfinite(a) else a
        )
    for narrow, wide in [("f16", "f32"), ("bf16", "f32"), ("f16", "f64"), ("bf16", "f64"), ("f32", "f64")]:
        yield Case(f"cvt.{wide}.{narrow}", wide, (narrow,), float)
        for rounding in ROUNDINGS:
            yield Case(
                f"cvt.{rounding}.{narrow}.{wide}", narrow, (wide,), lambda a, t=narrow, r=rounding: rounded(a, t, r)
            )
    yield Case("cvt.sat.f32.f32", "f32", ("f32",), lambda a: min(a, 1.0) if a > 0 else 0.0)
    yield Case("cvt.ftz.f32.f32", "f32", ("f32",), lambda a: 0.0 if abs(a) < 2**-126 else a)
    yield from (Case(f"cvt.{rounding}.tf32.f32", "f32", ("f32",)) for rounding in ("rna", "rn", "rz"))
    for t in ("f16", "bf16"):
        yield Case(
            f"cvt.rn.{t}x2.f32", f"{t}x2", ("f32", "f32"), lambda a, b, t=t: [rounded(x, t, "rn") for x in (b, a)]
        )
        yield from (
            Case(f"cvt.{modifiers}.{t}x2.f32", f"{t}x2", ("f32", "f32"))
            for modifiers in ("rz", "rn.relu", "rn.satfinite")
        )
    for t, largest in [("e4m3", 448), ("e5m2", 57344)]:

        def narrowed(a, t=t, largest=largest):
            return a if math.isnan(a) else rounded(min(max(a, -largest), largest), t, "rn")

        yield Case(f"cvt.rn.satfinite.{t}x2.f32", f"{t}x2", ("f32", "f32"), lambda a, b, f=narrowed: [f(b), f(a)])
        yield Case(f"cvt.rn.satfinite.{t}x2.f16x2", f"{t}x2", ("f16x2",), narrowed)
        yield Case(f"cvt.rn.f16x2.{t}x2", "f16x2", (f"{t}x2",), float)


FAMILIES = {
    family.__name__[1:]: list(family())
    for family in (_integer, _bits, _arithmetic, _approximate, _comparison, _conversion)
}
