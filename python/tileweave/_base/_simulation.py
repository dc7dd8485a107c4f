"""The simulator's settings."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Iterator

from .. import _core
from ._settings import number, switched_on


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int
    check_races: bool
    multiprocessors: int
    check_nans: bool
    strict_bounds: bool


@functools.cache
def _stack() -> list[Settings]:
    settings = Settings(
        number("SIM_SEED", 0),
        bool(number("SIM_CHECK_RACES", 1)),
        number("SIM_MULTIPROCESSORS", 4),
        switched_on("SIM_CHECK_NANS"),
        switched_on("SIM_STRICT_BOUNDS"),
    )
    _apply(settings)
    return [settings]


def _apply(settings: Settings) -> None:
    if not 0 <= settings.seed < 2**64:
        raise ValueError(f"the seed must be from 0 to 2**64 - 1, but is {settings.seed}")
    if not 1 <= settings.multiprocessors <= 1024:
        raise ValueError(f"the simulator needs 1 to 1024 multiprocessors, not {settings.multiprocessors}")
    # A script that was written for a GPU has timing loops.
    recalls_launches = switched_on("SIMULATE")
    _core.configure_simulator(
        settings.seed, settings.check_races, settings.multiprocessors, recalls_launches, settings.check_nans
    )


def _integer(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, but is {value!r}") from None


def current() -> Settings:
    return _stack()[-1]


@contextlib.contextmanager
def simulation(
    *,
    seed: int | None = None,
    check_races: bool | None = None,
    multiprocessors: int | None = None,
    check_nans: bool | None = None,
    strict_bounds: bool | None = None,
) -> Iterator[None]:
    """Changes how the simulator runs the kernels that any thread calls inside the `with` block.

    Args:
        seed: Fixes the order of warps and blocks, and when asynchronous data lands.
        check_races: False runs faster, and does not report races.
        multiprocessors: How many SMs the simulated GPU has.
        check_nans: Stops at the operation that makes a NaN from operands that are not.
        strict_bounds: Reports an access that leaves its tensor through an index loaded from memory.
    """
    outer = current()
    settings = Settings(
        outer.seed if seed is None else _integer("seed", seed),
        outer.check_races if check_races is None else bool(check_races),
        outer.multiprocessors if multiprocessors is None else _integer("multiprocessors", multiprocessors),
        outer.check_nans if check_nans is None else bool(check_nans),
        outer.strict_bounds if strict_bounds is None else bool(strict_bounds),
    )
    _apply(settings)
    _stack().append(settings)
    try:
        yield
    finally:
        _stack().pop()
        _apply(current())
