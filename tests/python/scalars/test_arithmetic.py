import functools
import operator

import numpy as np
import pytest

import tileweave.language as T
from scalars.tables import FLOATS, INTEGERS, assert_same_bits, bits_of, patterns, tabulate, values_of

COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne]


def pairs(dtype):
    """All pairs of a type of up to 8 bits. Otherwise, some that are unrelated and some that are neighbours."""
    x = patterns(dtype)
    if len(x) <= 256:
        return [np.repeat(x, len(x)), np.tile(x, len(x))]
    x = np.concatenate([x[:: len(x) // 64], x[:: 1 + len(x) // 2**14 * 2]])
    return [np.tile(x, 2), np.concatenate([np.random.default_rng(0).permutation(x), np.roll(x, 1)])]


def check_against_evaluator(functions, dtype, operands, targets):
    dtypes = [dtype] * len(operands)
    wanted = tabulate(functions, dtypes, operands)
    for target, lanes in targets:
        got = tabulate(functions, dtypes, operands, target, lanes)
        for row, function in enumerate(functions):
            what = f"on {target}, {getattr(function, '__name__', function)} x {lanes}"
            assert_same_bits(got[row], wanted[row], "bool" if function in COMPARISONS else dtype, operands, what)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_evaluator_computes_floats_as_numpy_does(dtype):
    operands = pairs(dtype)
    functions = [operator.add, operator.sub, operator.mul, operator.truediv]
    for function, got in zip(functions, tabulate(functions, [dtype] * 2, operands), strict=True):
        with np.errstate(all="ignore"):
            wanted = function(*(values_of(bits, dtype) for bits in operands))
        assert_same_bits(got, bits_of(wanted), dtype, operands, function.__name__)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations_give_the_bits_of_the_evaluator(dtype, target):
    def negated(a, b):
        return -a

    def magnitude(a, b):
        return T.abs(a)

    functions = [operator.add, operator.sub, operator.mul, operator.truediv, T.min, T.max, negated, magnitude]
    targets = [(target, 1), (target, 4)] + [(f"{target} -arch=sm_80", 2)] * (dtype == "bfloat16")
    check_against_evaluator(functions + COMPARISONS, dtype, pairs(dtype), targets)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_exact_functions_round_as_they_are_asked_to(dtype, target):
    def rounded(function, arity, mode):
        def apply(*operands):
            return function(*operands[:arity], rounding_mode=mode)

        apply.__name__ = f"{function.__name__} {mode}"
        return apply

    exact = [(T.ieee_add, 2), (T.ieee_sub, 2), (T.ieee_mul, 2), (T.ieee_fdiv, 2), (T.ieee_fmaf, 3)]
    exact += [(T.ieee_fsqrt, 1), (T.ieee_frcp, 1)]
    functions = [rounded(function, arity, mode) for function, arity in exact for mode in ["rn", "rz", "ru", "rd"]]
    a, b = (operand[::5] for operand in pairs(dtype))
    check_against_evaluator(functions, dtype, [a, b, np.roll(a, 3)], [(target, 2)])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations_give_the_bits_of_the_evaluator(dtype, target):
    width = T.dtype(dtype).bits
    a, b = pairs(dtype)
    functions = [operator.and_, operator.or_, operator.xor, T.min, T.max, *COMPARISONS]
    functions += [lambda a, b: ~a, lambda a, b: T.popcount(a), lambda a, b: T.clz(a)]
    functions += [lambda a, b: a << (b & T.cast(width - 1, dtype)), lambda a, b: a >> (b & T.cast(width - 1, dtype))]
    check_against_evaluator(functions, dtype, [a, b], [(target, 1), (target, 4)])

    if dtype in ("int32", "int64"):  # These must not overflow.
        a, b = (bits_of(values_of(bits, dtype) >> (width // 2 + 1)) for bits in (a, b))
    functions = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, T.truncdiv, T.truncmod]
    functions += [lambda a, b: -a, lambda a, b: T.abs(a)]
    functions += [lambda a, b, f=f, c=c: f(a, T.cast(c, dtype)) for f in functions[3:7] for c in (3, 4)]
    check_against_evaluator(functions, dtype, [a[b != 0], b[b != 0]], [(target, 1), (target, 4)])


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_the_evaluator_divides_as_numpy_does(dtype):
    a, b = pairs(dtype)
    operands = [a[b != 0], b[b != 0]]
    functions = [operator.floordiv, operator.mod]
    for function, got in zip(functions, tabulate(functions, [dtype] * 2, operands), strict=True):
        with np.errstate(over="ignore"):
            wanted = function(*(values_of(bits, dtype) for bits in operands))
        assert_same_bits(got, bits_of(wanted), dtype, operands, function.__name__)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2**-10), ("float32", 2**-20), ("float64", 2**-48)])
def test_math_functions_are_within_a_few_units_of_the_evaluator(dtype, tolerance, target):
    names = (
        "exp exp2 exp10 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh atan erf sigmoid floor ceil trunc"
    )
    functions = {name: lambda a, b, name=name: getattr(T, name)(a) for name in [*names.split(), "nearbyint", "round"]}
    functions |= {"fmod": T.fmod, "copysign": T.copysign, "pow": T.pow}
    functions["round away"] = lambda a, b: functools.partial(T.round, rounding_mode="ties-away-from-zero")(a)
    a = np.concatenate([np.arange(-8, 8, 0.5), np.random.default_rng(0).normal(0, 2, 200), [np.inf, -np.inf, np.nan]])
    operands = [bits_of(a.astype(dtype)), bits_of(np.roll(a, 7).astype(dtype))]
    got, wanted = (tabulate(list(functions.values()), [dtype] * 2, operands, where) for where in (target, None))
    for row, name in enumerate(functions):
        np.testing.assert_allclose(
            values_of(got[row], dtype), values_of(wanted[row], dtype), tolerance, np.finfo(dtype).tiny, err_msg=name
        )


@pytest.mark.parametrize("other", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_copysign_changes_only_the_sign_and_takes_that_of_a_nan(dtype, other, target):
    x, width = patterns(dtype), T.dtype(other).bits
    negative = np.arange(len(x)) % 3 == 0
    nans = np.where(negative, np.uint64(2**width - 1), np.uint64(2 ** (width - 1) - 1)).astype(f"uint{width}")
    (got,) = tabulate([T.copysign], [dtype, other], [x, nans], target)
    np.testing.assert_array_equal(got, x & 0x7FFF | negative.astype(np.uint16) << 15)
