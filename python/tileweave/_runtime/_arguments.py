"""Numbers and arrays in the form in which tvm-ffi carries them to the launcher, which checks the rest.

Each is passed as what it is, or refused: DLPack describes memory, and loses whatever else an array's library knows.
"""

from __future__ import annotations

import ctypes
import numbers
import sys
from collections.abc import Sequence
from typing import Any

from .. import _core
from .._base._arrays import elements_spanned, gpu_of, is_array, is_immutable, is_numpy, is_torch
from ._ffi import ffi
from ._signature import Parameter, Signature

_INT64 = range(-(2**63), 2**63)

_READ_ONLY, _COPIED, _PADDED = 1, 2, 4  # DLPack's flags.
# NumPy exports none of ml_dtypes' types. These are the ones that the language has too.
_EXTENSION_TYPES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")


class _ArgumentError(Exception):
    """An argument cannot be passed. The message completes "`name` ..."."""


def for_launcher(signature: Signature, args: Sequence[Any], stream: int | None) -> list[Any]:
    """`stream` is that of the launch, in DLPack's numbering, if it must wait for arrays of other libraries."""
    inputs = []
    for entry, arg in zip(signature.inputs, args, strict=True):
        try:
            inputs.append(_converted(entry, arg, stream))
        except _ArgumentError as error:
            raise RuntimeError(f"{signature.name}: `{entry.name}` {error}") from None
    return inputs


def _converted(entry: Parameter, arg: Any, stream: int | None) -> Any:
    if not is_array(arg):
        return _number(entry, arg)
    if is_torch(arg):
        return _torch_tensor(entry, arg)
    if is_numpy(arg):
        return numpy_array(entry, arg)
    return _dlpack_array(entry, arg, None if gpu_of(arg) is None else stream)


def _number(entry: Parameter, value: Any) -> Any:
    """tvm-ffi's integers are int64, so a larger one goes as a pointer, or as a float."""
    import numpy

    if isinstance(value, numpy.generic):
        value = value.item()
    if not isinstance(value, numbers.Integral) or (integer := int(value)) in _INT64:
        return value
    if entry.dtype in ("uint64", "handle") and 0 <= integer < 2**64:
        return ctypes.c_void_p(integer)
    if "float" in entry.dtype and abs(integer) <= sys.float_info.max:
        return float(integer)
    expected = "a tensor" if entry.kind == "tensor" else f"a number that {entry.dtype} can hold"
    raise _ArgumentError(f"must be {expected}, but is the integer {integer}")


def _torch_tensor(entry: Parameter, tensor: Any) -> Any:
    import torch

    if tensor.is_nested or tensor.is_quantized or tensor.layout is not torch.strided:
        kind = "nested" if tensor.is_nested else "quantized" if tensor.is_quantized else f"of layout {tensor.layout}"
        raise _ArgumentError(f"must be a dense tensor, but is {kind}")
    if tensor.numel() > 0 and not tensor._is_zerotensor() and not _has_memory(tensor):
        raise _ArgumentError("has elements, but no memory")
    if not (tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor()):
        return tensor
    if entry.written:
        raise _ArgumentError("is written, but is a negated or conjugate view or a zero tensor\nhelp: pass its .clone()")
    # With the same strides, which the kernel checks. Elements may share memory, so it is the span that is copied.
    span = tensor.detach().as_strided((elements_spanned(tensor.shape, tensor.stride()),), (1,))
    values = torch.empty(span.shape, dtype=span.dtype, device=span.device).copy_(span)
    return values.as_strided(tensor.shape, tensor.stride())


def _has_memory(tensor: Any) -> bool:
    """FSDP frees the storage of the tensors that it is not using, and functorch's wrappers never have any."""
    import torch

    return bool(torch._C._has_storage(tensor) and tensor.data_ptr() != tensor.storage_offset() * tensor.element_size())


def numpy_array(entry: Parameter, array: Any) -> Any:
    import numpy

    if type(array) is not numpy.ndarray and numpy.ma.is_masked(array):
        raise _ArgumentError("has masked elements, which a kernel would take for values\nhelp: pass its .filled(value)")
    if entry.written and not array.flags.writeable:
        raise _ArgumentError("must be writeable, but is read-only")
    if not array.dtype.isnative:
        if entry.written:
            raise _ArgumentError(
                f"is written, so it must have this machine's byte order, but has dtype {array.dtype.str}"
            )
        array = array.astype(array.dtype.newbyteorder("="))
    name = array.dtype.name
    is_extension = name in _EXTENSION_TYPES
    if not is_extension and (array.dtype.isbuiltin == 2 or array.dtype.kind not in "biuf" or array.itemsize > 8):
        raise _ArgumentError(f"has dtype {name}, which kernels cannot use")
    if any(stride % array.itemsize for stride in array.strides):
        raise _ArgumentError(f"must have strides of whole elements, but has the byte strides {array.strides}")
    if array.flags.writeable and not is_extension:
        return array
    return _core.retyped(array.view(f"uint{array.itemsize * 8}", numpy.ndarray), name)


def _dlpack_array(entry: Parameter, array: Any, stream: int | None) -> Any:
    if isinstance(array, ffi().Tensor):
        return array
    if getattr(getattr(array, "dtype", None), "name", None) == "float8_e4m3":
        raise _ArgumentError("has dtype float8_e4m3, whose infinities GPUs lack\nhelp: convert it to float8_e4m3fn")
    options = {} if stream is None else {"stream": stream}
    try:
        capsule = array.__dlpack__(**options, max_version=(1, 1))
    except TypeError:  # This is how DLPack says to find a library from before version 1.
        capsule = array.__dlpack__(**options)
    flags = _core.dlpack_flags(capsule)
    if entry.written and (flags & (_READ_ONLY | _COPIED) or is_immutable(array)):
        raise _ArgumentError(
            f"must be writeable, but this {type(array).__name__} is read-only\nhelp: make it an output, with out_idx"
        )
    if flags & _PADDED:
        raise _ArgumentError("must be packed, but has a whole byte for each element")
    return ffi().from_dlpack(capsule)
