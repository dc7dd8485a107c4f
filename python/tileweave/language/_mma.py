"""Tensor-core instructions that the author writes out."""

from __future__ import annotations

import re
from typing import Any

from .. import _core
from ._dtypes import DType
from ._tracer import builder, error, tracer
from ._values import Buffer, DataPointer, node, static_int

__all__ = ["ptx_ldmatrix", "ptx_mma", "ptx_mma_sp"]

SHORT_TYPE_NAMES = {
    "fp16": "float16",
    "bf16": "bfloat16",
    "tf32": "tfloat32",
    "fp32": "float32",
    "fp64": "float64",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
}


def registers(pointer: Any, offset: Any = 0) -> _core.Registers:
    """Those of a local array, or of a fragment that has been given a T.Fragment, from element `offset` on."""
    address = pointer.data if isinstance(pointer, Buffer) else pointer
    layout = tracer().register_layouts.get(address.owner._buffer.serial) if isinstance(address, DataPointer) else None
    return _core.Registers(node(address), node(offset), layout and layout._places)


def _form(shape: str, layouts: tuple[str, str], types: tuple[Any, ...], selector: Any, saturate: Any) -> _core.MmaForm:
    extents = re.fullmatch(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})", str(shape))
    if extents is None:
        raise error(f'the shape of an mma is written as "m16n8k16", not {shape!r}')
    if layouts != ("row", "col"):
        raise error(f'an mma takes a "row" A and a "col" B, not {layouts[0]!r} and {layouts[1]!r}')
    m, n, k = map(int, extents.groups())
    a, b, c = (DType(SHORT_TYPE_NAMES.get(name, name)) for name in types)
    a, b = (DType("tfloat32") if operand == "float32" else operand for operand in (a, b))
    lanes = 0 if selector is None else static_int(selector, "the selector")
    return _core.MmaForm(m, n, k, a, b, c, selector is not None, lanes, bool(saturate))


def ptx_mma(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: Any,
    B_dtype: Any,
    C_dtype: Any,
    multiplicand_a: Any,
    a_index: Any,
    multiplicand_b: Any,
    b_index: Any,
    accumulator: Any,
    c_index: Any,
    saturate: Any = False,
) -> None:
    """One `mma.sync` of a whole warp. Each operand is the `data` of registers, and the index of the first."""
    form = _form(shape, (A_layout, B_layout), (A_dtype, B_dtype, C_dtype), None, saturate)
    a, b, c = registers(multiplicand_a, a_index), registers(multiplicand_b, b_index), registers(accumulator, c_index)
    builder().warp_mma(form, a, b, c, None)


def ptx_mma_sp(
    dtype: Any,
    shape: str,
    A_layout: str,
    B_layout: str,
    A_dtype: Any,
    B_dtype: Any,
    C_dtype: Any,
    multiplicand_a: Any,
    a_index: Any,
    multiplicand_b: Any,
    b_index: Any,
    accumulator: Any,
    c_index: Any,
    metadata: Any,
    meta_index: Any,
    sparse_selector: int,
    saturate: Any = False,
) -> None:
    """T.ptx_mma for a sparse A, with 32 bits of `metadata` in each lane."""
    form = _form(shape, (A_layout, B_layout), (A_dtype, B_dtype, C_dtype), sparse_selector, saturate)
    a, b, c = registers(multiplicand_a, a_index), registers(multiplicand_b, b_index), registers(accumulator, c_index)
    builder().warp_mma(form, a, b, c, registers(metadata, meta_index))


def ptx_ldmatrix(*args: Any) -> None:
    """`ptx_ldmatrix(trans, num, src, dst)`: a whole warp loads `num` matrices of 8 rows of 16 bytes into registers.

    Each lane's `src` is the address of a row in shared memory. The older form is
    `ptx_ldmatrix(dtype, trans, num, ".b16", dst, dst_offset, src, src_offset)`.
    """
    if len(args) == 4:
        (transposes, count, src, dst), dst_offset, src_offset = args, 0, 0
    elif len(args) == 8:
        _, transposes, count, _, dst, dst_offset, src, src_offset = args
    else:
        raise error(f"T.ptx_ldmatrix takes `trans`, `num`, `src` and `dst`, but got {len(args)} arguments")
    matrices = static_int(count, "the number of matrices")
    builder().load_matrices(node(src), node(src_offset), matrices, bool(transposes), registers(dst, dst_offset))
