"""Reads the records of an instrumented kernel. src/nvidia/lower/timeline.h gives their format."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ... import _core
from ._listing import place

_START_TIME, END_TIME, _CLOCKS, _PLACE, _COUNT, _HEADER_WORDS = range(6)
_LOW, _IS_FULL = 0xFFFFFFFF, 1 << 31


class Clock(NamedTuple):
    gpu: str  # Whose timer gave the times. Empty on the simulator, which counts each warp's instructions instead.
    offset: int  # From that timer to the host's clock, in nanoseconds.


class Activity(NamedTuple):
    place: str  # Such as "gemm.py:23".
    source: str
    waits_for: str  # Empty for work.


@dataclass(frozen=True)
class Track:
    """What one thread of one block did. Times are in nanoseconds."""

    role: str
    thread: int
    block: int
    multiprocessor: int
    start: int  # By the GPU's timer.
    duration: float
    spans: list[tuple[Activity, float, float]]  # Each with its beginning after `start`, and its length.
    is_full: bool


@dataclass(frozen=True)
class Row:
    """The time that a role spends on one line, working or waiting for one thing."""

    role: str
    place: str
    source: str
    waits_for: str
    share: float  # Of the role's recorded time.
    nanoseconds: float  # For each recorded thread, like `count`. On the simulator, instructions.
    count: float


@dataclass(frozen=True)
class Timeline:
    """Of one kernel."""

    place: str
    tracks: list[Track]

    def rows(self) -> Iterator[Row]:
        for role in dict.fromkeys(track.role for track in self.tracks):
            tracks = [track for track in self.tracks if track.role == role]
            totals: defaultdict[Activity, float] = defaultdict(float)
            counts: Counter[Activity] = Counter()
            for track in tracks:
                for activity, _, length in track.spans:
                    totals[activity] += length
                    counts[activity] += 1
            whole = sum(totals.values()) or 1
            for activity in sorted(totals, key=_in_source_order):
                total = totals[activity]
                yield Row(role, *activity, total / whole, total / len(tracks), counts[activity] / len(tracks))


def _in_source_order(activity: Activity) -> tuple[str, int, bool]:
    file, _, line = activity.place.rpartition(":")
    return file, int(line or 0), not activity.waits_for


def decode(words: Any, layouts: Callable[[int], Sequence[_core.TimelineLayout]]) -> list[Timeline]:
    """`words` has an axis for kernels, blocks and records. `layouts` gives those of the variant with a tag."""
    signed = int(words[:, 0, _COUNT].max(initial=0)) >> 32
    return [_timeline(*each) for each in zip(words, layouts(max(signed - 1, 0)), strict=True)]


def _span_numbers(records: Any) -> Iterator[int]:
    number = 0
    for named in (records >> 32).tolist():
        number = named - 1 if named else number + 1
        yield number


def _parts(span: _core.Span) -> list[tuple[Activity, float, float]]:
    """Each line of `span`, with the share of its time that comes before the line, and the line's own."""
    weights = [max(line.operations, 1) for line in span.lines]
    return [
        (
            Activity(place(line.at), "".join(text for _, _, text in line.at.frames[-1:]), span.waits_for),
            sum(weights[:index]) / sum(weights),
            weights[index] / sum(weights),
        )
        for index, line in enumerate(span.lines)
    ]


def _timeline(words: Any, layout: _core.TimelineLayout) -> Timeline:
    import numpy

    parts = [_parts(span) for span in layout.spans]
    size = words.shape[1] // len(layout.tracks)
    found = [
        (track, own)
        for block in words
        for number, track in enumerate(layout.tracks)
        if (own := block[number * size :][:size])[_COUNT] >> 32
    ]
    tracks = []
    for track, own in found:
        records = own[_HEADER_WORDS:][: own[_COUNT] & (_IS_FULL - 1)]
        # The SM's clock has 32 bits, so only the steps between records mean anything.
        clocks = numpy.concatenate([[own[_CLOCKS]], records, [own[_CLOCKS] >> 32]]) & _LOW
        cycles = numpy.cumsum(numpy.diff(clocks) & _LOW)
        duration = float(own[END_TIME] - own[_START_TIME])
        times = (cycles * (duration / max(cycles[-1], 1))).tolist()
        is_full = bool(own[_COUNT] & _IS_FULL)
        # Nothing tells when the last span of a full track ended.
        ends = times[1 : -1 if is_full else None]
        spans = [
            (activity, begin + before * (end - begin), share * (end - begin))
            for number, begin, end in zip(_span_numbers(records), times, ends, strict=False)
            for activity, before, share in parts[number]
        ]
        where = int(own[_PLACE] & _LOW), int(own[_PLACE] >> 32), int(own[_START_TIME])
        tracks.append(Track(track.role, track.thread, *where, duration, spans, is_full))
    return Timeline(place(layout.at), tracks)
