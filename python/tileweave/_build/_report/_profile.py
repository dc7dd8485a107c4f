"""The result of `kernel.profile`."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base._files import FilePath, write_file
from . import _html, _text, _timeline_picture, _trace, _verdict
from ._listing import Figure, plural
from ._markup import Content, Markup, tag
from ._timeline import Clock, Row, Timeline

if TYPE_CHECKING:
    from . import Report

_LONGEST_SOURCE = 56


class Timing(NamedTuple):
    """The median seconds of a call."""

    plain: float
    instrumented: float


@dataclass(repr=False)
class Profile:
    """Where the roles of a kernel worked and waited in one call. `print` it, or let a notebook show it."""

    name: str
    timelines: list[Timeline]
    work: _verdict.Work
    timing: Timing | None
    clock: Clock
    rank: int | None
    result: Any = None
    explain: Callable[[], Report] | None = field(default=None)

    def __getstate__(self) -> dict[str, Any]:
        """A rank's process can return its profile, without the tensors and the compiler's state."""
        return {**vars(self), "result": None, "explain": None}

    @property
    def rows(self) -> list[Row]:
        """One for each role, line and thing waited for."""
        return [row for timeline in self.timelines for row in timeline.rows()]

    @property
    def seconds(self) -> float | None:
        """Of a call without instruments. None on the simulator, and for a kernel that communicates."""
        return self.timing.plain if self.timing else None

    @property
    def overhead(self) -> float | None:
        """The fraction by which the instruments slow a call. None where `seconds` is."""
        return self.timing.instrumented / self.timing.plain - 1 if self.timing else None

    @property
    def is_complete(self) -> bool:
        """False if some thread ran out of room for its records."""
        return not any(track.is_full for timeline in self.timelines for track in timeline.tracks)

    def save_trace(self, path: FilePath, *others: Profile) -> None:
        """Writes a trace that Perfetto opens, with the `others`, such as those of other ranks, on the same axis."""
        write_file(path, json.dumps(_trace.merged([profile._trace() for profile in (self, *others)])))

    def to_html(self) -> str:
        """The page of `explain`, with the timeline."""
        return _html.page(self.name, [(self._title(), self._article())])

    def __repr__(self) -> str:
        figures = [(each.name, each.value, each.detail) for each in self._figures()]
        lines = [f"{self._title()}: {self._verdict()}", *(f"  {row}".rstrip() for row in _text.table(figures))]
        lines += [line for note in self._notes() for line in _text.wrapped(note, "", "")]
        for timeline in self.timelines:
            for role, rows in itertools.groupby(timeline.rows(), lambda row: row.role):
                own = list(rows)
                lines += ["", self._heading(timeline, role, own)]
                lines += [f"  {line}".rstrip() for line in _text.table([self._columns(), *map(self._cells, own)])]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return _html.embedded(self._article())

    def _title(self) -> str:
        return self.name if self.rank is None else f"{self.name} on rank {self.rank}"

    def _trace(self) -> dict[str, Any]:
        return _trace.events(self.name, self.timelines, self.clock, self.rank)

    def _elapsed(self) -> float | None:
        """Where a call could not be timed, the recorded blocks give a time that is nearly as long."""
        tracks = [track for timeline in self.timelines for track in timeline.tracks]
        if self.timing or not self.clock.gpu or not tracks:
            return self.seconds
        first = min(track.start for track in tracks)
        return max(track.start - first + track.duration for track in tracks) / 1e9

    def _figures(self) -> list[Figure]:
        return _verdict.figures(self.work, self._elapsed())

    def _verdict(self) -> str:
        return _verdict.verdict(self.work, self._elapsed())

    def _notes(self) -> Iterator[str]:
        yield from _verdict.caveats(self.work)
        if self.timing:
            yield f"Overhead: {self.overhead:+.1%}, for {_verdict.duration(self.timing.instrumented)} with instruments."
        elif self.clock.gpu:
            yield "Overhead: not measured. The kernel communicates, so it ran once; its time is that of the recorded blocks."
        else:
            yield "On the simulator, times are counts of instructions, and say nothing of a GPU's waits."
        tracks = [track for timeline in self.timelines for track in timeline.tracks]
        if full := [track for track in tracks if track.is_full]:
            kept = min(sum(length for _, _, length in track.spans) / (track.duration or 1) for track in full)
            yield (
                f"The record buffer is full for {len(full)} of {plural(len(tracks), 'thread')}, and covers as little as "
                f"the first {kept:.0%} of their time. Raise `records`."
            )
        if not tracks:
            yield "No block ran."

    def _heading(self, timeline: Timeline, role: str, rows: list[Row]) -> str:
        blocks = len({track.block for track in timeline.tracks})
        kernel = f"Kernel at {timeline.place}, " if len(self.timelines) > 1 else ""
        waiting = sum(row.share for row in rows if row.waits_for)
        return f"{kernel}{role}: {1 - waiting:.0%} working, {waiting:.0%} waiting (mean of {plural(blocks, 'block')})"

    def _time(self, nanoseconds: float) -> str:
        return _verdict.duration(nanoseconds / 1e9) if self.clock.gpu else f"{nanoseconds:.0f}"

    def _columns(self) -> tuple[str, ...]:
        return "line", "share", "time" if self.clock.gpu else "instructions", "count", "activity"

    def _cells(self, row: Row) -> tuple[str, ...]:
        source = row.source if len(row.source) <= _LONGEST_SOURCE else row.source[: _LONGEST_SOURCE - 3] + "..."
        doing = f"waits for {row.waits_for}" if row.waits_for else source
        return row.place, f"{row.share:5.1%}", self._time(row.nanoseconds), f"{row.count:.4g}", doing

    def _section(self) -> Iterator[Content]:
        yield _html.work(self._verdict(), self._figures(), list(self._notes()))
        for timeline in self.timelines:
            if not timeline.tracks:
                continue
            parts: list[Content] = [_timeline_picture.picture(timeline, self._time)]
            colours = _timeline_picture.colours(timeline)
            for role, rows in itertools.groupby(timeline.rows(), lambda row: row.role):
                own = list(rows)
                body = [self._table_row(row, colours[row.place, row.waits_for]) for row in own]
                head = tag("tr", [tag("th", name) for name in self._columns()])
                parts += tag("h3", self._heading(timeline, role, own)), tag("table.times", head, body)
            yield tag("h2", "Timeline", tag("small", "cool colours are work, and warm ones are waits"))
            yield tag("div.panel.memory", parts)

    def _table_row(self, row: Row, colour: str) -> Markup:
        place, *numbers, doing = self._cells(row)
        swatch = tag("span.swatch", style=f"background:{colour}")
        activity = _html.with_code(doing) if row.waits_for else tag("code", row.source)
        return tag("tr", tag("td", swatch, place), [tag("td", each) for each in numbers], tag("td", activity))

    def _article(self) -> Markup:
        if self.explain is None:
            return tag("article", tag("h1", self._title()), self._section())
        return self.explain()._article(self._section())
