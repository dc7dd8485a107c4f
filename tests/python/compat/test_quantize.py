"""`tilelang.quantize`: what the host packs, a kernel decodes."""

import pytest
import torch

import tileweave.language as T
from kernel_runner import assert_equal, run
from tileweave.compat._quantize import _scalars
from tileweave.compat._quantize._decoders import get_lop3_intrin_group, get_mxfp_intrin_group
from tileweave.compat._quantize._packing import gen_quant4, general_compress, interleave_weight

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def decoded(decoder, packed, count, dtype, *extras):
    """The `count` values that one call of `decoder` makes. Each of `extras` is passed by its address."""

    @T.prim_func
    def main(x: T.Tensor(packed.shape, packed.dtype), y: T.Tensor((count,), dtype)):
        with T.Kernel(1, threads=1):
            T.import_source(decoder["c_source"])
            source, values = T.alloc_local(x.shape, x.dtype), T.alloc_local(count, dtype)
            cells = [T.alloc_local(1, dtype) for _ in extras]
            for cell, value in zip(cells, extras, strict=True):
                cell[0] = value
            T.copy(x, source)
            length = count // 8 if "twiddling" in decoder["func_name"] else count
            T.call_extern("handle", decoder["func_name"], *[each.data for each in (source, values, *cells)], length)
            T.copy(values, y)

    return run(main, packed, torch.zeros(count, dtype=dtype))


def fields(bits, count=32):
    return torch.randint(1 << bits, (count,), generator=torch.Generator().manual_seed(bits), dtype=torch.int8)


def test_the_first_element_goes_in_the_low_bits():
    assert general_compress(torch.tensor([[1, 2, -1, 0]]), 4).tolist() == [[0x21, 0x0F]]
    assert general_compress(torch.tensor([1, 0, 3, 1]).numpy(), 2).tolist() == [0b01_11_00_01]
    assert interleave_weight(general_compress(torch.arange(8))).view(torch.int32).item() == 0x75316420


@pytest.mark.parametrize("dtype", ["float16", "int8"])
@pytest.mark.parametrize("source_format", ["uint", "int"])
@pytest.mark.parametrize("bits", [1, 2, 4])
def test_a_decoder_undoes_the_interleaving(bits, source_format, dtype):
    values = fields(bits)
    packed = interleave_weight(general_compress(values, bits), bits, dtype)
    signed = {1: 2 * values - 1, 2: values - 2, 4: values - (7 if dtype == "int8" else 8)}[bits]
    decoder = get_lop3_intrin_group(dtype, source_format, bits)
    assert_equal(decoded(decoder, packed, 32, getattr(torch, dtype)), signed if source_format == "int" else values)


@pytest.mark.parametrize(
    ("mode", "reference"), [("original", lambda x: (x - 3) * 0.5), ("rescale", lambda x: x * 0.5 - 3)]
)
def test_a_decoder_applies_a_scale_and_a_zero(mode, reference):
    decoder = get_lop3_intrin_group("float16", with_scaling=True, with_zeros=True, zeros_mode=mode)
    packed = interleave_weight(general_compress(fields(4)))
    assert_equal(decoded(decoder, packed, 32, torch.float16, 0.5, 3), reference(fields(4)))


def test_the_twiddled_order_of_e2m1():
    codes = torch.arange(16).view(4, 4)
    sign, magnitude = codes >> 3, codes & 7
    words = sum((sign[:, n] << 15 | magnitude[:, n] << 6) >> 3 * n for n in range(3))
    words |= sign[:, 3] << 14 | magnitude[:, 3] >> 1 << 10 | (magnitude[:, 3] & 1) << 13
    packed = torch.stack([words >> 8, words & 255], 1).flatten().to(torch.uint8)
    values = decoded(get_mxfp_intrin_group(use_twiddling=True), packed, 16, torch.bfloat16)
    assert_equal(values, E2M1 + [-value for value in E2M1])


def test_a_decoder_that_does_not_exist_is_an_error():
    with pytest.raises(ValueError, match="no decoder"):
        get_lop3_intrin_group("float16", source_bit=3)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (_scalars._tir_packed_to_unsigned_convert(), range(16)),
        (_scalars._tir_packed_to_signed_convert(), range(-8, 8)),
        (_scalars._tir_packed_int_to_int_convert(), [*range(8), *range(-8, 0)]),
        (_scalars._tir_packed_to_fp4_to_f16(), [sign * 2.0 ** (e - 7) * (e > 0) for sign in (1, -1) for e in range(8)]),
        (
            lambda bits, byte, at, dtype: _scalars._tir_u8_to_f4_to_bf16(bits, byte, at, 1, dtype),
            [sign * value for sign in (2, -2) for value in (0.5, 0.75, *E2M1[2:])],
        ),
    ],
)
def test_one_element_is_decoded(convert, expected):
    @T.prim_func
    def main(packed: T.Tensor((8,), "uint8"), values: T.Tensor((16,), "float16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(16):
                values[i] = convert(4, packed[i // 2], i % 2, "float16")

    assert_equal(run(main, general_compress(torch.arange(16), 4, torch.uint8), torch.zeros(16).half()), list(expected))


def test_generated_weights_are_within_a_step_of_their_levels():
    weights, linear, scales, levels = gen_quant4(32, 8, groupsize=16)
    steps = scales.float().repeat_interleave(16, 0)
    torch.testing.assert_close(linear.weight.T.float(), (levels - 8) * steps, rtol=2e-3, atol=0)
    assert ((linear.weight.T - weights).abs() <= 1.01 * steps).all()


def test_an_unsigned_zero_point_gives_negative_values():
    convert = _scalars._tir_packed_to_unsigned_convert_with_zeros("uint", 32)

    @T.prim_func
    def main(packed: T.Tensor((16,), "int32"), values: T.Tensor((16,), "float16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(16):
                values[i] = convert(4, T.uint32(packed[i]), 0, T.uint32(8), "float16")

    assert_equal(run(main, torch.arange(16).int(), torch.zeros(16).half()), list(range(-8, 8)))
