"""Conditions under which a graph of `torch.compile` stays valid.

Dynamo guards each attribute of a module that traced code reads, and reads it again before every run of the graph. So a
condition is an attribute of this module, which is computed whenever it is read.
"""

from __future__ import annotations

from collections.abc import Callable

_conditions: dict[str, Callable[[], bool]] = {}


def add(condition: Callable[[], bool]) -> str:
    """Gives the attribute's name."""
    name = f"kernel_is_current_{id(condition)}"
    _conditions[name] = condition
    return name


def __getattr__(name: str) -> bool:
    if name not in _conditions:
        raise AttributeError(name)
    return _conditions[name]()
