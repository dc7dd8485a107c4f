"""The report for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from ... import _core
from . import _listing, _verdict
from ._listing import plural, size

_WIDTH = 120
_CORNER_ROWS, _CORNER_COLUMNS = 4, 16
_LIFETIME_WIDTH = 32


def describe(report: _core.Report, arguments: Mapping[str, str], work: _verdict.Work) -> str:
    lines = wrapped(f"{report.name}({', '.join(report.parameters)}) for {report.arch}", "", "    ")
    lines += wrapped(", ".join(f"{name}={value}" for name, value in arguments.items()), "    with ", "    ")
    lines += ["", _verdict.verdict(work)]
    lines += [f"  {row}".rstrip() for row in table([(f.name, f.value, f.detail) for f in _verdict.figures(work)])]
    lines += [line for caveat in _verdict.caveats(work) for line in wrapped(caveat, "  ", "    ")]
    for kernel in report.kernels:
        sections = {
            f"Kernel at {_listing.place(kernel.at)}": table(
                [(f.name, f.value, f.detail) for f in _listing.figures(kernel)]
            ),
            "Source": list(_source(kernel)),
            "Roles and pipelines": _schedule(kernel),
            "Schedules, with the iteration that each step works on": list(_loop_schedules(kernel)),
            "Shared memory": _shared_memory(kernel),
            "Fragments, with the thread that holds each of their first elements": list(_fragments(kernel)),
        }
        for title, body in sections.items():
            if body:
                lines += ["", title, *(f"  {line}".rstrip() for line in body)]
    return "\n".join(lines)


def wrapped(text: str, first: str, rest: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH - 2, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def _source(kernel: _core.KernelReport) -> Iterator[str]:
    for statement in _listing.listing(kernel):
        bars = " | " + " " * statement.margin + "> " * statement.depth
        for number, line in enumerate(statement.lines, statement.number):
            yield f"{number:4}{bars}{line}"
        margin = "    " + bars + " " * min(_listing.indentation(statement.lines[0]), 24)
        for remark in statement.remarks:
            sign = {"instruction": "=", "schedule": "@", "inserted": "+", "missed": "!"}[remark.kind.name]
            yield from wrapped(remark.text, f"{margin}  {sign} ", f"{margin}    ")
            if remark.help:
                yield from wrapped(remark.help, f"{margin}    help: ", f"{margin}          ")
    yield "(= instruction   @ schedule   + inserted   ! passed over, or slow)"


def _schedule(kernel: _core.KernelReport) -> list[str]:
    rows = [
        (
            _listing.role_name(role),
            _listing.thread_range(role.first_thread, role.threads)
            + (f", {role.registers} registers" if role.registers else ""),
        )
        for role in kernel.roles
    ]
    for pipeline in kernel.pipelines:
        filler = "the producer, with TMA" if pipeline.by_producer else "prefetching"
        rows.append(
            (
                ", ".join(pipeline.buffers),
                f"{plural(pipeline.slots, 'slot')} of {size(pipeline.slot_bytes)}, filled by {filler}",
            )
        )
    return table(rows)


def _loop_schedules(kernel: _core.KernelReport) -> Iterator[str]:
    for schedule in kernel.schedules:
        yield f"Loop at {_listing.place(schedule.at)}"
        yield from (f"  {row}" for row in table(_listing.schedule_rows(schedule)))


def _shared_memory(kernel: _core.KernelReport) -> list[str]:
    steps = max(len(kernel.steps), 1)
    rows = [("buffer", "offset", "size", "lifetime", "layout")]
    for buffer in sorted(kernel.shared_buffers, key=lambda each: (each.offset, each.first_step)):
        first = buffer.first_step * _LIFETIME_WIDTH // steps
        last = max((buffer.last_step + 1) * _LIFETIME_WIDTH // steps, first + 1)
        lifetime = ("." * first + "#" * (last - first)).ljust(_LIFETIME_WIDTH, ".")
        rows.append((buffer.name, str(buffer.offset), size(buffer.bytes), lifetime, buffer.layout))
    return table(rows) if kernel.shared_buffers else []


def _fragments(kernel: _core.KernelReport) -> Iterator[str]:
    for group in _listing.alike_fragments(kernel.fragments):
        fragment, owners = group[0], group[0].owners
        yield from wrapped(f"{', '.join(each.name for each in group)}: {_listing.holding(fragment)}", "", "    ")
        for row in range(min(fragment.rows, _CORNER_ROWS)):
            corner = owners[row * fragment.columns :][: min(fragment.columns, _CORNER_COLUMNS)]
            yield "".join(f"{owner:5}" for owner in corner)
