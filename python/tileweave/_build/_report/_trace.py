"""Timelines in the JSON trace format that Perfetto opens."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ._timeline import Clock, Timeline


def events(name: str, timelines: Sequence[Timeline], clock: Clock, rank: int | None) -> dict[str, Any]:
    """What `merged` needs of one profile, in a form that JSON can hold."""
    tracks = [
        {
            "name": f"{name} ({timeline.place}), block {track.block}, {track.role} (thread {track.thread})",
            "start": track.start,
            "spans": [(*activity, begin, length) for activity, begin, length in track.spans],
        }
        for timeline in timelines
        for track in timeline.tracks
    ]
    return {"rank": rank, "gpu": clock.gpu, "offset": clock.offset, "tracks": tracks}


def merged(profiles: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Each rank is a process of the trace, and each recorded thread a thread of it."""
    # Ranks on one GPU share its timer, so they must share an offset too.
    offsets = {profile["gpu"]: profile["offset"] for profile in profiles}
    tracks = [
        (profile["rank"], track["start"] + offsets[profile["gpu"]], track)
        for profile in sorted(profiles, key=lambda profile: profile["rank"] or 0)
        for track in profile["tracks"]
    ]
    origin = min((start for _, start, _ in tracks), default=0)
    trace: list[dict[str, Any]] = [
        {"ph": "M", "name": "process_name", "pid": (rank or 0) + 1, "args": {"name": f"rank {rank or 0}"}}
        for rank in dict.fromkeys(rank for rank, _, _ in tracks)
    ]
    for number, (rank, start, track) in enumerate(tracks, 1):
        owner = {"pid": (rank or 0) + 1, "tid": number}
        trace.append({"ph": "M", "name": "thread_name", **owner, "args": {"name": track["name"]}})
        for place, source, waits_for, begin, length in track["spans"]:
            # Both ends are rounded alike, since a viewer drops a span that overlaps its neighbour.
            first, last = (start - origin + round(time) for time in (begin, begin + length))
            name = f"{place} waits for {waits_for}" if waits_for else f"{place} {source}"
            kind = "wait" if waits_for else "work"
            times = {"ts": _microseconds(first), "dur": _microseconds(last - first)}
            trace.append({"ph": "X", "name": name, "cat": kind, **owner, **times})
    return {"traceEvents": trace, "displayTimeUnit": "ns"}


def _microseconds(nanoseconds: int) -> float:
    """Perfetto multiplies by 1000 and truncates, so a quotient that was rounded down would come back 1 ns short."""
    quotient = nanoseconds / 1e3
    return quotient if quotient * 1e3 >= nanoseconds else math.nextafter(quotient, math.inf)
