"""What stands for one value in a snapshot."""

from __future__ import annotations

import hashlib
import re
import sys
from collections.abc import Hashable
from types import FunctionType, ModuleType
from typing import Any

from ._names import names_in

_CONSTANTS = type(None), int, float, complex, str, bytes, range
_MOST_ELEMENTS_COMPARED = 4096

# Reading these of an array reads none of its elements.
METADATA = frozenset(
    {"shape", "dtype", "device", "ndim", "dim", "size", "numel", "stride", "strides", "itemsize", "element_size"}
    | {"is_cuda", "is_contiguous", "is_floating_point"}
)


def is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return isinstance(value, _CONSTANTS)


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and hasattr(type(value), "shape") and not isinstance(value, type)


def array_metadata(array: Any) -> Hashable:
    if _is_plain_tensor(array):
        return array.shape, array.stride(), array.dtype, array.device
    return str(array.shape), getattr(array, "strides", None), array.dtype


def array_contents(array: Any) -> Hashable:
    """Changes when the elements do. A large tensor, or one on a GPU, is known by its version."""
    if _is_plain_tensor(array) and not (array.is_cpu and array.numel() <= _MOST_ELEMENTS_COMPARED):
        return array.data_ptr(), None if array.is_inference() else array._version
    return _bytes_of(array)


def _is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided


def _bytes_of(array: Any) -> bytes:
    if _is_plain_tensor(array) and not array.is_meta:
        dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
        array = dense.as_strided((dense.numel(),), (1,)).view(sys.modules["torch"].uint8).numpy()
    return bytes(array.tobytes()) if hasattr(array, "tobytes") else str(id(array)).encode()


def describe(value: Any, is_composite: bool) -> str:
    """The same in every process, as far as can be. What a composite value holds is described by itself."""
    if isinstance(value, FunctionType):
        return names_in(value).digest if is_composite else f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, type | ModuleType):
        return value.__name__
    if is_composite:
        return type(value).__qualname__
    if is_array(value):
        return hashlib.sha256(_bytes_of(value)).hexdigest()
    return repr(value) if is_constant(value) else re.sub(r" at 0x[0-9a-f]+", "", repr(value))
