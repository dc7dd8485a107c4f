"""The user's files that a kernel's CUDA text may include.

NVRTC does not say which files it read. So every directive counts, whatever the conditions around it, and so does every
place where its file could be: a new file may hide the one that was found.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .. import _core

_GAP = r"(?:[ \t]|/\*.*?\*/)*"
_INCLUDE = re.compile(rf"(?:#{_GAP}include(?:_next)?\b|__has_include{_GAP}\(){_GAP}(?=(.*))")
_DEFINE = re.compile(rf"#{_GAP}define\b(.*)")
_LITERAL = re.compile(r'"([^"]+)"|<([^>]+)>')
_MACRO_CALL = re.compile(r"\w+\s*($|[()/])")
_VENDOR_HEADER = re.compile(r"<\w[^>]*>")
_HEADER_SUFFIXES = ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl"
_COARSEST_CLOCK_NS = 2 * 10**9  # A file can be written twice within this time and keep its time stamp.


def may_include_user_files(text: str, flags: Sequence[str]) -> bool:
    """`text` is a function's, with its extern code in string literals."""
    operands = _INCLUDE.findall(text.replace("\\n", "\n").replace("\\\\\n", ""))
    if _values_of("--pre-include", flags) or (operands and _values_of("--include-path", flags)):
        return True
    return not all(map(_VENDOR_HEADER.match, operands))


def _values_of(option: str, flags: Sequence[str]) -> list[str]:
    pairs = (each.partition("=") for each in _core.translate_nvcc_flags(list(flags)))
    return [value for name, _, value in pairs if name == option]


class _Stamp(NamedTuple):
    changed_ns: int
    inode: int
    size: int


def _stamp(path: str) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return _Stamp(status.st_ctime_ns, status.st_ino, status.st_size)


class Headers:
    """The present state of the headers. One written after `compiled_ns` counts as changed since the compile.

    Attributes:
        digest: A hash of their names and contents.
    """

    def __init__(self, source: str, flags: Sequence[str], compiled_ns: int | None = None) -> None:
        self._source, self._flags = source, flags
        start = time.time_ns()
        search = _Search(source, flags)
        self.digest = hashlib.sha256(ascii(sorted(search.digests.items())).encode()).hexdigest()
        self._stamps = search.stamps
        self._stamps_suffice = not self._any_written_since(start - _COARSEST_CLOCK_NS)
        if compiled_ns is not None and self._any_written_since(compiled_ns):
            self.digest, self._stamps_suffice = "unknown", False

    def __bool__(self) -> bool:
        """Whether there is anything to watch."""
        return bool(self._stamps)

    def are_unchanged(self) -> bool:
        if self._stamps_suffice and all(_stamp(path) == stamp for path, stamp in self._stamps.items()):
            return True
        now = Headers(self._source, self._flags)
        if now.digest != self.digest:
            return False
        self._stamps, self._stamps_suffice = now._stamps, now._stamps_suffice
        return True

    def _any_written_since(self, time_ns: int) -> bool:
        return any(stamp and time_ns <= stamp.changed_ns <= time.time_ns() for stamp in self._stamps.values())


class _Search:
    """Follows the directives. `stamps` has every path that it tried, and `digests` those that are files."""

    def __init__(self, source: str, flags: Sequence[str]) -> None:
        self.stamps: dict[str, _Stamp | None] = {}
        self.digests: dict[str, str] = {}
        self._folders = _values_of("--include-path", flags)
        self._macros = _values_of("--define-macro", flags)
        self._scanned: set[str] = set()
        self._has_computed_names = False
        for name in _values_of("--pre-include", flags):
            self._include(name, [""])
        self._scan(source, "")
        known = -1
        while self._has_computed_names and known < len(self.digests):
            known = len(self.digests)
            self._include_what_macros_may_name()

    def _scan(self, text: str, folder: str) -> None:
        text = re.sub(r"\\\r?\n", "", text)
        self._macros += _DEFINE.findall(text)
        for operand in _INCLUDE.findall(text):
            if literal := _LITERAL.match(operand):
                self._include(literal[1] or literal[2], [folder] if literal[1] or literal[2][0] == "/" else [])
            elif _MACRO_CALL.match(operand):  # Anything else is prose in a comment.
                self._has_computed_names = True

    def _include(self, name: str, nearest: Iterable[str]) -> None:
        for folder in (*nearest, *self._folders):
            self._add(os.path.join(folder, name))

    def _add(self, path: str) -> None:
        if path in self.stamps:
            return
        self.stamps[path] = _stamp(path)
        with contextlib.suppress(OSError), open(path, "rb") as file:
            contents = file.read()
            self.digests[path] = hashlib.sha256(contents).hexdigest()
            if (real := os.path.realpath(path)) not in self._scanned:
                self._scanned.add(real)
                self._scan(os.fsdecode(contents), os.path.dirname(path))

    def _include_what_macros_may_name(self) -> None:
        """A name is either spelt out in some macro, or pasted together. Then any header in reach may be meant."""
        nearest = {"", *map(os.path.dirname, self.digests)}
        for quoted, bracketed in _LITERAL.findall("\n".join(self._macros)):
            self._include(quoted or bracketed, nearest)
        patterns = [os.path.join(glob.escape(folder), "*") for folder in nearest]
        patterns += [os.path.join(glob.escape(folder), "**") for folder in self._folders]
        words = re.findall(r"[\w./+-]+", " ".join(self._macros))
        for path in (*words, *(path for pattern in patterns for path in glob.glob(pattern, recursive=True))):
            if path.endswith(_HEADER_SUFFIXES):
                self._add(path)
