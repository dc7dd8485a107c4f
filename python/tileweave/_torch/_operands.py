"""A kernel's arguments as those of a torch operator, whose schema is the same for every kernel.

`places` says where each argument is: "r0 w0 i0 f0" stands for `read[0]`, `written[0]`, `integers[0]` and `floats[0]`.
Those two lists hold symbolic numbers. A constant is in the text itself, as "=3" or "~0.5", and None is "-".
"""

from __future__ import annotations

import functools
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy
import torch

from .._runtime._signature import Signature


class Operands(NamedTuple):
    places: str
    read: list[Any]
    integers: list[Any]
    floats: list[Any] | None  # None if there are none, since TorchScript cannot trace such a list.
    written: list[Any]

    @classmethod
    def of_call(cls, signature: Signature, args: Sequence[Any]) -> Operands:
        lists: dict[str, list[Any]] = {"r": [], "i": [], "f": [], "w": _written(signature, args)}

        def listed(kind: str, value: Any) -> str:
            if not is_among(value, lists[kind]):
                lists[kind].append(value)
            return f"{kind}{[each is value for each in lists[kind]].index(True)}"

        places = []
        for entry, arg in zip(signature.inputs, args, strict=True):
            _check(arg, f"{signature.name}: `{entry.name}`")
            if arg is None:
                places.append("-")
            elif isinstance(arg, torch.Tensor):
                places.append(listed("w" if is_among(arg, lists["w"]) else "r", arg))
            elif isinstance(arg, torch.SymFloat):
                places.append(listed("f", arg))
            elif isinstance(arg, torch.SymInt) and not (entry.dtype == "uint64" and arg >= 2**63):
                places.append(listed("i", arg))
            elif isinstance(arg, numbers.Integral | numpy.bool_ | torch.SymInt | torch.SymBool):
                places.append(f"={int(arg)}")
            else:
                places.append(f"~{float(arg)!r}")
        return cls(" ".join(places), lists["r"], lists["i"], lists["f"] or None, lists["w"])

    @classmethod
    def of_operator(cls, places: str, read: Any, integers: Any, floats: Any = None, *written: Any) -> Operands:
        return cls(places, read, integers, floats, [tensor for tensor in written if tensor is not None])

    def for_operator(self) -> tuple[Any, ...]:
        return self.places, self.read, self.integers, self.floats, *self.written

    def for_call(self) -> list[Any]:
        lists: dict[str, Any] = {"r": self.read, "i": self.integers, "f": self.floats, "w": self.written}
        return [lists[kind][value] if kind in lists else value for kind, value in _parsed(self.places)]


@functools.lru_cache(1024)
def _parsed(places: str) -> list[tuple[str, Any]]:
    """The kind of each place, with its index or constant."""
    readers: dict[str, Callable[[str], Any]] = {"-": lambda text: None, "~": float}
    return [(place[0], readers.get(place[0], int)(place[1:])) for place in places.split()]


def base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def is_among(value: Any, others: Sequence[Any]) -> bool:
    return any(value is other for other in others)


def _written(signature: Signature, args: Sequence[Any]) -> list[Any]:
    """torch may give a kernel a copy of what it writes. Other views of that must then become views of the copy."""
    tensors = [(entry, arg) for entry, arg in zip(signature.inputs, args, strict=True) if isinstance(arg, torch.Tensor)]
    targets = [tensor for entry, tensor in tensors if entry.written]
    bases = list(map(base_of, targets))
    views = [tensor for _, tensor in tensors if is_among(base_of(tensor), bases) and not is_among(tensor, targets)]
    return list({id(tensor): tensor for tensor in views + targets}.values())


def _check(arg: Any, subject: str) -> None:
    distributed = sys.modules.get("torch.distributed.tensor")
    if distributed is not None and isinstance(arg, distributed.DTensor):
        raise TypeError(
            f"{subject} is a DTensor, and a kernel cannot tell how to work on its shards\n"
            "help: pass its .to_local() or .full_tensor(), or use torch.distributed.tensor.experimental.local_map"
        )
    symbolic = torch.SymInt | torch.SymFloat | torch.SymBool
    if not isinstance(arg, torch.Tensor | numbers.Real | numpy.bool_ | symbolic | None):
        raise TypeError(
            f"{subject} is a {type(arg).__name__}, but a call that torch traces or dispatches takes only torch "
            "tensors and numbers"
        )
