"""A timeline as a picture: each role's shares of time, and a close view of one block."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from ._markup import Markup, tag
from ._timeline import Activity, Timeline, Track

_WIDTH, _LEFT, _LANE, _GAP = 1160, 190, 22, 4
_SPANS_IN_VIEW = 48
_CHARACTER_WIDTH = 6.7
_TICKS = 5
_WORK = ("#8ab8f0", "#7fd0b0", "#b5a8ee", "#7ccbe0", "#a9d68a", "#c3d7f5")
_WAITS = ("#f5a36c", "#f08f8f", "#f3cf6b", "#eba6c8", "#d9b391")


def colours(timeline: Timeline) -> dict[tuple[str, str], str]:
    """By place, and what is waited for."""
    palettes = itertools.cycle(_WORK), itertools.cycle(_WAITS)
    keys = dict.fromkeys((row.place, row.waits_for) for row in timeline.rows())
    return {key: next(palettes[bool(key[1])]) for key in keys}


def _box(activity: Activity, colour: str, left: float, width: float, top: float, figure: str) -> Iterator[Markup]:
    line = activity.place.rpartition(":")[2]
    doing = f"waits for {activity.waits_for}".replace("`", "") if activity.waits_for else activity.source
    hint = tag("title", f"{activity.place}: {doing} ({figure})")
    yield tag("rect.span", hint, x=left, y=top, width=width, height=_LANE, fill=colour)
    room = int((width - 6) / _CHARACTER_WIDTH)
    if room >= len(line):
        label = f"{line} {doing}"
        label = label if len(label) <= room else label[: room - 1] + "\u2026" if room > len(line) + 8 else line
        yield tag("text.name", label, x=left + 3, y=top + 15)


def _label(text: str, top: float) -> Markup:
    return tag("text.axis", text, x=_LEFT - 8, y=top + 15, text_anchor="end")


def _window(tracks: list[Track], origin: int) -> tuple[float, float]:
    """The middle of the busiest track, where a pipeline is in its steady state."""
    track = max(tracks, key=lambda each: len(each.spans))
    if len(track.spans) <= _SPANS_IN_VIEW:
        return 0, max(each.start - origin + each.duration for each in tracks)
    spans = track.spans[(len(track.spans) - _SPANS_IN_VIEW) // 2 :][:_SPANS_IN_VIEW]
    return track.start - origin + spans[0][1], track.start - origin + spans[-1][1] + spans[-1][2]


def picture(timeline: Timeline, time_text: Callable[[float], str]) -> Markup:
    colour, room = colours(timeline), _WIDTH - _LEFT
    parts, top = [tag("text.axis", "share of each role's time", x=_LEFT, y=12)], 20
    for role, rows in itertools.groupby(timeline.rows(), lambda row: row.role):
        parts.append(_label(role, top))
        left = float(_LEFT)
        for row in rows:
            activity = Activity(row.place, row.source, row.waits_for)
            parts += _box(activity, colour[row.place, row.waits_for], left, row.share * room, top, f"{row.share:.1%}")
            left += row.share * room
        top += _LANE + _GAP

    tracks = [track for track in timeline.tracks if track.block == timeline.tracks[0].block]
    origin = min(track.start for track in tracks)
    first, last = _window(tracks, origin)
    scale = room / max(last - first, 1)
    caption = f"block {tracks[0].block}, from {time_text(first)} after its start"
    parts.append(tag("text.axis", caption, x=_LEFT, y=top + 22))
    top += 30
    for track in tracks:
        parts += (
            _label(f"{track.role} ({track.thread})", top),
            tag("rect.free", x=_LEFT, y=top, width=room, height=_LANE),
        )
        for activity, begin, length in track.spans:
            start = track.start - origin + begin
            low, high = max(start, first), min(start + length, last)
            if high > low:
                fill = colour[activity.place, activity.waits_for]
                parts += _box(
                    activity, fill, _LEFT + (low - first) * scale, (high - low) * scale, top, time_text(length)
                )
        top += _LANE + _GAP
    for tick in range(_TICKS + 1):
        anchor = "start" if tick == 0 else "end" if tick == _TICKS else "middle"
        text = f"+{time_text((last - first) * tick / _TICKS)}" if tick else "0"
        parts.append(tag("text.axis", text, x=_LEFT + room * tick / _TICKS, y=top + 12, text_anchor=anchor))
    return tag("svg", parts, viewBox=f"0 0 {_WIDTH + 2} {top + 20}", role="img", aria_label="the timeline of each role")
