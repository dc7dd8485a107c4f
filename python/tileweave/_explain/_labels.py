"""Names for the kernels on one page."""

from __future__ import annotations

from collections.abc import Sequence

from .._build._report import Report, _html
from .._build._report._markup import Markup
from ._script import Entry


def identity(report: Report) -> Entry:
    """What tells a kernel from others, the most telling first."""
    parameters = {each.partition(":")[0]: each for each in report._data.parameters}
    arguments = {name: f"{name}={value}" for name, value in report._arguments.items()}
    return {"label": _html.label(report._data), "traits": [arguments, parameters, {"arch": report._data.arch}]}


def _differences(entry: Entry, namesakes: Sequence[Entry]) -> list[str]:
    found, rivals = [], list(namesakes)
    for level, own in enumerate(entry["traits"]):
        found += [text for key, text in own.items() if any(r["traits"][level].get(key) != text for r in rivals)]
        rivals = [rival for rival in rivals if rival["traits"][level] == own]
    if len(rivals) > 1:
        found.append(f"no. {[id(rival) for rival in rivals].index(id(entry)) + 1}")
    return found


def articles(entries: Sequence[Entry]) -> list[tuple[str, Markup]]:
    """Kernels from one function are labelled with the arguments in which they differ."""
    labelled = []
    for entry in entries:
        differences = _differences(entry, [other for other in entries if other["label"] == entry["label"]])
        label = f"{entry['label']}: {', '.join(differences)}" if differences else entry["label"]
        labelled.append((label, Markup(entry["html"])))
    return labelled
