"""Scripts that time a list of cases, for a job that compares two versions."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

_latencies: list[tuple[str, float]] = []


def process_func(func: Callable[..., float], name: str | None = None, /, **keywords: Any) -> None:
    """Records the latency that `func` returns, under the name of its module unless there is another."""
    name = name or func.__module__.removeprefix("regression_")
    latency = float(func(**keywords))
    if not latency > 0:
        warnings.warn(f"the latency of {name} is {latency}, so it was not measured", RuntimeWarning, stacklevel=2)
    _latencies.append((name, latency))


def regression(prefixes: Sequence[str] = ("regression_",), verbose: bool = True) -> None:
    """Calls the caller's functions whose names start so, and prints what they record."""
    defined = sys._getframe(1).f_globals
    _latencies.clear()
    for name in sorted(name for name in defined if name.startswith(tuple(prefixes)) and callable(defined[name])):
        if verbose:
            print(f"running {name}", file=sys.stderr)
        defined[name]()
    if os.environ.get("TL_PERF_REGRESSION_FORMAT", "").strip().lower() == "json":
        results = [{"name": name, "latency": latency} for name, latency in _latencies]
        print(f"__TILELANG_PERF_RESULTS_JSON__={json.dumps(results)}")
    else:
        print(*(f"{name}: {latency}" for name, latency in _latencies), sep="\n")
