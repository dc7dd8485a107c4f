"""The names that a function mentions, and what it does with each. They come from its bytecode, run or not."""

from __future__ import annotations

import ast
import contextlib
import dis
import hashlib
import weakref
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..._errors import CompileError
from ...language._source import read_source

_GLOBAL_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_ATTRIBUTE_LOADS = frozenset({"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"})
_CONSTANT_LOADS = frozenset({"LOAD_CONST", "LOAD_SMALL_INT"})
_DUPLICATES = frozenset({"COPY", "DUP_TOP", "DUP_TOP_TWO"})
_FILLERS = frozenset({"EXTENDED_ARG", "NOP", "PRECALL", "PUSH_NULL"})
# These read attributes whose names are computed.
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "asdict", "astuple", "attrgetter", "methodcaller", "__dict__"})


class Use(NamedTuple):
    """What is taken from a value: one "attribute", one "item", or "all" that it has."""

    kind: str
    key: Hashable = None


ALL = Use("all")


@dataclass
class Names:
    """What one function and those nested in it mention, or many functions together."""

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    optional_attributes: set[str] = field(default_factory=set)  # It asks whether they exist.
    uses: dict[str, set[Use]] = field(default_factory=dict)  # By the name of the variable or attribute.
    reflected: set[str] = field(default_factory=set)  # Variables of which it may read any attribute.
    imports: set[str] = field(default_factory=set)  # A relative one begins with dots.
    digest: str = ""  # Of the code, without its place in the file.

    def add(self, other: Names) -> None:
        self.attributes |= other.attributes
        self.optional_attributes |= other.optional_attributes
        for name, uses in other.uses.items():
            self.uses.setdefault(name, set()).update(uses)


# By the identity of the code: code objects compare equal even when their local annotations differ.
_known: dict[int, Names] = {}


def names_in(function: FunctionType) -> Names:
    code = function.__code__
    if id(code) not in _known:
        names = Names(digest=hashlib.sha256(ascii(_without_locations(code)).encode()).hexdigest())
        for nested in _with_nested(code):
            _scan(nested, names)
        _add_annotations(function, names)
        _known[id(code)] = names
        weakref.finalize(code, _known.pop, id(code), None)
    return _known[id(code)]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _without_locations(constant: object) -> object:
    if isinstance(constant, CodeType):
        return constant.co_code, constant.co_names, [*map(_without_locations, constant.co_consts)]
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _add_annotations(function: FunctionType, names: Names) -> None:
    """Python does not compile postponed annotations or those of local variables, but the tracer evaluates them."""
    with contextlib.suppress(CompileError, SyntaxError):
        nodes = [node for statement in read_source(function).definition.body for node in ast.walk(statement)]
        annotations = [node.annotation for node in nodes if isinstance(node, ast.AnnAssign | ast.arg)]
        found = Names()
        for text in {ast.unparse(each) for each in annotations if each}:
            for nested in _with_nested(compile(text.strip("'"), "<annotation>", "eval")):
                _scan(nested, found)
        codes = list(_with_nested(function.__code__))
        variables = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)}
        names.globals |= found.globals - variables
        names.reflected |= found.reflected
        names.add(found)


def _scan(code: CodeType, names: Names) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            names.imports.add("." * steps[index - 2].argval + step.argval)
        if not _loads_name(step):
            continue
        if step.opname in _ATTRIBUTE_LOADS:
            if steps[index - 1].opname in _DUPLICATES and _is_only_updated(step.argval, steps[index + 1 :]):
                continue
            names.attributes.add(step.argval)
        elif step.opname in _GLOBAL_LOADS:
            names.globals.add(step.argval)
        # One instruction may load two variables.
        *others, name = step.argval if isinstance(step.argval, tuple) else [step.argval]
        for other in others:
            names.uses.setdefault(other, set()).add(ALL)
        following = steps[index + 1 : index + 8]
        names.uses.setdefault(name, set()).update(_uses(following))
        if name == "getenv":
            names.uses.setdefault("environ", set()).add(_item_or_all(following))
        if name in _REFLECTION:
            _note_reflection(name, following, names)


def _loads_name(step: dis.Instruction) -> bool:
    is_variable = "LOAD_FAST" in step.opname or ("LOAD_" in step.opname and "DEREF" in step.opname)
    return is_variable or step.opname in _GLOBAL_LOADS or step.opname in _ATTRIBUTE_LOADS


def _is_only_updated(attribute: str, following: Sequence[dis.Instruction]) -> bool:
    """As in `self.calls += 1`."""
    return any(step.opname == "STORE_ATTR" and step.argval == attribute for step in following[:4])


def _uses(following: Sequence[dis.Instruction]) -> list[Use]:
    """What the instructions after a load take from its value. A test for None takes nothing."""
    if len(following) < 2:
        return [ALL]
    first, second = following[:2]
    if first.opname in _ATTRIBUTE_LOADS:
        return [_item_or_all(following[1:]) if first.argval == "get" else Use("attribute", first.argval)]
    if first.opname.endswith("_NONE") or (_is_constant(first, type(None)) and second.opname == "IS_OP"):
        return []
    is_subscript = second.opname.endswith("_SUBSCR") or second.argrepr == "[]" or second.opname in _DUPLICATES
    return [Use("item", first.argval) if _is_constant(first, str | int) and is_subscript else ALL]


def _item_or_all(arguments: Sequence[dis.Instruction]) -> Use:
    return Use("item", arguments[0].argval) if _begins_with_literal(arguments) else ALL


def _is_constant(step: dis.Instruction, kind: Any) -> bool:
    return step.opname in _CONSTANT_LOADS and isinstance(step.argval, kind)


def _begins_with_literal(arguments: Sequence[dis.Instruction]) -> bool:
    """Whether a call's last arguments are a string and at most one constant more."""
    if len(arguments) < 3 or not _is_constant(arguments[0], str):
        return False
    return arguments[2 if _is_constant(arguments[1], object) else 1].opname.startswith("CALL")


def _note_reflection(function: str, arguments: Sequence[dis.Instruction], names: Names) -> None:
    subject, *rest = arguments
    while rest and rest[0].opname in _ATTRIBUTE_LOADS:
        del rest[0]
    if function in ("getattr", "hasattr") and _loads_name(subject) and _begins_with_literal(rest):
        names.attributes.add(rest[0].argval)
        names.optional_attributes.add(rest[0].argval)
        names.uses.setdefault(rest[0].argval, set()).add(ALL)
    else:
        is_global = function != "__dict__" and subject.opname in _GLOBAL_LOADS
        names.reflected.add(subject.argval if is_global else "")
