"""The tuned results as an SVG dot chart: for each row, our speed over each rival's, on a logarithmic axis."""

import math
from html import escape

from .results import TILELANG, TRITON, round_down
from .tables import library_ratio

WIDTH, LEFT, RIGHT, TOP, PITCH = 860, 280, 830, 84, 18
TICKS = (0.5, 0.7, 0.85, 1, 1.2, 1.5, 2, 3)
SERIES = [
    ("library or copy", "#0072b2", "M-4 -4h8v8h-8z", library_ratio),
    (TILELANG, "#d55e00", "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0 -9 0z", lambda row: row.ratio(TILELANG)),
    (TRITON, "#009e73", "M0 -5l5 9h-10z", lambda row: row.ratio(TRITON)),
]


def position(ratio):
    within = min(max(ratio, TICKS[0]), TICKS[-1])
    return LEFT + (RIGHT - LEFT) * math.log(within / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])


def text(x, y, words, anchor="start", size=12):
    return f'<text x="{x:.1f}" y="{y + 4}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def marker(x, y, colour, shape):
    return f'<path transform="translate({x:.1f} {y})" d="{shape}" fill="{colour}" fill-opacity="0.85"/>'


def frame(bottom):
    yield text(16, 20, "tileweave's speed over each rival's, all tuned. In the shaded part tileweave loses.", size=14)
    for index, (name, colour, shape, _) in enumerate(SERIES):
        yield marker(LEFT + 150 * index, 46, colour, shape)
        yield text(LEFT + 150 * index + 10, 46, name)
    top = TOP - PITCH // 2
    yield f'<path d="M{LEFT} {top}H{position(1):.1f}V{bottom}H{LEFT}z" fill="#f6eeee"/>'
    for tick in TICKS:
        yield f'<path d="M{position(tick):.1f} {top}V{bottom}" stroke="{"#444" if tick == 1 else "#ddd"}"/>'
        yield from (text(position(tick), y, f"{tick:g}", "middle") for y in (top - 9, bottom + 10))


def line(row, y):
    yield text(LEFT - 12, y, row.name, "end")
    yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#e6e6e6"/>'
    beyond = {TICKS[0]: [], TICKS[-1]: []}  # These are drawn at the edge, with their figures.
    for _, colour, shape, figure in SERIES:
        if ratio := figure(row):
            yield marker(position(ratio), y, colour, shape)
            if not TICKS[0] <= ratio <= TICKS[-1]:
                beyond[TICKS[0] if ratio < 1 else TICKS[-1]].append(round_down(ratio))
    for edge, figures in beyond.items():
        if figures:
            offset, anchor = (9, "start") if edge < 1 else (-9, "end")
            yield text(position(edge) + offset, y, ", ".join(figures), anchor, size=11)


def chart(rows):
    bottom = TOP + PITCH * len(rows) - PITCH // 2
    height = bottom + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
        'font-family="Helvetica, Arial, DejaVu Sans, sans-serif" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        *frame(bottom),
        *(part for index, row in enumerate(rows) for part in line(row, TOP + PITCH * index)),
        "</svg>\n",
    ]
    return "\n".join(parts)
