"""Types, promotion, operators and scalar functions."""

import math
import operator

import numpy as np
import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, ints, random, refused, run


def value_of(dtype):
    return T.dtype(dtype)()


def elementwise(functions, *inputs, out_dtype=torch.float32):
    """One row of results for each function."""
    n = len(inputs[0])
    x, y = inputs[0], inputs[-1]

    @T.prim_func
    def main(a: T.Tensor((n,), x.dtype), b: T.Tensor((n,), y.dtype), out: T.Tensor((len(functions), n), out_dtype)):
        with T.Kernel(1, threads=64):
            for row, function in enumerate(functions):
                for i in T.Parallel(n):
                    out[row, i] = function(*(a[i], b[i])[: len(inputs)])

    return run(main, x, y.clone(), torch.zeros(len(functions), n, dtype=out_dtype))


def test_a_type_is_its_name():
    assert T.float == T.float32 == "float32" == T.dtype(float) == T.dtype(np.float32) == T.dtype(torch.float32)
    assert T.dtype(np.dtype("uint8")) is T.uint8
    assert (T.bfloat16x2.bits, T.bfloat16x2.lanes, T.bfloat16x2.bytes) == (16, 2, 4)
    assert T.float8_e4m3.as_torch() is torch.float8_e4m3fn
    assert f"{T.half}" == "float16"
    with pytest.raises(tileweave.CompileError, match="'float17' is not a data type"):
        T.dtype("float17")


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("float16", "float32", "float32"),
        ("float64", "float32", "float64"),
        ("float16", "bfloat16", "float32"),
        ("float8_e5m2", "float8_e4m3fn", "float32"),
        ("bfloat16", "float8_e5m2", "bfloat16"),
        ("float8_e4m3fn", "float4_e2m1fn", "float8_e4m3fn"),
        ("float4_e2m1fn", "int64", "float4_e2m1fn"),
        ("bool", "uint8", "uint8"),
        ("uint8", "int32", "int32"),
        ("uint64", "int16", "uint64"),
        ("float32x4", "int32", "float32x4"),
    ],
)
def test_promotion(a, b, expected):
    assert (value_of(a) + value_of(b)).dtype == T.max(value_of(b), value_of(a)).dtype == expected


def test_signed_and_unsigned_integers_add_with_wrapping_but_compare_by_value():
    signed, unsigned = torch.tensor([-1, -1, 5, 2**31 - 1], dtype=torch.int32), [2**32 - 1, 0, 5, 2**31]
    pairs = list(zip(signed.tolist(), unsigned, strict=True))
    ours, theirs = (
        [operator.lt, operator.eq, operator.ge, T.min, T.max],
        [operator.lt, operator.eq, operator.ge, min, max],
    )
    for dtype in (torch.uint32, torch.uint64):
        actual = elementwise(ours, signed, torch.tensor(unsigned).to(dtype), out_dtype=torch.int64)
        assert actual.tolist() == [[function(*pair) for pair in pairs] for function in theirs]
    assert (value_of("int32") + value_of("uint32")).dtype == "uint32"


def test_a_narrow_float_does_not_round_the_integer_that_it_is_promoted_with():
    x, n = torch.tensor([32768, 2048, 0.25]).half(), torch.tensor([65536, 2049, 100000], dtype=torch.int32)
    functions = [lambda x, n: x / 65536, lambda x, n: x < 2049, lambda x, n: x == n, lambda x, n: x / n]
    functions.append(lambda x, n: T.if_then_else(x < 1, 70001, x))
    expected = [x.float() / 65536, x.float() < 2049, x.float() == n, (x.float() / n).half(), [32768, 2048, 70001]]
    assert_equal(elementwise(functions, x, n), torch.stack([torch.as_tensor(row).float() for row in expected]))


def test_float16_and_bfloat16_keep_each_other_s_range_and_digits():
    x, y = torch.tensor([1, 1 + 2**-10]).half(), torch.tensor([2.0**17, 1]).bfloat16()
    functions = [operator.mul, operator.gt, T.max]
    assert_equal(elementwise(functions, x, y), [[2**17, 1 + 2**-10], [0, 1], [2**17, 1 + 2**-10]])


def test_a_float_literal_beyond_float32_keeps_its_value():
    x = torch.tensor([2.0**100, 2.0**-100])
    functions = [lambda x: x / 2.0**150, lambda x: x * 2.0**-160 > 0]
    assert_equal(elementwise(functions, x), [[2.0**-50, 0], [1, 1]])


def test_python_floats_keep_their_digits_on_the_way_to_a_float64():
    @T.prim_func
    def main(x: T.Tensor((2,), T.float64), out: T.Tensor((2, 3), T.float64)):
        with T.Kernel(2, threads=1) as i:
            scale = 0.1 if x[i] > 0 else 0.2
            out[i, 0] = x[i] * scale
            out[i, 1] = (i + 1) * 0.1
            out[i, 2] = T.max(0.3, T.if_then_else(i, 0.7, 0.1))

    actual = run(main, torch.tensor([1, -1], dtype=torch.float64), floats(2, 3, dtype=torch.float64))
    assert actual.tolist() == [[0.1, 0.1, 0.3], [-0.2, 0.2, 0.7]]


def test_uint64_constants_take_their_whole_range():
    golden, values = 0x9E3779B97F4A7C15, [0, 3, 2**63, 2**64 - 1]
    functions = [lambda x: x * golden, lambda x: x ^ (2**64 - 1), lambda x: x // 2**63, lambda x: x % golden]
    functions += [lambda x: x < golden, lambda x: x >= 2**63, lambda x: x > -1]
    actual = elementwise(functions, torch.tensor(values, dtype=torch.uint64), out_dtype=torch.uint64)
    assert actual.tolist() == [[function(x) % 2**64 for x in values] for function in functions]
    assert ((T.uint64(golden) >> 60).value, (T.uint64(golden) // 3).value) == (9, golden // 3)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.int64])
def test_a_shift_by_the_width_or_more_shifts_every_bit_out(dtype):
    bits, counts = dtype.itemsize * 8, [0, 5, 31, 32, 33, 63, 64, 300, 2**32 + 1]
    x = torch.full((len(counts),), -77).to(dtype)
    functions = [lambda x, n: (x >> n).astype(dtype), lambda x, n: (x << n).astype(dtype)]
    left = torch.tensor([-77] * len(counts)) << torch.tensor(counts).clamp(max=bits)
    expected = [[x[0].item() >> n for n in counts], left.to(dtype).tolist()]
    assert elementwise(functions, x, torch.tensor(counts), out_dtype=torch.int64).tolist() == expected


def test_literals_have_types_of_their_own():
    assert (value_of("float16") * 0.5).dtype == "float32"
    assert (2 * value_of("float16")).dtype == "float16"
    assert (value_of("uint8") + 1).dtype == "int32"
    assert (value_of("int32") + 2**31).dtype == "int64"
    assert (np.float32(2) * value_of("float16")).dtype == "float32"


def test_constants_fold_in_their_own_type():
    assert (T.float32(0.1) + 0.2).value == np.float32(0.1) + np.float32(0.2)
    assert (T.float16(2048) + 1).value == 2048
    assert (T.uint8(200) + T.uint8(100)).value == 44
    assert T.float64(0.1).value == 0.1
    assert T.float8_e4m3fn(1e6).value == T.max_value(T.float8_e4m3fn).value == 448
    assert (T.min_value("int8").value, T.max_value("uint64").value) == (-128, 2**64 - 1)
    assert (T.floordiv(-7, 2).value, T.floormod(7, -2).value, T.truncdiv(-7, 2).value) == (-4, -1, -3)
    assert T.float32("-inf").value == (-T.infinity("float32")).value == -math.inf
    assert isinstance(T.ceildiv(7, 2), int)
    assert (T.ceildiv(2**31 - 1, 256), T.ceildiv(2**63 - 1, 2), T.ceildiv(-7, 2)) == (2**23, 2**62, -3)
    assert (T.ceildiv(7, 2), T.align_up(7, 4), T.index_to_coordinates(7, (2, 2, 3))) == (4, 8, [1, 0, 1])


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda: value_of("int32") / 2, "divides integers"),
        (lambda: value_of("float32") // 2, "needs integers"),
        (lambda: value_of("float32") & 1, "needs integers"),
        (lambda: value_of("int32") % 0, "divides by zero"),
        (lambda: value_of("int32") << 32, "shifts out every bit of its int32"),
        (lambda: value_of("uint64") >> 64, "shifts out every bit of its uint64"),
        (lambda: value_of("uint8") / 255, "divides integers"),
        (lambda: value_of("uint64") // -2, "no integer type holds both"),
        (lambda: value_of("float32x2") + value_of("float32x4"), "differ in their lanes"),
        (lambda: T.reinterpret(value_of("float16"), "int32"), "equal sizes"),
        (lambda: T.infinity("int32"), "has no infinity"),
        (lambda: T.popcount(value_of("float32")), "does not take float32"),
        (lambda: T.cast(1.0, "float16", round="up"), "round must be one of"),
        (lambda: T.cast(value_of("float32"), "float16", round="rs"), "needs its random bits"),
        (lambda: T.cast(value_of("float32"), "float16", round="rs", rbits=value_of("uint32x4")), "bits are uint32x4"),
        (lambda: value_of("int32") + 2**64, "does not fit in 64 bits"),
        (lambda: value_of("int32") + "1", "expected a number"),
    ],
)
def test_what_has_no_meaning_is_refused(write, complaint):
    with pytest.raises(tileweave.CompileError, match=complaint):
        write()


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_integer_operators_follow_python(dtype):
    a = torch.arange(-20, 20).repeat(4).to(dtype)
    b = torch.tensor([-7, -1, 3, 8]).repeat_interleave(40).to(dtype)
    shared = [operator.floordiv, operator.mod, operator.xor, operator.lt, operator.ne, lambda x, y: ~x >> (y & 3)]
    ours = [*shared, T.truncdiv, T.truncmod, T.min, lambda x, y: T.abs(x) - -y, lambda x, y: T.pow(x % 5, 3)]
    theirs = [*shared, lambda x, y: x.div(y, rounding_mode="trunc"), torch.fmod, torch.minimum]
    theirs += [lambda x, y: x.abs() + y, lambda x, y: (x % 5) ** 3]
    assert_equal(elementwise(ours, a, b, out_dtype=torch.int64), torch.stack([f(a, b).long() for f in theirs]))


NAMES = "exp exp2 log log2 log10 log1p sqrt rsqrt sin cos tan sinh cosh tanh atan erf sigmoid floor ceil trunc round"


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-5), (torch.float16, 2e-3), (torch.bfloat16, 2e-2), (torch.float64, 1e-12)],
)
def test_math_functions_agree_with_torch(dtype, tolerance):
    x = torch.linspace(0.125, 3.0, 24).to(dtype)
    actual = elementwise([getattr(T, name) for name in NAMES.split()], x, out_dtype=torch.float64)
    expected = torch.stack([getattr(torch, name)(x.double()) for name in NAMES.split()])
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_approximate_functions_are_close():
    x = torch.linspace(0.125, 1.25, 16)
    names = ["exp", "log", "log2", "log10", "sin", "cos", "tan"]
    actual = elementwise([*(getattr(T, f"__{name}") for name in names), T.__exp10, T.exp10], x)
    expected = torch.stack([*(getattr(torch, name)(x) for name in names), 10**x, 10**x])
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_rounding_and_special_values():
    x = torch.tensor([-2.5, -0.5, 0.5, 1.5, 2.5, math.inf, math.nan])
    functions = [
        lambda v: T.round(v, "ties-away-from-zero"),
        lambda v: T.max(v, 1.0),
        lambda v: T.clamp(v, -1, 2),
        lambda v: T.isnan(v) + 2 * T.isinf(v) + 4 * T.isfinite(v),
        lambda v: T.copysign(3, T.min(v, 1)),
    ]
    expected = [
        [-3, -1, 1, 2, 3, math.inf, math.nan],
        [1, 1, 1, 1.5, 2.5, math.inf, 1],
        [-1, -0.5, 0.5, 1.5, 2, 2, -1],
        [4, 4, 4, 4, 4, 2, 1],
        [-3, -3, 3, 3, 3, 3, 3],
    ]
    assert_equal(elementwise(functions, x), expected)


def test_exact_arithmetic_rounds_as_it_is_told():
    one, tiny = torch.tensor([1.0]), torch.tensor([2.0**-30])
    functions = [lambda a, b, mode=mode: T.ieee_add(a, b, mode) for mode in ("rn", "ru", "rd")]
    functions.append(lambda a, b: T.ieee_sub(a, b, rounding_mode="rz"))
    functions.append(lambda a, b: T.cast(a + 2.0**-20, "float16", round="rp"))
    assert_equal(elementwise(functions, one, tiny), [[1], [1 + 2.0**-23], [1], [1 - 2.0**-24], [1 + 2.0**-10]])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_narrowing_rounds_to_nearest_even_and_fp8_saturates(dtype):
    x = torch.cat([torch.linspace(-9, 9, 577), torch.tensor([1e5, -1e5, 1e-4])])
    limit = torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
    assert_equal(elementwise([lambda v: v.astype(dtype)], x)[0], x.clamp(-limit, limit).to(dtype).float())


def test_four_bit_floats_are_packed_two_to_a_byte():
    @T.prim_func
    def main(x: T.Tensor((8, 64), T.float32), y: T.Tensor((8, 64), T.float4_e2m1fn)):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((8, 64), T.float4_e2m1fn)
            for i, j in T.Parallel(8, 64):
                tile[i, j] = x[i, 63 - j]
            T.copy(tile, y)

    codes = random(8, 64, dtype=torch.int64) % 8
    x = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 100])[codes.flip(1)]
    assert_equal(run(main, x, torch.zeros(8, 32, dtype=torch.uint8)), codes[:, ::2] + 16 * codes[:, 1::2])


def test_stochastic_rounding_is_right_on_average():
    @T.prim_func
    def main(x: T.float32, y: T.Tensor((1024,), T.bfloat16)):
        with T.Kernel(1, threads=128):
            T.rng_init(1)
            for i in T.Parallel(1024):
                y[i] = T.cast(x, T.bfloat16, round="rs", rbits=T.rng_rand())

    y = run(main, 1 + 2**-9, floats(1024, dtype=torch.bfloat16))
    assert y.unique().tolist() == [1, 1 + 2**-7]
    assert 0.2 < (y > 1).float().mean() < 0.3


def test_bits():
    x = torch.tensor([0, 1, 0x00F0, -1, 0x3F800000], dtype=torch.int32)
    functions = [T.popcount, T.clz, lambda v: T.reinterpret("float32", v) == 1, lambda v: T.uint32(v) >> 28]
    expected = [[0, 1, 4, 32, 7], [32, 31, 24, 0, 2], [0, 0, 0, 0, 1], [0, 0, 0, 15, 3]]
    assert_equal(elementwise(functions, x, out_dtype=torch.int32), expected)


def test_vectors_load_compute_and_store_lane_by_lane():
    @T.prim_func
    def main(x: T.Tensor((8, 8), T.float16), out: T.Tensor((8, 8), T.float32)):
        with T.Kernel(1, threads=8):
            tx = T.get_thread_binding()
            out[tx, 0:4] = x[tx, 0:8:2] * T.float32x4(1, 2, 3, 4)
            pair = T.float16x2(x[tx, 1], x[tx, 3])
            out[tx, T.Ramp(4, 1, 2)] = T.fma2(pair, T.Broadcast(T.float16(2), 2), T.abs2(pair))
            out[tx, 6:8] = x[tx, 6:8]

    x = random(8, 8, dtype=torch.float16)
    pair = x[:, [1, 3]]
    expected = torch.cat([x[:, ::2] * torch.arange(1, 5), pair * 2 + pair.abs(), x[:, 6:]], 1)
    assert_equal(run(main, x, floats(8, 8)), expected)


def test_dp4a_adds_a_dot_product_of_bytes():
    @T.prim_func
    def main(a: T.Tensor((8, 4), T.int8), b: T.Tensor((8, 4), T.int8), out: T.Tensor((8,), T.int32)):
        with T.Kernel(1, threads=8):
            tx = T.get_thread_binding()
            T.dp4a(a[tx, 0], b[tx, 0], out[tx])

    a, b = random(8, 4, dtype=torch.int8) * 15, random(8, 4, dtype=torch.int8, seed=1) * 15
    assert_equal(run(main, a, b, ints(8)), (a.int() * b.int()).sum(1) - 7)


def test_an_index_must_be_an_integer():
    with refused(r"an index must be an integer, but `x\[0\]` is float32"):

        @T.prim_func
        def main(x: T.Tensor((4,), T.float32)):
            with T.Kernel(1):
                x[x[0]] = 1  # here
