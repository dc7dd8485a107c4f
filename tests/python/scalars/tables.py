"""Tabulates scalar functions over bit patterns, with the evaluator or with a kernel."""

import ml_dtypes
import numpy as np
import torch

import tileweave
import tileweave.language as T
from evaluator import evaluate

NARROW_FLOATS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
NARROW_FLOATS += ["float8_e8m0fnu", "float4_e2m1fn"]
FLOATS = [*NARROW_FLOATS, "float32", "float64"]
INTEGERS = ["int4", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
THREADS = 128


def numpy_type(dtype):
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def values_of(bits, dtype):
    return bits.astype(f"u{numpy_type(dtype).itemsize}").view(numpy_type(dtype))


def bits_of(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def patterns(dtype, count=4096):
    """Every pattern of a type of up to 16 bits. Of a wider one: extremes, numbers near ties, and random ones."""
    width = T.dtype(dtype).bits
    if width <= 16:
        return np.arange(2**width, dtype=np.uint64)
    random = np.random.default_rng(0)
    few_digits = random.integers(-(2**13), 2**13, count) >> random.integers(0, 13, count)
    if "int" in dtype:
        near = bits_of((few_digits << random.integers(0, width - 10, count)).astype(dtype))
        special = np.array([0, 1, np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    else:
        exponents = np.where(
            np.arange(count) % 4 == 0, random.integers(-155, 114, count), random.integers(-30, 12, count)
        )
        near = bits_of(np.ldexp(few_digits, exponents).astype(dtype))
        special = np.array([0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max, 2**31, 2**63, 2**64, 65520], dtype)
    anything = random.integers(0, 2**width, count // 4, dtype=np.uint64)
    return np.concatenate(
        [bits_of(special), near, near[::4] + np.uint64(1), near[1::4] - np.uint64(1), anything]
    ) & np.uint64(2**width - 1)


def _unsigned(dtype, lanes):
    return f"uint{T.dtype(dtype).bits}" + (f"x{lanes}" if lanes > 1 else "")


def as_bits(value, lanes=1):
    if isinstance(value, int):  # What an int32 constant becomes in a macro.
        return value % 2**32
    if value.dtype.startswith("bool"):
        return T.cast(value, "int64")
    return T.cast(T.reinterpret(value, _unsigned(value.dtype, lanes)), "int64")


def _program(functions, dtypes, count, lanes):
    def operand(x, row, start):
        dtype = dtypes[row] + (f"x{lanes}" if lanes > 1 else "")
        bits = x[row, start : start + lanes] if lanes > 1 else x[row, start]
        return T.reinterpret(T.cast(bits, _unsigned(dtype, lanes)), dtype)

    @T.macro
    def store(y, row, start, value):
        if lanes > 1:
            y[row, start : start + lanes] = as_bits(value, lanes)
        else:
            y[row, start] = as_bits(value)

    def store_all(x, y, start):
        for row, function in enumerate(functions):
            store(y, row, start, function(*[operand(x, i, start) for i in range(len(dtypes))]))

    @T.prim_func
    def table(x: T.Tensor((len(dtypes), count), "int64"), y: T.Tensor((len(functions), count), "int64")):
        with T.Kernel(count // (THREADS * lanes), threads=THREADS) as block:
            start = (block * THREADS + T.get_thread_binding()) * lanes
            store_all(x, y, start)

    return table


def tabulate(functions, dtypes, operands, target=None, lanes=1):
    """The bits of each function's results, by a kernel for `target` or, without one, by the evaluator."""
    length = len(operands[0])
    count = -(-length // (THREADS * lanes)) * THREADS * lanes
    x = torch.from_numpy(np.stack([np.resize(operand, count) for operand in operands]).view(np.int64))
    y = torch.zeros(len(functions), count, dtype=torch.int64)
    program = _program(functions, dtypes, count, lanes)
    if target is None:
        evaluate(program, x, y)
    else:
        x, y = (tensor.to("cuda" if target.startswith("cuda") else "cpu") for tensor in (x, y))
        with tileweave.simulation(check_races=False):
            tileweave.compile(program, target=target)(x, y)
    return y.cpu().numpy().view(np.uint64)[:, :length]


def assert_same_bits(got, wanted, dtype, operands, what):
    """Any NaN does for any other."""
    same = got == wanted
    if dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            same |= np.isnan(values_of(got, dtype).astype(np.float64)) & np.isnan(
                values_of(wanted, dtype).astype(np.float64)
            )
    first = np.argmin(same)
    inputs = ", ".join(hex(operand[first]) for operand in operands)
    assert same.all(), f"{what} of {inputs} is {got[first]:#x}, not {wanted[first]:#x}; {(~same).sum()} differ"
