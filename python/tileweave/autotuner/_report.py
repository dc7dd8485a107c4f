"""What a search tells: on the standard error stream, and to a callback."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._base._settings import logger

_BAR_WIDTH = 30


@dataclass(frozen=True)
class Trial:
    """One configuration: its time in milliseconds, or why it has none."""

    config: Mapping[str, Any]
    latency: float | None = None
    error: str | None = None


TrialCallback = Callable[[dict[str, Any]], object]


class Listener:
    """Tells the caller's `on_trial` of each outcome. If that raises it hears no more, and the search goes on."""

    def __init__(self, callback: TrialCallback | None = None) -> None:
        self._callback = callback

    def tell(
        self, status: str, index: int | None = None, trial: Trial | None = None, validation: str = "not_run"
    ) -> None:
        if self._callback is None:
            return
        outcome = {
            "status": status,
            "index": index,
            "config": trial and dict(trial.config),
            "latency_ms": trial and trial.latency,
            "validation": validation,
            "error": trial and trial.error,
        }
        try:
            self._callback(outcome)
        except Exception:
            self._callback = None
            logger.warning("tileweave: on_trial has failed, and is not called again in this search", exc_info=True)


class Progress:
    """A bar on a terminal, and nothing in a log."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._lock = threading.Lock()

    def advance(self) -> None:
        with self._lock:
            self._done += 1
            if sys.stderr.isatty():
                bar = ("#" * (_BAR_WIDTH * self._done // self._total)).ljust(_BAR_WIDTH, ".")
                end = "\n" if self._done == self._total else ""
                print(f"\r{self._label} [{bar}] {self._done}/{self._total}", end=end, file=sys.stderr, flush=True)


def table(trials: Sequence[Trial]) -> str:
    """A row for each trial, fastest first and failures last."""
    keys = list(dict.fromkeys(key for trial in trials for key in trial.config))
    rows = [[*keys, "result"]]
    for trial in sorted(trials, key=lambda trial: (trial.latency is None, trial.latency or 0)):
        result = f"failed: {trial.error}" if trial.latency is None else f"{trial.latency:.4f} ms"
        rows.append([*(str(trial.config.get(key, "")) for key in keys), result])
    widths = [max(len(row[column]) for row in rows) for column in range(len(keys))]
    return "\n".join("  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows)
