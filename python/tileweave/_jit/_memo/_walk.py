"""Follows the names that functions mention, through globals, closures, containers, objects and other functions.

Values are not tracked through variables. Instead, an attribute of any object counts if any of the functions mentions an
attribute of that name. That takes in too much, which may cost a trace, rather than too little.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Container, Hashable, Iterable, Mapping
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from ..._base import _simulation
from ...language._program import Macro
from ...language._values import Expr
from ._guards import ABSENT, Attribute, Guard, Item, Reader, environment
from ._keys import argument_key, attributes_of
from ._names import ALL, Names, Use, names_in
from ._origins import origin_of
from ._values import METADATA, array_contents, array_metadata, is_array, is_constant

Place = tuple[int, Hashable]  # The identity of an object, and a part of it.

MEMBERS = "<members>"  # The place of a list's or a set's.
_COLLECTIONS = list, set, collections.deque
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
# These special methods are about the object as a whole, and mention all its attributes.
_HOUSEKEEPING = _CONSTRUCTORS | {f"__{name}__" for name in ("repr", "eq", "hash", "setattr", "delattr", "getstate")}
_MOST_COMPUTED_IN_A_ROW = 4  # An object that makes up attributes may never end.
_TORCH_SETTINGS = frozenset(
    {"get_default_dtype", "get_float32_matmul_precision", "is_autocast_enabled", "is_grad_enabled"}
    | {"are_deterministic_algorithms_enabled"}
)


class Mentions:
    """What the functions found so far mention."""

    def __init__(self) -> None:
        self.names = Names()
        self.functions: set[int] = set()
        self.packages: set[str] = set()
        self.reflects = False

    def size(self) -> tuple[int, int]:
        return len(self.functions), len(self.packages)

    def learn(self, function: FunctionType) -> None:
        names = names_in(function)
        if id(names) not in self.functions:
            self.functions.add(id(names))
            self.names.add(names)
            subjects = [function.__globals__.get(name) for name in names.reflected]
            self.reflects |= any(not isinstance(each, ModuleType) or self.is_users(each) for each in subjects)

    def is_users(self, subject: FunctionType | ModuleType | type) -> bool:
        return origin_of(subject).is_users(self.packages)

    def uses(self, name: str | None) -> set[Use]:
        return {ALL} if name is None or self.reflects else self.names.uses.get(name, {ALL})


class _Visit(NamedTuple):
    value: Any
    path: str
    name: str | None  # By which the code knows it.
    computed: int = 0  # How many of the attributes on its path a library computes.


class Walk:
    def __init__(self, mentions: Mentions, ignored: Container[Place]) -> None:
        self.state: dict[str, Hashable] = {}
        self.guards: dict[Place, Guard] = {}
        self.found: dict[str, tuple[object, bool]] = {}
        self._known, self._ignored = mentions, ignored
        self._pending: collections.deque[_Visit] = collections.deque()
        self._first_paths: dict[int, str] = {}
        self._opened: set[tuple[int, str | None]] = set()

    def run(self, roots: Mapping[str, object], settings: Mapping[str, Reader]) -> None:
        self._pending.extend(_Visit(value, name, name) for name, value in roots.items())
        for name, read in settings.items():
            self._watch(read, None, read, name)
        while self._pending:
            self._visit(self._pending.popleft())

    def _watch(
        self, owner: object, key: Hashable, read: Reader, path: str, name: Any = None, computed: int = 0
    ) -> None:
        place = id(owner), key
        if place not in self._ignored:
            guard = self.guards.setdefault(place, Guard(path, owner, read, read(), False))
            self._pending.append(_Visit(guard.value, guard.path, name, computed))

    def _watch_item(self, owner: Mapping[Any, Any], key: Hashable, path: str, name: str | None = None) -> None:
        self._watch(owner, key, Item(owner, key), path, name)

    def _watch_attribute(self, owner: object, name: str, path: str, computed: int = 0) -> None:
        self._watch(owner, ("attribute", name), Attribute(owner, name), f"{path}.{name}", name, computed)

    def _watch_summary(self, owner: object, key: str, read: Reader, path: str, token: Hashable = None) -> bool:
        if (id(owner), key) in self._ignored:
            return False
        guard = self.guards.setdefault((id(owner), key), Guard(path + key, owner, read, read(), True))
        self.state[guard.path] = guard.value if token is None else token
        return True

    def _visit(self, visit: _Visit) -> None:
        value, path = visit.value, visit.path
        if value is ABSENT or (is_constant(value) and not self._known.is_users(type(value))):
            self.state[path], self.found[path] = value if value is ABSENT else argument_key(value), (value, False)
            return
        if (id(value), visit.name) not in self._opened:
            self._opened.add((id(value), visit.name))
            self._open(visit)
        kind = self._kind_of_composite(value)
        self.state[path] = kind or _key_of_leaf(value), self._first_paths.setdefault(id(value), path)
        self.found[path] = value, kind is not None and not (is_array(value) and self._reads_elements(visit.name))

    def _kind_of_composite(self, value: Any) -> int | type | None:
        """For a value that is known by what it holds, so that an equal one may take its place."""
        if isinstance(value, FunctionType):
            return id(value.__code__) if self._known.is_users(value) else None
        is_container = isinstance(value, (tuple, *_COLLECTIONS, Mapping, MethodType, functools.partial))
        is_scalar = isinstance(value, type | enum.Enum) or is_constant(value)
        is_plain_object = self._known.is_users(type(value)) and not is_scalar
        return type(value) if is_container or is_plain_object or is_array(value) else None

    def _open(self, visit: _Visit) -> None:
        value, path = visit.value, visit.path
        if isinstance(value, Macro):
            self._known.packages.add(origin_of(inspect.unwrap(value)).package)
        for name, part in _parts_of_callable(value).items():
            self._pending.append(_Visit(part, f"{path}.{name}", name))
        if isinstance(value, ModuleType):
            self._open_module(value, path)
        elif isinstance(value, type):
            self._open_class(value, path)
        elif is_array(value):
            self._watch_summary(value, "<metadata>", functools.partial(array_metadata, value), path)
            self.found[f"{path}<metadata>"] = str((tuple(value.shape), value.dtype)), False
            if self._reads_elements(visit.name):
                self._watch_summary(value, "<elements>", functools.partial(array_contents, value), path)
        else:
            if isinstance(value, FunctionType) and self._known.is_users(value):
                self._open_function(value, path)
            self._open_container(visit)
            self._open_object(visit)

    def _reads_elements(self, name: str | None) -> bool:
        return any(use.kind != "attribute" or use.key not in METADATA for use in self._known.uses(name))

    def _open_function(self, function: FunctionType, path: str) -> None:
        self._known.learn(function)
        names, namespace, code = names_in(function), function.__globals__, function.__code__
        self._watch(function, "code", Attribute(function, "__code__"), f"{path}.<code>")
        everything = [name for name in namespace if name[:2] != "__"] if names.globals & {"globals", "eval"} else []
        for name in sorted({*names.globals, *everything}):
            self._watch_item(namespace, name, f"{path}:{name}", name)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._watch(cell, None, Attribute(cell, "cell_contents"), f"{path}:{name}", name)
        defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))  # noqa: B905
        for name, default in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._pending.append(_Visit(default, f"{path}({name})", name))
        for name in sorted(names.imports):
            with contextlib.suppress(ImportError):
                imported = importlib.util.resolve_name(name, namespace.get("__package__"))
                for module in sorted({imported, imported.partition(".")[0]}):
                    self._watch_item(sys.modules, module, f"import {module}")
        self._watch_library_settings(names.globals | names.attributes)

    def _watch_library_settings(self, mentioned: set[str]) -> None:
        if mentioned & {"environ", "getenv"}:
            self._pending.append(_Visit(os.environ, "environ", "environ"))
        if mentioned & {"get_num_sms", "multi_processor_count"}:
            self._watch(_simulation, None, lambda: _simulation.current().multiprocessors, "simulated multiprocessors")
        if torch := sys.modules.get("torch"):
            for name in sorted(mentioned & _TORCH_SETTINGS):
                self._watch(torch, name, getattr(torch, name), f"torch.{name}()")

    def _mentioned(self, names: Iterable[str], is_users: bool) -> list[str]:
        """Those of an object's attribute `names` that may be read."""
        if self._known.reflects and is_users:
            return sorted(name for name in {*names, *self._known.names.optional_attributes} if name[:2] != "__")
        optional = self._known.names.optional_attributes if is_users else set()
        return sorted(self._known.names.attributes.intersection(names) | optional)

    def _open_module(self, module: ModuleType, path: str) -> None:
        if origin_of(module).is_core:
            return
        namespace, is_users = vars(module), self._known.is_users(module)
        for name in self._mentioned(list(namespace), is_users):
            if is_users or not callable(namespace[name]) or isinstance(namespace[name], Macro):
                self._watch_item(namespace, name, f"{path}.{name}", name)

    def _open_class(self, kind: type, path: str) -> None:
        members = self._members(kind)
        for name in self._mentioned(members, self._known.is_users(kind)):
            self._watch_member(kind, name, path)
        self._follow_special_methods(members, path, _HOUSEKEEPING - _CONSTRUCTORS)

    def _members(self, kind: type) -> dict[str, Any]:
        bases = filter(self._known.is_users, reversed(kind.__mro__))
        return {name: member for base in bases for name, member in list(vars(base).items())}

    def _watch_member(self, kind: type, name: str, path: str) -> None:
        """In every base, since `super()` may reach any."""
        for base in filter(self._known.is_users, kind.__mro__):
            self._watch(base, name, Item(vars(base), name), f"{path}.<{base.__name__}>.{name}", name)

    def _follow_special_methods(self, members: Mapping[str, Any], path: str, omitted: Container[str]) -> None:
        for name, member in members.items():
            if (name[:2] == "__" or name == "forward") and name not in omitted and isinstance(member, FunctionType):
                self._pending.append(_Visit(member, f"{path}.<special>.{name}", None))

    def _open_container(self, visit: _Visit) -> None:
        value, path = visit.value, visit.path
        if isinstance(value, Mapping):
            self._open_mapping(value, path, self._known.uses(visit.name))
        elif isinstance(value, contextvars.ContextVar):
            self._watch(value, None, functools.partial(value.get, ABSENT), f"{path}.get()")
        elif isinstance(value, bytearray):
            self._watch_summary(value, "<elements>", functools.partial(bytes, value), path)
        elif isinstance(value, tuple) or (
            isinstance(value, _COLLECTIONS) and self._watch_members(value, MEMBERS, path)
        ):
            items = sorted(value, key=repr) if isinstance(value, set) else list(value)
            self._pending.extend(_Visit(item, f"{path}[{index}]", None) for index, item in enumerate(items))

    def _watch_members(self, collection: Any, key: str, path: str) -> bool:
        self.found[path + key] = len(collection), False
        return self._watch_summary(collection, key, lambda: tuple(map(id, collection)), path, len(collection))

    def _open_mapping(self, mapping: Mapping[Any, Any], path: str, uses: set[Use]) -> None:
        keys: list[Any] = sorted((use.key for use in uses if use.kind == "item"), key=repr)
        is_read_whole = len(keys) < len(uses)
        if mapping is os.environ:
            mapping, keys = environment(), [os.fsencode(str(key)) for key in keys]
        for key in keys:
            self._watch_item(mapping, key, f"{path}[{key!r}]")
        if is_read_whole:
            self._watch_members(mapping, "<keys>", path)
            for index, key in enumerate(list(mapping)):
                label = f"{path}[{key!r}]" if is_constant(key) else f"{path}[<{index}>]"
                self._pending.append(_Visit(key, f"{path}<key {index}>", None))
                self._watch_item(mapping, key, label)

    def _open_object(self, visit: _Visit) -> None:
        value, path, kind = visit.value, visit.path, type(visit.value)
        if origin_of(kind).package in ("tileweave", "logging") or isinstance(value, MethodType):
            return
        own, members, uses = attributes_of(value), self._members(kind), self._known.uses(visit.name)
        is_users = self._known.is_users(kind) or (bool(own) and not callable(value))
        for name in self._mentioned([*own, *members], is_users):
            member = members.get(name)
            if hasattr(type(member), "__get__") and not isinstance(member, MemberDescriptorType):
                self._watch_member(kind, name, path)  # Reading it would run the user's code, or bind a method.
                if hasattr(value, "__dict__"):
                    self._watch_item(vars(value), name, f"{path}.{name}", name)
            else:
                self._watch_attribute(value, name, path)
        self._follow_special_methods(members, path, _HOUSEKEEPING | (set() if ALL in uses else {"__call__", "forward"}))
        if not origin_of(kind).is_core and visit.computed < _MOST_COMPUTED_IN_A_ROW:
            direct = {str(use.key) for use in uses if use.kind == "attribute"}
            wanted = self._known.names.attributes if ALL in uses and visit.computed == 0 else direct
            for name in sorted(wanted - {*own, *members}):
                if "__getattr__" not in members and _library_computes(value, name):
                    self._watch_attribute(value, name, path, visit.computed + 1)


def _library_computes(value: object, name: str) -> bool:
    """Whether a property or a `__getattr__` gives this attribute, as for the parts of a `torch.nn.Module`."""
    member = getattr(type(value), name, None)
    if isinstance(member, property) or (member is None and hasattr(type(value), "__getattr__")):
        with contextlib.suppress(Exception):
            return not isinstance(getattr(value, name), MethodType)
    return False


def _parts_of_callable(value: Any) -> dict[str, object]:
    """What a wrapper calls, and what it passes."""
    if isinstance(value, MethodType):
        return {"<function>": value.__func__, "self": value.__self__}
    if isinstance(value, BuiltinMethodType):
        return {} if isinstance(value.__self__, ModuleType | None) else {"<object>": value.__self__}
    if isinstance(value, functools.partial | functools.partialmethod):
        return {"<function>": value.func, "<arguments>": value.args, "<keywords>": value.keywords}
    if isinstance(value, staticmethod | classmethod):
        return {"<function>": value.__func__}
    if isinstance(value, property | functools.cached_property):
        return {"<function>": value.fget if isinstance(value, property) else value.func}
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__") if callable(value) else None
    return {} if wrapped is None else {"<function>": wrapped}


def _key_of_leaf(value: object) -> Hashable:
    if not isinstance(value, Expr):  # Its `==` makes an expression.
        with contextlib.suppress(TypeError):
            key: Hashable = argument_key(value)
            return key
    return id(value)
