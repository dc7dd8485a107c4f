"""Compile-time arguments as keys."""

from __future__ import annotations

import contextlib
import functools
import numbers
import sys
from collections.abc import Hashable, Mapping, Sequence
from types import FunctionType, MemberDescriptorType
from typing import Any

from ...language._values import Expr

_PLAIN_TYPES = frozenset({int, str, type(None)})


def call_key(args: Sequence[Any], keywords: Mapping[str, Any]) -> Hashable:
    positional = tuple(args if _PLAIN_TYPES.issuperset(map(type, args)) else map(argument_key, args))
    return positional, *([(name, argument_key(keywords[name])) for name in sorted(keywords)] if keywords else ())


def argument_key(value: Any, enclosing: tuple[int, ...] = ()) -> Any:
    """Tells apart what Python finds equal but a kernel does not, such as 1, 1.0 and True.

    Its `repr` goes into the keys of stored tuning results.
    """
    kind = type(value)
    if kind in _PLAIN_TYPES:
        return value
    if kind is bool:
        return kind, value
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, tuple | list):
        return kind, *[argument_key(item, enclosing) for item in value]
    if isinstance(value, dict):
        return kind, *[(argument_key(name), argument_key(item, enclosing)) for name, item in value.items()]
    if isinstance(value, Expr):
        return kind, value.dtype, value
    if hasattr(kind, "__dlpack__") and not isinstance(value, numbers.Number):
        raise TypeError(
            "a tensor cannot be a compile-time argument: annotate its parameter as T.Tensor(shape, dtype), or, for a "
            "factory, call the kernel that it returns"
        )
    if kind.__hash__ is None:
        raise TypeError(f"compile-time arguments must be hashable, which a {kind.__name__} is not")
    if isinstance(value, numbers.Number):
        return kind, _Parts(value, [repr(value)])  # 0.0 equals -0.0, and NaN does not equal itself.
    if isinstance(value, frozenset):
        return kind, _Parts(value, [frozenset(map(argument_key, value))])
    if _has_users_equality(kind):
        return kind, _Parts(value, _attribute_keys(value, enclosing))
    return kind, value


class _Parts(tuple[Hashable, ...]):
    """Compares as its parts do, and prints as the value that they are from."""

    _value: object

    def __new__(cls, value: object, parts: list[Hashable]) -> _Parts:
        self = super().__new__(cls, parts)
        self._value = value  # Some parts are addresses, which must stay in use.
        return self

    def __repr__(self) -> str:
        return repr(self._value)


def _has_users_equality(kind: type) -> bool:
    """Such an `__eq__` may leave out attributes that a kernel reads."""
    if not isinstance(kind.__eq__, FunctionType):
        return False
    package = kind.__module__.partition(".")[0]
    return package != "tileweave" and package not in sys.stdlib_module_names


def attributes_of(value: object) -> dict[str, Any]:
    """The attributes in its `__dict__` and its slots."""
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    return found


def _attribute_keys(value: object, enclosing: tuple[int, ...]) -> list[Hashable]:
    if id(value) in enclosing:
        return [enclosing.index(id(value))]
    keys: list[Hashable] = []
    for name, attribute in attributes_of(value).items():
        if isinstance(getattr(type(value), name, None), functools.cached_property):
            continue
        try:
            keys += name, argument_key(attribute, (*enclosing, id(value)))
        except TypeError:
            keys += name, _Parts(attribute, [id(attribute)])
    return keys
