"""The report as HTML."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources

from ... import _core
from . import _listing, _pictures
from ._listing import plural, size
from ._markup import Content, Markup, joined, tag

_KINDS = {
    "instruction": "instruction",
    "schedule": "schedule",
    "inserted": "inserted",
    "missed": "passed over, or slow",
}
_TOKEN = re.compile(
    r"""(?P<comment>\#.*)|(?P<string>"[^"]*"|'[^']*')|(?P<call>\bT\.\w+)|(?P<number>\b\d[\w.]*)|(?P<word>\w+)|."""
)


def page(title: str, articles: Sequence[tuple[str, Markup]], notice: str = "") -> str:
    """`articles` are what `label` and `article` give."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: what the compiler did"),
        tag("style", _resource("style.css")),
    )
    links = [tag("a", name, href=f"#function-{number}") for number, (name, _) in enumerate(articles)]
    body = tag(
        "body.tileweave",
        tag("header", tag("span.brand", "tileweave explain"), tag("span", title)),
        tag("p.notice", notice) if notice else "",
        tag("nav", links) if len(links) > 1 else "",
        [tag("div", content, id=f"function-{number}") for number, (_, content) in enumerate(articles)],
        tag("script", _resource("pointer.js")),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def embedded(content: Markup) -> str:
    return str(tag("div.tileweave", tag("style", _resource("style.css")), content))


def label(report: _core.Report) -> str:
    return f"{report.name} ({_listing.place(report.at)})"


def article(report: _core.Report, arguments: Mapping[str, str], summary: Content) -> Markup:
    return tag(
        "article",
        tag("h1", report.name, tag("small", f"{_listing.place(report.at)} · {report.arch}")),
        tag("p.parameters", [tag("span", parameter) for parameter in report.parameters]),
        tag("p.parameters", [tag("span", f"{name}={value}") for name, value in arguments.items()]) if arguments else "",
        summary,
        [_kernel(kernel, titled=len(report.kernels) > 1) for kernel in report.kernels],
    )


def work(verdict: str, figures: Sequence[_listing.Figure], notes: Sequence[str]) -> Markup:
    return tag(
        "section.work",
        tag("p.verdict", verdict),
        tag("div.figures", map(_figure, figures)),
        [tag("p.note", with_code(note)) for note in notes],
    )


def _resource(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _kernel(kernel: _core.KernelReport, titled: bool) -> Iterator[Content]:
    if titled:
        yield tag("h2.kernel", f"Kernel at {_listing.place(kernel.at)}")
    yield tag("div.figures", map(_figure, _listing.figures(kernel)))
    if missed := [remark for remark in kernel.remarks if remark.kind is _core.RemarkKind.missed]:
        missed.sort(key=lambda remark: remark.at.frames)
        by_place = itertools.groupby(missed, lambda remark: _listing.place(remark.at))
        rows = [tag("div.finding", tag("span.place", at), tag("div", map(_remark, group))) for at, group in by_place]
        yield tag("h2", "Worth a look"), tag("div.panel.findings", rows)
    legend = tag("span.legend", [tag(f"span.{kind}", name) for kind, name in _KINDS.items()])
    yield tag("h2", "Line by line", legend), tag("div.panel.listing", map(_statement, _listing.listing(kernel)))
    if kernel.roles or kernel.pipelines:
        yield tag("h2", "Roles and pipelines"), tag("div.panel.schedule", _schedule(kernel))
    for schedule in kernel.schedules:
        yield tag("h2", "Schedule", tag("small", f"one round of the loop at {_listing.place(schedule.at)}"))
        yield tag("div.panel.memory", _loop_schedule(schedule))
    if kernel.shared_buffers:
        yield tag("h2", "Shared memory", tag("small", "addresses run down, and the kernel runs from left to right"))
        yield tag("div.panel.memory", _pictures.shared_memory(kernel), _buffer_table(kernel))
    if groups := _listing.alike_fragments(kernel.fragments):
        yield tag("h2", "Fragments", tag("small", "a colour for each warp, and a shade for each of its lanes"))
        yield map(_fragment, groups)


def _figure(figure: _listing.Figure) -> Markup:
    parts = tag("span", figure.name), tag("strong", figure.value), tag("span", figure.detail)
    return tag("div.figure.bad" if figure.is_bad else "div.figure", parts)


def with_code(text: str) -> list[str]:
    return [tag("code", part) if number % 2 else part for number, part in enumerate(text.split("`"))]


def _remark(remark: _core.Remark) -> Markup:
    advice = tag("span.help", with_code(remark.help)) if remark.help else ""
    return tag(f"div.remark.{remark.kind.name}", with_code(remark.text), advice)


def _highlighted(line: str) -> Iterator[str]:
    for token in _TOKEN.finditer(line):
        kind = "keyword" if keyword.iskeyword(token[0]) else token.lastgroup
        yield token[0] if kind in (None, "word") else tag(f"span.{kind}", token[0])


def _statement(statement: _listing.Statement) -> Markup:
    lines = []
    for number, line in enumerate(statement.lines, statement.number):
        text = line.lstrip()
        indentation = f"margin-left:{statement.margin + 2 * statement.depth + _listing.indentation(line)}ch"
        lines.append(
            tag(
                "div.line",
                tag("span.gutter", str(number), title=statement.file),
                tag("span.text", _highlighted(text), style=indentation),
            )
        )
    classes = ".macro" * (statement.depth > 0) + ".remarked" * bool(statement.remarks)
    return tag(f"div.statement{classes}", tag("div.source", lines), tag("div.remarks", map(_remark, statement.remarks)))


def _role(role: _core.Role) -> Markup:
    registers = tag("span", f"{role.registers} registers each") if role.registers else ""
    threads = tag("span", _listing.thread_range(role.first_thread, role.threads))
    return tag("div.role", tag("strong", _listing.role_name(role)), threads, registers)


def _pipeline(pipeline: _core.Pipeline) -> Markup:
    return tag(
        "div.ring",
        tag("span.arrow", "TMA" if pipeline.by_producer else "prefetched by the readers"),
        tag(
            "div",
            tag("div.slots", [tag("span", str(slot)) for slot in range(pipeline.slots)]),
            tag("code", ", ".join(pipeline.buffers)),
            f" {plural(pipeline.slots, 'slot')} of {size(pipeline.slot_bytes)}",
        ),
        tag("span.arrow", "read"),
    )


def _schedule(kernel: _core.KernelReport) -> Iterator[Content]:
    producers = [_role(role) for role in kernel.roles if role.name == "producer"]
    others = [_role(role) for role in kernel.roles if role.name != "producer"]
    if kernel.pipelines:
        yield tag("div.roles", producers or tag("div.role", tag("strong", "global memory")))
        yield tag("div.rings", map(_pipeline, kernel.pipelines))
    everyone = tag("div.role", tag("strong", "the block"), tag("span", _listing.thread_range(0, kernel.threads)))
    yield tag("div.roles" if kernel.pipelines else "div.roles.abreast", others or everyone)


def _loop_schedule(schedule: _core.LoopSchedule) -> Markup:
    head = tag("tr", [tag("th", name) for name in ("iteration", "line", "step")])
    rows = [tag("tr", [tag("td", with_code(cell)) for cell in row]) for row in _listing.schedule_rows(schedule)]
    return tag("table", head, rows)


def _buffer_table(kernel: _core.KernelReport) -> Markup:
    rows = [tag("tr", [tag("th", name) for name in ("buffer", "tile", "layout", "offset", "size")])]
    for number, buffer in sorted(enumerate(kernel.shared_buffers), key=lambda entry: entry[1].offset):
        name = tag("span.swatch", style=f"background:{_pictures.buffer_colour(number)}"), tag("code", buffer.name)
        tile = f"{_listing.times(buffer.shape)} {buffer.dtype}" + f", {buffer.slots} slots" * (buffer.slots > 1)
        cells = name, tile, buffer.layout, str(buffer.offset), size(buffer.bytes)
        rows.append(tag("tr", [tag("td", cell) for cell in cells]))
    return tag("table", rows)


def _fragment(group: Sequence[_core.FragmentPicture]) -> Markup:
    names = [joined([tag("code", each.name), tag("small", each.dtype)]) for each in group]
    heading = tag("div.heading", names, tag("span", _listing.holding(group[0])))
    return tag(
        "div.panel.fragment",
        heading,
        tag("div.views", _pictures.whole_fragment(group[0]), _pictures.fragment_corner(group[0])),
    )
