"""Where Python keeps the values that a kernel's body can change: names, items and attributes."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import inspect
import io
import random
import sys
from collections.abc import Hashable, Iterable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

UNBOUND: Any = object()
"""The value of a place that has none."""
CONTENTS = object()
"""The key for all that a set, an array or an iterator holds. It has no smaller places."""

_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "torch", "tileweave"})
_LINKS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
}
_MAX_WATCHED_BYTES = 1 << 16


class Place:
    """A closure cell, or one key of a container or an object."""

    __slots__ = ("holder", "identity", "key")

    def __init__(self, holder: Any, key: Any = None) -> None:
        self.holder, self.key = holder, key
        # An attribute is the same place as its entry in the object's `__dict__`.
        is_direct = isinstance(holder, CellType | dict | list | tuple | type)
        self.identity: Hashable = id(holder if is_direct else getattr(holder, "__dict__", holder)), key

    @property
    def is_variable(self) -> bool:
        """Whether it is a variable of a function, which nothing can tell from a missing one without failing."""
        return isinstance(self.holder, CellType)

    def get(self) -> Any:
        holder, key = self.holder, self.key
        if isinstance(holder, CellType):
            try:
                return holder.cell_contents
            except ValueError:
                return UNBOUND
        if key is CONTENTS:
            return _contents(holder)
        if isinstance(holder, dict):
            return dict.get(holder, key, UNBOUND)
        if isinstance(holder, list | tuple):
            return holder[key] if key < len(holder) else UNBOUND
        if isinstance(holder, type) and key != "__bases__":
            return vars(holder).get(key, UNBOUND)
        return getattr(holder, key, UNBOUND)

    def set(self, value: Any) -> None:
        holder, key = self.holder, self.key
        if value is UNBOUND:
            self._clear()
        elif key is CONTENTS:
            _refill(holder, value)
        elif isinstance(holder, list):
            holder.extend([None] * (key + 1 - len(holder)))  # Those before it get their own values in turn.
            holder[key] = value
        elif isinstance(holder, dict):
            holder[key] = value
        else:
            setattr(holder, key or "cell_contents", value)

    def _clear(self) -> None:
        holder, key = self.holder, self.key
        if isinstance(holder, list):
            del holder[key:]
        elif isinstance(holder, dict):
            holder.pop(key, None)
        else:
            with contextlib.suppress(AttributeError):
                delattr(holder, key or "cell_contents")


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(value, "flat") and value.ndim > 0


def is_stream(value: Any) -> bool:
    """Whether using it changes it in a way that can be neither seen nor taken back."""
    return isinstance(value, Iterator | random.Random) and not isinstance(value, io.IOBase)


def _contents(holder: Any) -> Any:
    if is_stream(holder):
        return object()
    return frozenset(holder) if isinstance(holder, set) else tuple(getattr(holder, "flat", holder))


def _refill(holder: Any, contents: Any) -> None:
    if isinstance(holder, set):
        holder.clear()
        holder.update(contents)
    elif _is_array(holder):
        holder.flat = contents
    elif not is_stream(holder):
        while holder:
            holder.pop()
        holder.extend(contents)


def is_library(module: str | None) -> bool:
    """Whether the module belongs to a library, whose state the tracer does not track."""
    return (module or "").partition(".")[0] in _LIBRARIES


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def _keys_of_function(function: FunctionType) -> Iterable[Hashable]:
    if is_library(function.__globals__.get("__name__")):
        return function.__dict__.keys() & {"__wrapped__"}
    used = sorted(_names_in(function.__code__) & function.__globals__.keys())
    defaults = [name for name in ("__defaults__", "__kwdefaults__") if getattr(function, name)]
    return [*function.__code__.co_freevars, *used, *defaults, *function.__dict__]


def keys_of(value: Any) -> Iterable[Hashable]:
    """The keys of the places that code which is given `value` can reach in one step."""
    kind = type(value)
    if isinstance(value, dict):
        return list(value)
    if isinstance(value, list | tuple):
        return range(len(value))
    if kind is FunctionType:
        return _keys_of_function(value)
    if kind in _LINKS:
        return _LINKS[kind]
    if isinstance(value, type):
        if is_library(value.__module__):
            return ()
        return ["__bases__", *(name for name, member in vars(value).items() if name[:2] != "__" or callable(member))]
    if isinstance(value, set | collections.deque | bytearray | array.array) or is_stream(value):
        return (CONTENTS,)
    if _is_array(value):
        return (CONTENTS,) if value.flags.writeable and value.nbytes <= _MAX_WATCHED_BYTES else ()
    attributes = getattr(value, "__dict__", {})
    if is_library(kind.__module__) and kind is not SimpleNamespace and kind.__name__ != "Namespace":
        return attributes.keys() & {"__wrapped__"}
    cached = {name for name in attributes if isinstance(getattr(kind, name, None), functools.cached_property)}
    slots = [name for base in kind.__mro__ for name, member in vars(base).items() if inspect.ismemberdescriptor(member)]
    return [*(name for name in attributes if name not in cached), *slots, "__class__"]


def place_in(value: Any, key: Any) -> Place:
    if isinstance(value, ModuleType):
        return Place(vars(value), key)
    if isinstance(value, FunctionType):
        if key in value.__code__.co_freevars:
            return Place((value.__closure__ or ())[value.__code__.co_freevars.index(key)])
        if key in _names_in(value.__code__) and key in value.__globals__:
            return Place(value.__globals__, key)
    return Place(value, key)
