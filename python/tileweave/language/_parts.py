"""What rewritten code sees in place of an object whose items or attributes it uses."""

from __future__ import annotations

from typing import Any

from . import _lookups
from ._merges import is_scalar, resolved
from ._names import Names
from ._places import place_in
from ._tracer import builder
from ._values import Expr, Variable, VariableValue, assign


def mentioned(value: Any) -> Any:
    """A variable gives the value that it has now."""
    value = resolved(value)
    return VariableValue(value) if isinstance(value, Variable) else value


def is_new_variable(value: Any) -> bool:
    return isinstance(value, Variable) and not value._is_named


def sample(value: Any) -> Any:
    """The value as it is now, before whatever is stored next."""
    return value._bound(builder().sample) if isinstance(value, Expr) and not is_new_variable(value) else value


def _assigns(previous: Any, value: Any) -> bool:
    """Stores `value` to `previous` if that is a variable and can take it."""
    if not isinstance(previous, Variable) or not is_scalar(value) or is_new_variable(value):
        return False
    assign(previous, value)
    return True


class _Parts:
    """`name` holds `owner`. Without one, all that `owner` leads to is in the log already."""

    def __init__(self, names: Names, owner: Any, name: str | None) -> None:
        self.names, self.owner, self.name = names, owner, name

    def use_whole(self) -> None:
        if self.name:
            self.names.reach(self.owner, (self.name,))

    def load(self, key: Any) -> None:
        if self.name:
            path = self.name, key
            self.names.reach(self.names.load(place_in(self.owner, key), path), path)

    def store(self, key: Any, value: Any) -> bool:
        """Returns whether the place holds a variable, which has taken the value. Otherwise Python must store it."""
        place = place_in(self.owner, key)
        if _assigns(place.get(), value):
            return True
        if self.name:
            self.names.store(place, (self.name, key))
        return False


class Items(_Parts):
    """For a list, tuple or dict."""

    def _is_one_place(self, key: Any) -> bool:
        """Whether the subscript touches one item, and does not depend on the others."""
        is_position = type(self.owner) in (list, tuple) and isinstance(key, int) and 0 <= key < len(self.owner)
        return is_position or type(self.owner) is dict

    def __getitem__(self, key: Any) -> Any:
        if _lookups.holds_run_time(key):
            self.use_whole()
            return mentioned(_lookups.item(self.owner, key))
        if self._is_one_place(key):
            self.load(key)
        else:
            self.use_whole()
        return mentioned(self.owner[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        if not self._is_one_place(key):
            self.use_whole()
        elif self.store(key, value):
            return
        self.owner[key] = value

    def __delitem__(self, key: Any) -> None:
        self.use_whole()
        del self.owner[key]


class Attributes:
    """For any object. It has no attributes of its own that could hide the object's."""

    def __init__(self, names: Names, owner: Any, name: str | None) -> None:
        object.__setattr__(self, "parts", _Parts(names, owner, name))

    def __getattribute__(self, attribute: str) -> Any:
        parts = _parts_of(self)
        if _is_stored(parts.owner, attribute):
            parts.load(attribute)
        else:
            parts.use_whole()
        return _lookups.method(parts.owner, attribute) or mentioned(getattr(parts.owner, attribute))

    def __setattr__(self, attribute: str, value: Any) -> None:
        parts = _parts_of(self)
        is_plain = not hasattr(type(parts.owner), attribute) and not isinstance(parts.owner, dict | list)
        if is_plain or _is_stored(parts.owner, attribute):
            is_done = parts.store(attribute, value)
        else:
            parts.use_whole()
            previous = getattr(parts.owner, attribute, None)
            is_done = _assigns(previous.variable if isinstance(previous, VariableValue) else previous, value)
        if not is_done:
            setattr(parts.owner, attribute, sample(value))

    def __delattr__(self, attribute: str) -> None:
        _parts_of(self).use_whole()
        delattr(_parts_of(self).owner, attribute)


def _parts_of(attributes: Attributes) -> _Parts:
    parts: _Parts = object.__getattribute__(attributes, "parts")
    return parts


def _is_stored(owner: Any, attribute: str) -> bool:
    """Whether the attribute is plain data of the object itself."""
    return not isinstance(owner, dict | list | tuple | type) and attribute in getattr(owner, "__dict__", ())
