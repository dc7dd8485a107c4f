"""Triton's timers, which scripts use on any function."""

from __future__ import annotations

import functools
import inspect
from typing import Any

from ..._runtime._profiling._timing import summarize, time_simulated


def redirect(testing: Any) -> None:
    for name in ("do_bench", "do_bench_cudagraph"):
        setattr(testing, name, _running_once(getattr(testing, name)))


def _running_once(timer: Any) -> Any:
    @functools.wraps(timer)
    def run_once(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(timer).bind(*args, **keywords).arguments
        for tensor in given.get("grad_to_none") or ():
            tensor.grad = None
        times, quantiles = [time_simulated(given["fn"])], given.get("quantiles")
        return times if given.get("return_mode") == "all" and not quantiles else summarize(times, quantiles, "mean")

    return run_once
