"""Telling which text a function was compiled from. Its file may have been edited since it was imported."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from types import CodeType, FunctionType

PARSING = threading.RLock()
"""Python 3.11 can fail with a SystemError if two threads parse at once."""

_WITH_OPERAND = frozenset((*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree))
_FUTURE_FLAGS = sum({getattr(__future__, name).compiler_flag for name in __future__.all_feature_names})

_versions: dict[str, list[list[str]]] = {}
"""Each text that a file on disk has been seen to have, newest first."""

_recompiled: dict[int, list[str]] = {}
"""The text behind code that the tracer compiled, by the code's identity."""


def remember_source(function: FunctionType) -> list[list[str]]:
    """Reads the function's file now, in case it is edited later. Gives all the texts that it has had."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines:
        # Interactive interpreters keep their input where only `inspect` looks.
        with contextlib.suppress(OSError):
            lines = inspect.findsource(code)[0]
    if not is_on_disk(code):
        return [lines]
    versions = _versions.setdefault(code.co_filename, [])
    if lines not in versions[:1]:
        versions.insert(0, lines)
    return versions


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def remember_recompiled(code: CodeType, lines: list[str]) -> None:
    """The functions defined in a staged body are compiled with it, and so differ from those that the file gives."""
    for each in _with_inner(code):
        _recompiled[id(each)] = lines
        weakref.finalize(each, _recompiled.pop, id(each), None)


@functools.lru_cache(maxsize=16)
def _functions_in(text: str, flags: int) -> list[CodeType]:
    with PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Importing the file has given them.
        try:
            return list(_with_inner(compile(text.removeprefix("\ufeff"), "", "exec", flags, dont_inherit=True)))
        except (SyntaxError, ValueError):
            return []


def _steps(code: CodeType, skipped_lines: set[int]) -> dict[int, list[str]]:
    """The names, constants and operators of each line, which do not depend on the other lines."""
    steps: dict[int, list[str]] = {}
    for each in _with_inner(code):
        lines = {offset: line for start, end, line in each.co_lines() for offset in range(start, end, 2)}
        for step in dis.get_instructions(each):
            line = lines.get(step.offset)
            is_operand = step.opcode in _WITH_OPERAND and step.argval is not None and step.opname != "MAKE_CELL"
            if line and line not in skipped_lines and not isinstance(step.argval, CodeType):
                if is_operand:
                    steps.setdefault(line, []).append(repr(step.argval))
                elif step.opname.startswith(("BINARY_", "INPLACE_", "UNARY_", "COMPARE_", "CONTAINS_", "IS_")):
                    steps.setdefault(line, []).append(f"{step.opname} {step.argval}")
    return steps


def is_on_disk(code: CodeType) -> bool:
    """Whether it comes from a file, and not from a notebook cell or a prompt, which cannot change."""
    return code.co_filename in _versions or os.path.isfile(code.co_filename)


def is_compiled_from(code: CodeType, lines: list[str], definition: ast.FunctionDef) -> bool:
    """Whether `definition`, in the file whose text is `lines`, compiles to `code`."""
    if id(code) in _recompiled:
        return _recompiled[id(code)] == lines
    compiled = _functions_in("".join(lines), code.co_flags & _FUTURE_FLAGS)
    if code in compiled:
        return True
    # pytest rewrites `assert` statements as it imports a file.
    asserts = [part for part in ast.walk(definition) if isinstance(part, ast.Assert)]
    skipped = {line for part in asserts for line in range(part.lineno, (part.end_lineno or part.lineno) + 1)}
    candidates = (
        each for each in compiled if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)
    )
    return bool(skipped) and any(_steps(each, skipped) == _steps(code, skipped) for each in candidates)
