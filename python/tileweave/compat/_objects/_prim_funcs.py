"""Traced functions, as TVM describes and edits them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ... import _core
from ... import language as T
from ..._build._pass_configs import split_flags
from ...language._values import Buffer, Expr, Node
from ._extension import added_to_base
from ._statements import Body


class _Parameter(Expr):
    """A variable that can be a key, and be searched for in a list."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return self.same_as(other)

    def __ne__(self, other: object) -> bool:
        return not self.same_as(other)

    def __hash__(self) -> int:
        return self._node.digest


class DictAttrs(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the function has no attribute {name!r}")
        return self[name]


def _parameters(func: T.PrimFunc) -> dict[_Parameter, Buffer | None]:
    """A tensor's parameter is a handle. They are made once, and edited copies of the function share them."""
    handles = vars(func).setdefault("_handles", {})
    parameters: dict[_Parameter, Buffer | None] = {}
    for each in _core.parameters_of(func._function):
        if isinstance(each, Node):
            parameters[_Parameter(each)] = None
        else:
            handle = handles.setdefault(each.serial, _Parameter(Node.variable(f"{each.name}_handle", "handle")))
            parameters[handle] = Buffer(each)
    return parameters


def _attributes(func: T.PrimFunc) -> DictAttrs:
    with_meaning = {
        "global_symbol": func.__name__,
        "tilelang_out_idx": func._outputs and [index - len(_parameters(func)) for index in func._outputs],
        "tilelang_pass_configs": dict(func._pass_configs),
        "tilelang_compile_flags": list(func._compile_flags),
    }
    return DictAttrs({key: value for key, value in with_meaning.items() if value} | func._attributes)


def _with_attributes(func: T.PrimFunc, attributes: Mapping[str, Any]) -> T.PrimFunc:
    """A copy that has just these. A function keeps its name if they give none."""
    edited, rest = copy.copy(func), dict(attributes)
    edited.__name__ = str(rest.pop("global_symbol", func.__name__))
    edited._function = _core.renamed(func._function, edited.__name__)
    edited._outputs = _positions(rest.pop("tilelang_out_idx", ()), len(_parameters(func))) or None
    edited._pass_configs = dict(rest.pop("tilelang_pass_configs", {}))
    edited._compile_flags = split_flags(rest.pop("tilelang_compile_flags", None))
    edited._attributes = rest
    return edited


def _positions(indices: int | Sequence[int], count: int) -> list[int]:
    listed = list(map(int, indices)) if isinstance(indices, Sequence) else [int(indices)]
    if not all(-count <= index < count for index in listed):
        raise ValueError(f"tilelang_out_idx is {indices}, but the function has {count} parameters")
    return [index % count for index in listed]


def _from_body(body: object) -> T.PrimFunc:
    if not isinstance(body, Body):
        raise NotImplementedError(f"tileweave cannot make the body of a function from a {type(body).__name__}")
    edited = copy.copy(body.function)
    edited._function = body.edited()
    return edited


@added_to_base
class _PrimFuncMembers(T.PrimFunc):
    ret_type = None
    span = None

    @property
    def params(self) -> list[Expr]:
        """A variable for each parameter. That of a tensor is a handle, which `buffer_map` has."""
        return list(_parameters(self))

    @property
    def buffer_map(self) -> dict[Expr, Buffer]:
        """The tensors among the parameters."""
        return {handle: tensor for handle, tensor in _parameters(self).items() if tensor is not None}

    @property
    def body(self) -> Body:
        """The statements, for `post_order_visit` and `ir_transform`."""
        _parameters(self)  # So that a function made from this body has the same handles.
        return Body(self)

    @property
    def attrs(self) -> DictAttrs:
        """The name, as "global_symbol", the options that travel with the function, and what `with_attr` has added."""
        return _attributes(self)

    def with_attr(self, attr_key_or_dict: str | Mapping[str, Any], attr_value: Any = None) -> T.PrimFunc:
        """A copy with this attribute, or these."""
        added = attr_key_or_dict if isinstance(attr_key_or_dict, Mapping) else {attr_key_or_dict: attr_value}
        return _with_attributes(self, {**self.attrs, **added})

    def with_attrs(self, attr_map: Mapping[str, Any]) -> T.PrimFunc:
        """A copy with these attributes."""
        return self.with_attr(attr_map)

    def without_attr(self, attr_key: str) -> T.PrimFunc:
        """A copy without this attribute."""
        return _with_attributes(self, {key: value for key, value in self.attrs.items() if key != attr_key})

    def with_body(self, new_body: Body, span: object = None) -> T.PrimFunc:
        """A copy with what `ir_transform` has made of its body."""
        return _assembled(self.params, new_body, buffer_map=self.buffer_map, attrs=self.attrs)


def _assembled(
    params: Sequence[Any],
    body: Body,
    ret_type: object = None,
    buffer_map: Mapping[Any, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    span: object = None,
) -> T.PrimFunc:
    func = _from_body(body)
    given = [(buffer_map or {}).get(each, each) for each in params]
    own = [handle if tensor is None else tensor for handle, tensor in _parameters(func).items()]
    if len(given) != len(own) or not all(type(a) is type(b) and a == b for a, b in zip(given, own, strict=True)):
        raise NotImplementedError("tileweave cannot give the body of a function other parameters than its own")
    return _with_attributes(func, attrs or {})


class _Assembles(type):
    def __call__(cls, *args: Any, **keywords: Any) -> T.PrimFunc:
        return _assembled(*args, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, T.PrimFunc)


class PrimFunc(metaclass=_Assembles):
    """TVM's name for the class. Calling it puts a function together again from its parts."""


def get_host_mapped_params(func: T.PrimFunc) -> tuple[int, ...]:
    """The positions of the parameters that T.annotate_host_mapped_buffers has named."""
    return tuple(sorted(func._host_mapped))


def apply_simplify(stmt: T.PrimFunc, inline_let: bool = False) -> T.PrimFunc:
    """Drops the tensor parameters that are not used. Every compile does the rest of the simplifying."""
    outputs = stmt._outputs or []
    unused = _core.unused_tensors(stmt._function, set(outputs))

    def moved(index: int) -> int:
        return index - sum(gone < index for gone in unused)

    edited = copy.copy(stmt)
    edited._function = _core.without_parameters(stmt._function, unused)
    edited._outputs = list(map(moved, outputs)) or None
    edited._host_mapped = frozenset(map(moved, stmt._host_mapped - unused))
    return edited


def simplify_prim_func(func: Callable[..., T.PrimFunc]) -> Callable[..., T.PrimFunc]:
    """`apply_simplify` on what a factory returns."""

    @functools.wraps(func)
    def factory(*args: Any, **keywords: Any) -> T.PrimFunc:
        return apply_simplify(func(*args, **keywords))

    return factory
