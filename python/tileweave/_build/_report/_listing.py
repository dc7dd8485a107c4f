"""A kernel's source lines with the remarks on each, and the figures that both forms of the report show."""

from __future__ import annotations

import io
import linecache
import os
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ... import _core

_LONGEST_STATEMENT = 40
_LONGEST_GAP = 40


@dataclass
class Statement:
    """A logical line of source. That of a macro follows the call, one level deeper."""

    file: str
    number: int
    lines: list[str]
    depth: int = 0
    margin: int = 0  # The columns by which the calls above it are indented.
    remarks: list[_core.Remark] = field(default_factory=list)


@dataclass
class _Node:
    text: str = ""
    remarks: list[_core.Remark] = field(default_factory=list)
    inner: dict[tuple[str, int], _Node] = field(default_factory=dict)

    def at(self, location: _core.Location) -> _Node:
        node = self
        for file, number, text in location.frames:
            node = node.inner.setdefault((file, number), _Node(text))
        return node


def listing(kernel: _core.KernelReport) -> list[Statement]:
    root = _Node()
    for location in kernel.lines:
        root.at(location)
    for remark in kernel.remarks:
        root.at(remark.at if remark.at.frames else kernel.at).remarks.append(remark)
    return list(_statements(root, 0, 0))


def _statements(parent: _Node, depth: int, shift: int) -> Iterator[Statement]:
    for file in dict.fromkeys(file for file, _ in parent.inner):
        nodes = {number: node for (other, number), node in parent.inner.items() if other == file}
        source = _source(file, nodes)
        margin = min(indentation(source[number]) for number in nodes)
        number = min(nodes)
        while number <= max(nodes):
            following = min(known for known in nodes if known >= number)
            if following - number > _LONGEST_GAP or number not in source:
                number = following
            span = range(number, number + _length_of_statement(source, number))
            own = [nodes[line] for line in span if line in nodes]
            lines = [source[line][:margin].lstrip() + source[line][margin:] for line in span]
            yield Statement(file, number, lines, depth, shift, [remark for node in own for remark in node.remarks])
            for node in own:
                yield from _statements(node, depth + 1, shift + indentation(lines[0]))
            number = span.stop


def _source(file: str, nodes: dict[int, _Node]) -> dict[int, str]:
    """The file's lines, or only those that the compiler knows if the file has gone or changed since."""
    lines = {number: line.rstrip() for number, line in enumerate(linecache.getlines(file), 1)}
    if all(number in lines and lines[number].strip() == node.text for number, node in nodes.items()):
        return lines
    return {number: node.text for number, node in nodes.items()}


def _length_of_statement(source: dict[int, str], first: int) -> int:
    lines: list[str] = []
    while first + len(lines) in source and len(lines) < _LONGEST_STATEMENT:
        lines.append(source[first + len(lines)].strip() + "\n")
    try:
        for token in tokenize.generate_tokens(io.StringIO("".join(lines)).readline):
            is_blank = token.type == tokenize.NL and lines[0].startswith(("\n", "#"))
            if token.type == tokenize.NEWLINE or is_blank:
                return min(token.start[0], len(lines))
    except (tokenize.TokenError, SyntaxError):
        pass
    return 1


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def place(location: _core.Location) -> str:
    return "".join(f"{os.path.basename(file)}:{number}" for file, number, _ in location.frames[-1:])


def line_number(location: _core.Location) -> str:
    """In the kernel's own body."""
    return "".join(str(number) for _, number, _ in location.frames[:1])


def size(count: int) -> str:
    return f"{count} B" if count < 1024 else f"{count / 1024:.1f}".removesuffix(".0") + " KiB"


def times(extents: Iterable[object]) -> str:
    return " x ".join(map(str, extents)) or "scalar"


def thread_range(first: int, count: int) -> str:
    return f"thread {first}" if count == 1 else f"threads {first}..{first + count - 1}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def role_name(role: _core.Role) -> str:
    return f"branch at line {line_number(role.at)}" if role.name == "branch" else role.name


@dataclass(frozen=True)
class Figure:
    name: str
    value: str
    detail: str = ""
    is_bad: bool = False


def figures(kernel: _core.KernelReport) -> list[Figure]:
    assembled = kernel.assembled
    grid = list(kernel.grid)
    while len(grid) > 1 and grid[-1] == "1":
        grid.pop()
    traded = " and ".join(str(role.registers) for role in kernel.roles if role.registers)
    ways = [access.ways for access in kernel.accesses if access.is_shared]
    conflicts = sum(each > 1 for each in ways)
    unknown = f"; {ways.count(0)} depend on data" if 0 in ways else ""
    local = f"{size(assembled.stack_bytes)} of local memory" if assembled.stack_bytes else "no local memory"
    return [
        Figure("threads", str(kernel.threads), f"grid of {times(grid)}"),
        Figure("registers", str(assembled.registers or "?"), f"traded for {traded}" if traded else "for each thread"),
        Figure(
            "spills", size(assembled.spill_bytes) if assembled.spill_bytes else "none", local, assembled.stack_bytes > 0
        ),
        Figure("shared memory", size(kernel.shared_bytes), f"of {size(kernel.shared_limit)}"),
        Figure("blocks per SM", str(kernel.blocks_per_sm), f"limited by {kernel.blocks_limited_by}"),
        Figure(
            "bank conflicts",
            f"{max(ways)}-way" if conflicts else "none",
            f"{conflicts} of {len(ways)} accesses{unknown}"
            if conflicts
            else f"{len(ways) - ways.count(0)} checked{unknown}"
            if ways
            else "no lane uses shared memory",
            conflicts > 0,
        ),
    ]


def alike_fragments(fragments: Sequence[_core.FragmentPicture]) -> list[list[_core.FragmentPicture]]:
    """The fragments in groups that one picture serves."""
    groups: dict[object, list[_core.FragmentPicture]] = {}
    for each in fragments:
        if each.rows:
            groups.setdefault((*map(tuple, (each.shape, each.owners, each.places)), each.replicas), []).append(each)
    return list(groups.values())


def holding(fragment: _core.FragmentPicture) -> str:
    copies = f", and each element is in {fragment.replicas} threads" if fragment.replicas > 1 else ""
    threads = thread_range(fragment.first_thread, fragment.threads)
    return f"{times(fragment.shape)} on {threads}; each holds {fragment.elements_per_thread}{copies}"


def schedule_rows(schedule: _core.LoopSchedule) -> list[tuple[str, str, str]]:
    """For each step: the iteration that it works on while the loop is at `i`, its place, and what it does."""
    return [
        (f"i {'+' if step.stage < 0 else '-'} {abs(step.stage)}" if step.stage else "i", place(step.at), step.operation)
        for step in schedule.steps
    ]
