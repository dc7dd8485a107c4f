"""A compiled function's parameters, as the launcher describes them."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_VERSION = 1


def torch_dtype(dtype: Any) -> Any:
    """The torch dtype that holds a type of the language."""
    from ..language._dtypes import DType  # With torch, `import tileweave` loads this module, but not the language.

    return DType(dtype).as_torch()


def _truncating_divide(a: Any, b: Any) -> Any:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


# These also serve for torch's symbolic integers.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "floormod": operator.mod,
    "truncdiv": _truncating_divide,
    "truncmod": lambda a, b: a - b * _truncating_divide(a, b),
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "eq": lambda a, b: 1 if a == b else 0,
    "lt": lambda a, b: 1 if a < b else 0,
    "le": lambda a, b: 1 if a <= b else 0,
}


@dataclass(frozen=True)
class DynamicSize:
    """A dimension or stride that depends on sizes which are known only at the call."""

    _steps: tuple[tuple[str, int], ...]
    _names: tuple[str, ...]

    @property
    def _symbols(self) -> set[int]:
        return {value for step, value in self._steps if step == "symbol"}

    @property
    def _is_symbol(self) -> bool:
        return len(self._steps) == 1

    def _evaluate(self, symbols: Mapping[int, Any]) -> Any:
        stack: list[Any] = []
        for step, value in self._steps:
            if step in ("constant", "symbol"):
                stack.append(value if step == "constant" else symbols[value])
            elif step == "select":
                stack[-3:] = [stack[-2] if stack[-3] else stack[-1]]
            else:
                stack[-2:] = [_OPERATORS[step](*stack[-2:])]
        return stack[0]

    def _is_linear_in(self, symbol: int) -> bool:
        degrees: list[int] = []  # 2 stands for anything that is not linear.
        for step, value in self._steps:
            if step in ("constant", "symbol"):
                degrees.append(int(step == "symbol" and value == symbol))
                continue
            arity = 3 if step == "select" else 2
            operands = degrees[-arity:]
            degree = max(operands) if step in ("add", "sub") else sum(operands) * (1 if step == "mul" else 2)
            degrees[-arity:] = [degree]
        return degrees[0] == 1

    def __repr__(self) -> str:
        names = ", ".join(self._names[symbol] for symbol in sorted(self._symbols))
        return names if self._is_symbol else f"<a function of {names}>"


Size = int | DynamicSize


def evaluate(size: Size, symbols: Mapping[int, Any]) -> Any:
    return size if isinstance(size, int) else size._evaluate(symbols)


@dataclass(frozen=True)
class KernelParam:
    """One parameter of a compiled kernel. A scalar has the shape []."""

    dtype: str
    shape: list[Size]
    name: str = ""

    def is_scalar(self) -> bool:
        """Whether it has no axes."""
        return not self.shape

    def is_unsigned(self) -> bool:
        """Whether its type is an unsigned integer."""
        return str(self.dtype).startswith("uint")

    def is_float8(self) -> bool:
        """Whether its type is one of the 8-bit floats."""
        return str(self.dtype).startswith("float8")

    def is_boolean(self) -> bool:
        """Whether its type is bool."""
        return str(self.dtype) == "bool"

    def torch_dtype(self) -> Any:
        """The dtype of the torch tensors that the parameter takes."""
        return torch_dtype(self.dtype)


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # "tensor", "scalar" or "pointer"
    role: str  # "input", "output" or "scratch"
    dtype: str
    storage: str  # The type of an array that holds it, with `packing` elements in each of its own.
    packing: int
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    symbol: int
    read: bool
    written: bool
    heaps: int  # A bit for each family of primitives that reaches it on other ranks.
    needed_if: Size  # A call that makes it zero may pass None.
    host_mapped: bool
    ranks: int  # The kernel's `device`, or 0.

    @property
    def is_required_tensor(self) -> bool:
        return self.kind == "tensor" and (self.read or self.written) and self.needed_if == 1

    def layout(self, symbols: Mapping[int, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The shape and strides of its array."""
        shape = [evaluate(size, symbols) for size in self.shape]
        strides = [evaluate(size, symbols) for size in self.strides]
        if self.packing > 1 and shape:
            shape[-1] = (shape[-1] + self.packing - 1) // self.packing
            strides[:-1] = [stride // self.packing for stride in strides[:-1]]
        return tuple(shape), tuple(strides)


class Signature:
    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        if fields["version"] != _VERSION:
            raise ValueError(f"the kernel's signature has version {fields['version']}; this tileweave reads {_VERSION}")
        self.text = text
        self.name: str = fields["name"]
        self.simulated: bool = fields["simulated"]
        self.symbols: tuple[str, ...] = tuple(fields["symbols"])
        self.result_indices: list[int] = fields["results"]
        self._ranks: int = fields.get("ranks", 0)
        self.parameters = [self._parameter(entry) for entry in fields["parameters"] if entry["role"] != "scratch"]
        self.inputs = [parameter for parameter in self.parameters if parameter.role == "input"]
        self.results = [self.parameters[index] for index in self.result_indices]
        self._has_host_mapped = any(entry.host_mapped for entry in self.inputs)

    def on_device(self, args: Sequence[Any]) -> Sequence[Any]:
        """Those of a call's arguments that decide where it runs."""
        if not self._has_host_mapped:
            return args
        return [arg for entry, arg in zip(self.inputs, args, strict=True) if not entry.host_mapped]

    def _parameter(self, entry: dict[str, Any]) -> Parameter:
        sizes = {field: tuple(self._size(steps) for steps in entry[field]) for field in ("shape", "strides")}
        return Parameter(**{**entry, **sizes, "needed_if": self._size(entry["needed_if"])}, ranks=self._ranks)

    def _size(self, steps: list[Any]) -> Size:
        size = DynamicSize(tuple(map(tuple, steps)), self.symbols)
        return size if size._symbols else int(size._evaluate({}))

    def kernel_params(self) -> list[KernelParam]:
        from ..language import dtype

        return [KernelParam(dtype(entry.dtype), list(entry.shape), entry.name) for entry in self.parameters]
