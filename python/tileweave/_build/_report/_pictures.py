"""The report's pictures: who holds a fragment, and what shared memory holds when."""

from __future__ import annotations

import base64
import colorsys
import itertools
import math
import struct
import zlib
from collections.abc import Iterator, Sequence

from ... import _core
from ._listing import line_number, size
from ._markup import Markup, tag

_WARP = 32
_CORNER_ROWS, _CORNER_COLUMNS = 16, 16
_LONGEST_SIDE, _SHORTEST_SIDE = 400, 20
_MAP_WIDTH, _MAP_HEIGHT, _MAP_LEFT, _MAP_TOP = 1160, 260, 72, 8
_THINNEST_BAND, _CHARACTER_WIDTH = 17, 6.7


def _colour(number: int, lightness: float) -> bytes:
    """Consecutive numbers get hues that are far apart."""
    return bytes(round(255 * part) for part in colorsys.hls_to_rgb((0.58 + 0.382 * number) % 1, lightness, 0.62))


def _thread_colour(thread: int) -> bytes:
    lane = thread % _WARP
    return _colour(thread // _WARP, 0.9 - 0.006 * lane - 0.045 * (lane % 2))


def buffer_colour(number: int) -> str:
    return f"#{_colour(number, 0.79).hex()}"


def _png(rows: Sequence[bytes]) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", len(rows[0]) // 3, len(rows), 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    image = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(image).decode()


def whole_fragment(fragment: _core.FragmentPicture) -> Markup:
    """A pixel for each element. The page's script tells the owner of the one under the pointer."""
    rows, columns, owners = fragment.rows, fragment.columns, fragment.owners
    colours = {owner: _thread_colour(owner) for owner in set(owners)}
    pixels = [b"".join(colours[owner] for owner in owners[row * columns :][:columns]) for row in range(rows)]
    scale = min(_LONGEST_SIDE / max(rows, columns), _SHORTEST_SIDE)
    scale = math.floor(scale) or scale
    width, height = (max(scale * extent, _SHORTEST_SIDE) for extent in (columns, rows))
    # An element's owner is that of its row's first element, plus as much as its column adds in the first row.
    image = tag(
        "img",
        src=_png(pixels),
        alt="the warp that holds each element",
        style=f"width:{width:.0f}px;height:{height:.0f}px",
        data_rows=owners[::columns],
        data_columns=[owner - owners[0] for owner in owners[:columns]],
    )
    corner = (
        f"width:{width * min(_CORNER_COLUMNS / columns, 1):.0f}px;height:{height * min(_CORNER_ROWS / rows, 1):.0f}px"
    )
    is_whole = rows * columns == math.prod(fragment.shape)
    caption = "the whole tile" if is_whole else f"the first {rows} x {columns} elements"
    return tag("figure.whole", image, tag("span.corner", style=corner), tag("figcaption", caption))


def fragment_corner(fragment: _core.FragmentPicture) -> Markup:
    rows, columns = min(fragment.rows, _CORNER_ROWS), min(fragment.columns, _CORNER_COLUMNS)
    owners, places = fragment.owners, fragment.places
    cells = [tag("b"), *(tag("b", str(column)) for column in range(columns))]
    for row in range(rows):
        cells.append(tag("b", str(row)))
        for index in range(row * fragment.columns, row * fragment.columns + columns):
            style = f"background:#{_thread_colour(owners[index]).hex()}"
            cells.append(tag("i", str(owners[index]), style=style, title=f"its element {places[index]}"))
    grid = tag("div.cells", cells, style=f"grid-template-columns:repeat({columns + 1},26px)")
    return tag("figure", grid, tag("figcaption", "the thread that holds each element of the marked corner"))


def _heights(buffers: Sequence[_core.SharedBuffer]) -> dict[int, float]:
    """Where each address at which a buffer begins or ends is drawn: to scale, except that nothing gets too thin."""
    edges = sorted({edge for buffer in buffers for edge in (buffer.offset, buffer.offset + buffer.bytes)})
    heights = {edges[0]: float(_MAP_TOP)}
    for low, high in itertools.pairwise(edges):
        is_whole_buffer = any((buffer.offset, buffer.bytes) == (low, high - low) for buffer in buffers)
        scaled = (high - low) / edges[-1] * min(_MAP_HEIGHT, 60 * len(buffers))
        heights[high] = heights[low] + max(scaled, _THINNEST_BAND if is_whole_buffer else 0)
    return heights


def _buffer_box(buffer: _core.SharedBuffer, colour: str, heights: dict[int, float], step: float) -> Iterator[Markup]:
    left, top = _MAP_LEFT + buffer.first_step * step, heights[buffer.offset]
    width, height = (buffer.last_step - buffer.first_step + 1) * step, heights[buffer.offset + buffer.bytes] - top
    description = f"{buffer.name}, {size(buffer.bytes)}"
    yield tag("rect", tag("title", description), x=left, y=top, width=width, height=height, rx=3, fill=colour)
    for slot in range(1, buffer.slots):
        level = top + height * slot / buffer.slots
        yield tag("line.slot", x1=left, x2=left + width, y1=level, y2=level)
    # A nested picture clips its label.
    label = tag(
        "text.name", description if width > _CHARACTER_WIDTH * (len(description) + 2) else buffer.name, x=8, y=12
    )
    yield tag(
        "svg",
        label,
        x=left,
        y=top + min(max(height - _THINNEST_BAND, 0), 4),
        width=width,
        height=min(height, _THINNEST_BAND),
    )


def _line_axis(steps: Sequence[_core.Location], step: float, bottom: float) -> Iterator[Markup]:
    """Consecutive steps of one line share a label, under a rule that spans them."""
    left, labelled = float(_MAP_LEFT), -math.inf
    for line, group in itertools.groupby(steps, line_number):
        own = list(group)
        right = left + len(own) * step
        centre = (left + right) / 2
        yield tag("line.rule", x1=left + 2, x2=right - 2, y1=bottom + 7, y2=bottom + 7)
        if centre - labelled >= _CHARACTER_WIDTH * (len(line) + 1):
            source = tag("title", [text for _, _, text in own[0].frames[:1]])
            yield tag("text.axis", line, source, x=centre, y=bottom + 22, text_anchor="middle")
            labelled = centre
        left = right


def shared_memory(kernel: _core.KernelReport) -> Markup:
    buffers, steps = kernel.shared_buffers, kernel.steps
    heights = _heights(buffers)
    bottom = max(heights.values())
    step = (_MAP_WIDTH - _MAP_LEFT) / max(len(steps), 1)
    parts = [tag("rect.free", x=_MAP_LEFT, y=_MAP_TOP, width=_MAP_WIDTH - _MAP_LEFT, height=bottom - _MAP_TOP, rx=3)]
    for number, buffer in enumerate(buffers):
        parts += _buffer_box(buffer, buffer_colour(number), heights, step)
    labelled, label = -math.inf, ""
    for address, height in heights.items():
        if height - labelled >= _THINNEST_BAND - 4 and size(address) != label:
            parts.append(tag("text.axis", size(address), x=_MAP_LEFT - 8, y=height + 4, text_anchor="end"))
            labelled, label = height, size(address)
    parts.append(tag("text.axis", "line", x=_MAP_LEFT - 8, y=bottom + 22, text_anchor="end"))
    parts += _line_axis(steps, step, bottom)
    return tag(
        "svg",
        parts,
        viewBox=f"0 0 {_MAP_WIDTH + 2} {bottom + 30:.0f}",
        role="img",
        aria_label="shared memory over time",
    )
