"""Telling arrays and their libraries apart. Neither torch nor NumPy is imported before it is needed."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

_ALIGNMENT = 256
_CUDA_MEMORY = (2, 13)  # DLPack's device types.
# Their arrays never change, which they do not say through DLPack.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")


@functools.cache
def optional_torch() -> Any:
    """torch, or None where it is not installed."""
    with contextlib.suppress(ImportError):
        return importlib.import_module("torch")
    return None


def is_array(value: object) -> bool:
    """NumPy's scalars have DLPack too, but stand for numbers."""
    import numpy

    return hasattr(type(value), "__dlpack__") and not isinstance(value, numpy.generic)


def is_torch(value: object) -> bool:
    torch = optional_torch()
    return torch is not None and isinstance(value, torch.Tensor)


def is_numpy(value: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray)


def is_immutable(array: Any) -> bool:
    return any(kind.__module__.partition(".")[0] in _IMMUTABLE_LIBRARIES for kind in type(array).__mro__)


def gpu_of(array: Any) -> int | None:
    kind, index = array.__dlpack_device__()
    return int(index) if kind in _CUDA_MEMORY else None


def elements_spanned(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def empty_numpy(dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """An array as well aligned as a GPU's, so that the simulator runs the same variant of a kernel."""
    import numpy

    element = _numpy_dtype(dtype)
    memory = numpy.empty(elements_spanned(shape, strides) * element.itemsize + _ALIGNMENT, numpy.uint8)
    offset = -memory.ctypes.data % _ALIGNMENT
    return numpy.ndarray(shape, element, memory.data, offset, [stride * element.itemsize for stride in strides])


def _numpy_dtype(name: str) -> Any:
    import numpy

    if name.startswith("float4"):
        return numpy.dtype("uint8")  # Two to a byte, which no NumPy type is.
    if not name.startswith(("bfloat", "float8")):
        return numpy.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"a NumPy array of {name} needs the ml_dtypes package") from None
    return numpy.dtype(getattr(ml_dtypes, name))
