"""Ways to read a value again, and one quick test that many values are as they were."""

from __future__ import annotations

import keyword
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

Reader = Callable[[], Any]

ABSENT = object()


@dataclass(slots=True)
class Item:
    mapping: Mapping[Any, Any]
    key: Hashable

    def __call__(self) -> Any:
        return self.mapping.get(self.key, ABSENT)


@dataclass(slots=True)
class Attribute:
    owner: object
    name: str

    def __call__(self) -> Any:
        try:
            return getattr(self.owner, self.name)
        except (AttributeError, ValueError):  # An empty cell raises the second.
            return ABSENT


def environment() -> dict[bytes, bytes]:
    """What `os.environ` wraps, which is ten times as quick to read."""
    variables: dict[bytes, bytes] = vars(os.environ)["_data"]
    return variables


def environment_variable(name: str) -> Item:
    return Item(environment(), os.fsencode(name))


class Guard(NamedTuple):
    path: str
    owner: object
    read: Reader
    value: Any
    is_summary: bool  # Each read makes a new value, so it is compared by equality.


def all_hold(guards: Iterable[Guard]) -> Callable[[], bool]:
    """Compiles the guards into one expression, which is five times as quick as a loop. It raises if a value is gone."""
    namespace: dict[str, Any] = {}

    def name(value: object) -> str:
        namespace[f"_{id(value)}"] = value
        return f"_{id(value)}"

    def test(guard: Guard) -> str:
        read, is_absent = guard.read, guard.value is ABSENT
        if isinstance(read, Item) and type(read.mapping) is dict:
            mapping, key = name(read.mapping), name(read.key)
            return f"{key} not in {mapping}" if is_absent else f"{mapping}[{key}] is {name(guard.value)}"
        if isinstance(read, Attribute) and not is_absent and _is_name(read.name):
            return f"{name(read.owner)}.{read.name} is {name(guard.value)}"
        return f"{name(read)}() {'==' if guard.is_summary else 'is'} {name(guard.value)}"

    compiled: Callable[[], bool] = eval(f"lambda: {' and '.join(map(test, guards)) or True}", namespace)
    return compiled


def _is_name(text: str) -> bool:
    return text.isascii() and text.isidentifier() and not keyword.iskeyword(text)
