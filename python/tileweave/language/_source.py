"""Finding the source of a function, and the names that its annotations need."""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import inspect
import linecache
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from .._errors import CompileError

POSTPONED_ANNOTATIONS = __future__.annotations.compiler_flag

_WITH_OPERAND = frozenset((*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree))
_FUTURE_FLAGS = sum({getattr(__future__, name).compiler_flag for name in __future__.all_feature_names})

_parsing = threading.RLock()
_versions: dict[str, list[list[str]]] = {}
"""Each text that a file has been seen to have, newest first."""


def parse(text: str) -> ast.Module:
    """Python 3.11 can fail with a SystemError if two threads do this at once."""
    with _parsing:
        return ast.parse(text)


@dataclass(frozen=True)
class Source:
    file: str
    lines: list[str]
    definition: ast.FunctionDef  # With the file's own line and column numbers.

    def text(self, line: int) -> str:
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""


def _indentation(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip(" \t\f"))].rpartition("\f")[2])


def _possible_ends(lines: list[str], first: int, last_with_code: int) -> Iterator[int]:
    """A definition ends before a line that is not indented further, unless that is in brackets or a string."""
    margin = _indentation(lines[first - 1])
    for number in range(last_with_code, len(lines)):
        content = lines[number].strip()
        if content and not content.startswith("#") and _indentation(lines[number]) <= margin:
            yield number
    yield len(lines)


def _parse_definition(lines: list[str], code: CodeType) -> ast.FunctionDef | None:
    """Parses the definition alone: kernels often sit in long files."""
    first = code.co_firstlineno
    if not 0 < first <= len(lines):
        return None
    last_with_code = max((line for _, _, line in code.co_lines() if line), default=first)
    is_nested = _indentation(lines[first - 1]) > 0
    lead = "\n" * (first - 2) + "if True:\n" if is_nested else "\n" * (first - 1)
    for end in _possible_ends(lines, first, last_with_code):
        try:
            statements = parse(lead + "".join(lines[first - 1 : end]).removeprefix("\ufeff")).body
        except SyntaxError:
            continue
        found = statements[0] if statements else None
        found = found.body[0] if isinstance(found, ast.If) else found
        return found if isinstance(found, ast.FunctionDef) and found.name == code.co_name else None
    return None


def remember_source(function: FunctionType) -> list[list[str]]:
    """Reads the function's file now, in case it is edited later. Gives all the texts that it has had."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    if not lines:
        # Interactive interpreters keep their input where only `inspect` looks.
        with contextlib.suppress(OSError):
            lines = inspect.findsource(code)[0]
    if not os.path.isfile(code.co_filename) and code.co_filename not in _versions:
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


@functools.lru_cache(maxsize=16)
def _functions_in(text: str, flags: int) -> list[CodeType]:
    with _parsing, warnings.catch_warnings():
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


def _is_compiled_from(code: CodeType, lines: list[str], definition: ast.FunctionDef) -> bool:
    compiled = _functions_in("".join(lines), code.co_flags & _FUTURE_FLAGS)
    if code in compiled:
        return True
    # pytest rewrites `assert` statements as it imports a file.
    asserts = [part for part in ast.walk(definition) if isinstance(part, ast.Assert)]
    skipped = {line for part in asserts for line in range(part.lineno, (part.end_lineno or part.lineno) + 1)}
    namesakes = (
        each for each in compiled if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno)
    )
    return bool(skipped) and any(_steps(each, skipped) == _steps(code, skipped) for each in namesakes)


def read_source(function: FunctionType) -> Source:
    code = function.__code__
    file = code.co_filename.encode(errors="replace").decode()
    versions = remember_source(function)
    for lines in versions:
        definition = _parse_definition(lines, code)
        if definition and (code.co_filename not in _versions or _is_compiled_from(code, lines, definition)):
            return Source(file, lines, definition)
    if code.co_filename in _versions and any(versions) and code.co_name != "<lambda>":
        message = f"this file has changed since `{code.co_name}` was imported, and a kernel is traced from its source"
        help = "import the file again, or restart the program"
    else:
        message = f"the source of `{code.co_name}` is not available, and a kernel is traced from its source"
        help = "define it with `def` in a file or a notebook cell"
    line = code.co_firstlineno
    raise CompileError(f"{file}:{line}: {message}\nhelp: {help}", file, line, message, help)


def postpones_annotations(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & POSTPONED_ANNOTATIONS)


def enclosing_locals(function: FunctionType) -> dict[str, Any]:
    """The variables of the functions around `function` that are still running, the innermost winning."""
    found: dict[str, Any] = {}
    code = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            if frame.f_locals is frame.f_globals:
                break
            found = {**frame.f_locals, **found}
            code = frame.f_code
        frame = frame.f_back
    return found
