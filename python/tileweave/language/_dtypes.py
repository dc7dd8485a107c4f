"""Element types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from .. import _core
from ._tracer import error

__all__ = ["determine_fp8_type"]

if TYPE_CHECKING:
    from ._values import Expr

_PYTHON_TYPES: dict[Any, str] = {int: "int32", float: "float32", bool: "bool"}
_OTHER_NAMES = {"float4_e2m1fn_x2": "float4_e2m1fnx2", "bool_": "bool", "ptr": "handle"}
_TORCH_NAMES = {
    "float8_e4m3": "float8_e4m3fn",
    "tfloat32": "float32",
    "int4": "int8",
    "uint4": "uint8",
    "float4_e2m1fn": "float4_e2m1fn_x2",
    "float4_e2m1fnx2": "float4_e2m1fn_x2",
    "float6_e2m3fn": "uint8",
    "float6_e3m2fn": "uint8",
    "handle": "int64",
}


def _name_of(source: object) -> str:
    if isinstance(source, str):
        return source.removeprefix("torch.")
    if isinstance(source, type):
        return _PYTHON_TYPES.get(source, source.__name__)
    is_library_type = type(source).__module__.partition(".")[0] in ("torch", "numpy")
    return str(source).removeprefix("torch.") if is_library_type else ""


class DType(str):
    """An element type. It equals its name, and calling it converts a value or packs a vector.

    It can be made from a name, a torch or NumPy dtype, or Python's `int`, `float` and `bool`.
    """

    _known: ClassVar[dict[str, DType]] = {}
    bits: int
    """The width of one lane."""
    lanes: int
    _plain_name: str  # torch.compile cannot treat a subclass of `str` as a constant.

    def __new__(cls, source: object) -> DType:
        if isinstance(source, str) and source in cls._known:
            return cls._known[source]
        given = _name_of(source)
        name = _core.dtype_name(_OTHER_NAMES.get(given, given)) if given.isascii() else None
        if name is None:
            raise error(f"{source!r} is not a data type")
        self = super().__new__(cls, name)
        self._plain_name = name
        self.bits, self.lanes = _core.dtype_bits_and_lanes(name)
        return cls._known.setdefault(given, cls._known.setdefault(name, self))

    @property
    def bytes(self) -> int:
        """The size of all lanes together, rounded up to whole bytes."""
        return (self.bits * self.lanes + 7) // 8

    @property
    def itemsize(self) -> int:
        """`bytes`, under NumPy's and torch's name."""
        return self.bytes

    def as_torch(self) -> Any:
        """The torch dtype that stores values of this type."""
        import torch

        found = getattr(torch, _TORCH_NAMES.get(self, self), None)
        if not isinstance(found, torch.dtype):
            raise ValueError(f"torch has no dtype for {self}")
        return found

    def __call__(self, *values: Any) -> Expr:
        from ._values import construct

        return construct(self, values)

    def __repr__(self) -> str:
        return f"T.{self}"


def determine_fp8_type(fp8_format: str = "e4m3", device: object = None) -> DType:
    """The 8-bit float of that format, "e4m3" or "e5m2", that NVIDIA's hardware has."""
    if fp8_format not in ("e4m3", "e5m2"):
        raise error(f'the fp8 formats are "e4m3" and "e5m2", not {fp8_format!r}')
    return DType("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")
