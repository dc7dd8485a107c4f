"""CUDA functions that decode a run of packed weights, for T.import_source and T.call_extern."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ... import language as T
from ._packing import interleaved_bit

__all__ = ["get_lop3_intrin_group", "get_mxfp_intrin_group"]

_HALF_1024 = 0x6400  # The low bits of this float16 count ones, so a field that is put there needs no conversion.
_TO_HALVES = {
    "": "{x}",
    "_scale": "__hmul2({x}, {scale})",
    "_scale_zeros_original": "__hmul2(__hsub2({x}, {zero}), {scale})",
    "_scale_zeros_quantized": "__hmul2(__hsub2({x}, {zero}), {scale})",
    "_scale_zeros_rescale": "__hfma2({x}, {scale}, __hneg2({zero}))",
}


def _function(name: str, pointers: Sequence[str], numbers: str, header: str, lines: Sequence[str]) -> dict[str, str]:
    types = ", ".join(f"class T{n}" for n in range(len(pointers)))
    parameters = ", ".join(f"T{n}* {pointer}" for n, pointer in enumerate(pointers))
    body = "".join(f"  {line}\n" for line in lines)
    source = (
        f"{header}template <{types}>\n__device__ __forceinline__ void {name}({parameters}, {numbers}) {{\n{body}}}\n"
    )
    return {"func_name": name, "c_source": source}


def _loop(count: str, lines: Sequence[str]) -> list[str]:
    return ["#pragma unroll", f"for (int i = 0; i < {count}; ++i) {{", *(f"  {line}" for line in lines), "}"]


def _words(bits: int, target_bits: int, count: int) -> list[str]:
    """For a run of `count` elements in `run`: the registers that have one of them in each lane."""
    lanes, mask = 32 // target_bits, (1 << bits) - 1
    words = []
    for first in range(0, count, lanes):
        masks: dict[int, int] = {}  # By how far the run is shifted right.
        for lane in range(lanes):
            shift = interleaved_bit(first + lane, bits, target_bits) - lane * target_bits
            masks[shift] = masks.get(shift, 0) | mask << lane * target_bits
        shifted = {shift: f"run >> {shift}" if shift >= 0 else f"run << {-shift}" for shift in masks}
        words.append("(" + " | ".join(f"((unsigned)({shifted[shift]}) & {masks[shift]:#x}u)" for shift in masks) + ")")
    return words


def _read_run(run_bits: int) -> list[str]:
    kind = "unsigned long long" if run_bits > 32 else "unsigned"
    return [f"{kind} run = 0;", f"memcpy(&run, (const char*)packed + i * {run_bits // 8}, {run_bits // 8});"]


def _to_halves(name: str, bits: int, is_signed: bool, form: str, by_halves: bool) -> dict[str, str]:
    lines = _read_run(8 * bits)
    for number, word in enumerate(_words(bits, 16, 8)):
        # With an offset, the second half of a run has the scale and the zero that lie so far on.
        at = "offset" if by_halves and number >= 2 else "0"
        doubled, least = (f"{word} * 2", 1) if is_signed and bits == 1 else (word, (1 << bits - 1) * is_signed)
        value = _TO_HALVES[form].format(
            x=f"__hsub2(x, __float2half2_rn({1024 + least}))",
            scale=f"__half2half2((__half)scale[{at}])",
            zero=f"__half2half2((__half)zeros[{at}])",
        )
        lines += [
            f"{{ const unsigned bits = {doubled} | {_HALF_1024 * 0x10001:#x}u; __half2 x; memcpy(&x, &bits, 4);",
            f"  x = {value}; memcpy((char*)decoded + i * 16 + {number * 4}, &x, 4); }}",
        ]
    pointers = ["packed", "decoded", *(each for each in ("scale", "zeros") if each in form)]
    numbers = "int offset = 0, int count = 8" if by_halves else "int count = 8"
    return _function(name, pointers, numbers, "#include <cuda_fp16.h>\n", _loop("count / 8", lines))


def _to_integers(name: str, bits: int, is_signed: bool, target_bits: int) -> dict[str, str]:
    lines = _read_run(16 * bits)
    for number, word in enumerate(_words(bits, target_bits, 16)):
        if is_signed:
            least = {1: 1, 2: 2, 4: 7}[bits] * 0x01010101
            # The top bit of each byte keeps a borrow out of the next.
            word = f"((({word} * {2 if bits == 1 else 1}) | 0x80808080u) - {least:#x}u) ^ 0x80808080u"
        at = f"i * {2 * target_bits} + {number * 4}"
        lines.append(f"{{ const unsigned bits = {word}; memcpy((char*)decoded + {at}, &bits, 4); }}")
    return _function(name, ["packed", "decoded"], "int count = 16", "", _loop("count / 16", lines))


def get_lop3_intrin_group(
    out_dtype: Any,
    source_format: Any = "uint",
    source_bit: int = 4,
    storage_dtype: Any = "int8",
    with_scaling: bool = False,
    with_zeros: bool = False,
    zeros_mode: str = "original",
    storage_scope: str = "local",
) -> dict[str, str]:
    """The "func_name" and "c_source" of a decoder for what `interleave_weight` makes: of 8 float16s, or 16 integers.

    A signed field is offset by half its range. But one bit stands for -1 or 1, and four bits that become an int8 are
    offset by 7.
    """
    target, is_signed = T.dtype(out_dtype), not T.dtype(source_format).startswith("u")
    form = "_scale" * with_scaling + f"_zeros_{zeros_mode}" * with_zeros
    by_halves = storage_scope == "warp" and with_scaling
    name = f"decode_i{source_bit}{'s' if is_signed else 'u'}_to_"
    if source_bit in (1, 2, 4):
        if target == "float16" and form in _TO_HALVES and not (by_halves and "quantized" in form):
            return _to_halves(f"{name}f16{form}{'_offset' * by_halves}", source_bit, is_signed, form, by_halves)
        if not form and (target == "int8" or (target == "int4" and source_bit == 2 and not is_signed)):
            return _to_integers(f"{name}i{target.bits}s", source_bit, is_signed, target.bits)
    raise ValueError(f"there is no decoder {name}{target}{form} for the scope {storage_scope!r}")


def get_mxfp_intrin_group(
    out_dtype: Any = "bfloat16",
    source_format: Any = "uint",
    source_bit: int = 4,
    storage_dtype: Any = "uint8",
    use_twiddling: bool = False,
    target: object = None,
) -> dict[str, str]:
    """The same for E2M1 in the twiddled order, with four values in two bytes. It takes a count of 32-bit words."""
    if T.dtype(out_dtype) != "bfloat16" or source_bit != 4 or not use_twiddling:
        raise ValueError("the only MXFP decoder makes bfloat16 of 4 bits, and needs use_twiddling=True")
    # Each value's bits are moved to the sign and the low end of the exponent, and the product adjusts the bias.
    fields = [f"(pairs << {shift}) & 0x81c081c0u" for shift in (0, 3, 6)]
    fields.append("(pairs << 1 & 0x80008000u) | (pairs >> 3 & 0x01800180u) | (pairs >> 7 & 0x00400040u)")
    lines = [*_read_run(32), "const unsigned pairs = __byte_perm(run, 0, 0x2301);", "unsigned short values[8];"]
    for number, field in enumerate(fields):
        lines += [
            f"{{ unsigned two = {field};",
            '  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(two) : "r"(0x7e807e80u), "r"(0x80008000u));',
            f"  values[{number}] = two; values[{number + 4}] = two >> 16; }}",
        ]
    lines.append("memcpy((char*)decoded + i * 16, values, 16);")
    name = "decode_fp4_to_bf16_twiddling"
    return _function(name, ["packed", "decoded"], "int count = 8", "", _loop("count", lines))
