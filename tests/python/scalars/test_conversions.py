import functools

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from scalars.tables import (
    FLOATS,
    INTEGERS,
    NARROW_FLOATS,
    as_bits,
    assert_same_bits,
    bits_of,
    numpy_type,
    patterns,
    tabulate,
    values_of,
)

TYPES = FLOATS + INTEGERS


def casts(dtypes, **options):
    return [functools.partial(T.cast, dtype=dtype, **options) for dtype in dtypes]


def check_against_evaluator(functions, results, dtypes, operands, targets):
    wanted = tabulate(functions, dtypes, operands)
    for target, lanes in targets:
        got = tabulate(functions, dtypes, operands, target, lanes)
        for row, result in enumerate(results):
            assert_same_bits(got[row], wanted[row], result, operands, f"on {target}, {result} x {lanes} (row {row})")


@pytest.mark.parametrize("source", NARROW_FLOATS)
def test_the_evaluator_widens_as_ml_dtypes_does(source):
    x = patterns(source)
    (got,) = tabulate(casts(["float32"]), [source], [x])
    with np.errstate(invalid="ignore"):
        assert_same_bits(got, bits_of(values_of(x, source).astype(np.float32)), "float32", [x], "widening")


@pytest.mark.parametrize("result", NARROW_FLOATS)
def test_the_evaluator_narrows_as_ml_dtypes_does(result):
    values = values_of(patterns("float32"), "float32")
    # ml_dtypes has its own ideas about what these two formats cannot hold.
    if result == "float8_e8m0fnu":
        values = values[values >= 2.0**-126]
    if result == "float4_e2m1fn":
        values = values[~np.isnan(values)]
    (got,) = tabulate(casts([result], sat=False), ["float32"], [bits_of(values)])
    with np.errstate(all="ignore"):
        assert_same_bits(got, bits_of(values.astype(numpy_type(result))), result, [bits_of(values)], "narrowing")


@pytest.mark.parametrize("source", TYPES)
def test_scalar_and_vector_casts_give_the_bits_of_the_evaluator(source, target):
    results = [*TYPES, "bool"]
    targets = [(target, 1), (target, 4)] + [(f"{target} -arch=sm_80", 2)] * ("8_" in source or source == "float32")
    check_against_evaluator(casts(results), results, [source], [patterns(source)], targets)


@pytest.mark.parametrize("source", ["float32", "float64", "int32", "uint64"])
def test_casts_round_in_the_direction_that_is_asked_for(source, target):
    results = [*NARROW_FLOATS, "float32", "int32", "int64"]
    functions = [cast for mode in ["rn", "rz", "rp", "rm"] for cast in casts(results, round=mode)]
    functions += casts(results, sat=False)
    targets = [(target, 2), (f"{target} -arch=sm_80", 1)][: 2 if source == "float32" else 1]
    check_against_evaluator(functions, results * 5, [source], [patterns(source, 1024)], targets)


def test_stochastic_rounding_gives_the_bits_of_the_evaluator(target):
    x = patterns("float32")
    noise = np.random.default_rng(1).integers(0, 2**32, len(x), dtype=np.uint64)
    functions = [lambda a, b, dtype=dtype: T.cast(a, dtype, round="rs", rbits=b) for dtype in NARROW_FLOATS]
    check_against_evaluator(functions, NARROW_FLOATS, ["float32", "uint32"], [x, noise], [(target, 1)])


def test_stochastic_rounding_is_unbiased(target):
    noise = np.arange(2**16, dtype=np.uint64)
    x = np.full_like(noise, bits_of(np.array([1.001], np.float32))[0])
    (got,) = tabulate(
        [lambda a, b: T.cast(a, "bfloat16", round="rs", rbits=b)], ["float32", "uint32"], [x, noise], target
    )
    assert values_of(got, "bfloat16").astype(np.float64).mean() == np.float32(1.001)


@pytest.mark.parametrize("source", ["float32", "int32"])
def test_a_folded_cast_gives_the_bits_of_one_at_run_time(source, target, device):
    x = patterns(source)[:24]
    constants = [T.cast(value.item(), source) for value in values_of(x, source)]

    @T.macro
    def store(y, row, column, value):
        y[row, column] = as_bits(value)

    def store_all(y):
        for row, result in enumerate(TYPES):
            for column, constant in enumerate(constants):
                store(y, row, column, T.cast(constant, result))

    @T.prim_func
    def folded(y: T.Tensor((len(TYPES), len(x)), "int64")):
        with T.Kernel(1, threads=1):
            store_all(y)

    y = torch.zeros(len(TYPES), len(x), dtype=torch.int64, device=device)
    tileweave.compile(folded, target=target)(y)
    for got, wanted, result in zip(
        y.cpu().numpy().view(np.uint64), tabulate(casts(TYPES), [source], [x]), TYPES, strict=True
    ):
        assert_same_bits(got, wanted, result, [x], f"a constant {result}")
