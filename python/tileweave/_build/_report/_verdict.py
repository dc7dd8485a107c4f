"""The work that a call does, beside what the GPU can do."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass

from ... import _core
from .._recipe import Recipe
from ._listing import Figure, place


@dataclass(frozen=True)
class Work:
    """Counted from the source. The seconds are the least that each part takes at the data sheet's rates."""

    gpu: str
    tensor_flops: float
    scalar_flops: float
    requested_bytes: float
    memory_bytes: float
    tensor_seconds: float
    scalar_seconds: float
    memory_seconds: float
    least_seconds: float
    bound_by: str
    assumptions: list[str]


def count_work(recipe: Recipe, sizes: Mapping[str, int]) -> Work:
    architecture = _core.Architecture.named(recipe.options.target.arch)
    work = _core.count_work(recipe.function, architecture, {name: operator.index(n) for name, n in sizes.items()})
    return Work(
        architecture.peaks.gpu,
        work.product_flops,
        work.scalar_flops,
        work.requested_bytes,
        work.memory_bytes,
        work.product_seconds,
        work.scalar_seconds,
        work.memory_seconds,
        work.seconds,
        work.bound_by,
        [f"{place(guess.at)}: {guess.text}".removeprefix(": ") for guess in work.guesses],
    )


def _digits(value: float) -> str:
    return f"{value:.3g}" if value < 999.5 else f"{value:.0f}"


def _scaled(value: float, unit: str) -> str:
    for prefix, factor in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= factor:
            return f"{_digits(value / factor)} {prefix}{unit}"
    return f"{_digits(value)} {unit}"


def duration(seconds: float) -> str:
    for unit, factor in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= factor:
            return f"{_digits(seconds / factor)} {unit}"
    return f"{_digits(seconds * 1e9)} ns"


def figures(work: Work, seconds: float | None = None) -> list[Figure]:
    """With the `seconds` that a call took, each count comes with its rate."""
    parts = [
        ("tensor cores", work.tensor_flops, "FLOP", work.tensor_seconds),
        ("arithmetic", work.scalar_flops, "FLOP", work.scalar_seconds),
        ("memory", work.memory_bytes, "B", work.memory_seconds),
    ]
    found = []
    for name, count, unit, least in parts:
        if not count:
            continue
        peak = _scaled(count / least, f"{unit}/s")
        detail = (
            f"{_scaled(count / seconds, f'{unit}/s')}, {least / seconds:.0%} of {peak}"
            if seconds
            else f"{duration(least)} at {peak}"
        )
        found.append(Figure(name, _scaled(count, unit), detail))
    return found


def verdict(work: Work, seconds: float | None = None) -> str:
    if not work.least_seconds:
        return "No work was counted."
    bound = f"Bound by {work.bound_by}: at least {duration(work.least_seconds)} on the {work.gpu}."
    return (
        f"{bound} It takes {duration(seconds)}, so it reaches {work.least_seconds / seconds:.0%}." if seconds else bound
    )


def caveats(work: Work) -> list[str]:
    return [f"An estimate, since at {assumption}." for assumption in work.assumptions]
