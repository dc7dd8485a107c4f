"""Finding the source of a function, and the names that its annotations need."""

from __future__ import annotations
import __future__

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from .._errors import CompileError
from ._source_versions import PARSING, is_compiled_from, is_on_disk, remember_source

POSTPONED_ANNOTATIONS = __future__.annotations.compiler_flag


def parse(text: str) -> ast.Module:
    with PARSING:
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


def read_source(function: FunctionType) -> Source:
    code = function.__code__
    file = code.co_filename.encode(errors="replace").decode()
    versions = remember_source(function)
    for lines in versions:
        definition = _parse_definition(lines, code)
        if definition and (not is_on_disk(code) or is_compiled_from(code, lines, definition)):
            return Source(file, lines, definition)
    if is_on_disk(code) and any(versions) and code.co_name != "<lambda>":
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
