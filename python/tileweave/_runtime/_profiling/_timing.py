"""Timing GPU work."""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ..._base._settings import logger, switched_on
from ..._base._target import resolve_target

Work = Callable[[], object]
_Function = TypeVar("_Function", bound=Callable[..., Any])

_ESTIMATE_RUNS = 5
_GRAPH_REPLAYS = 10
_SHORTEST_RUN_MS = 1e-3
_SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}


def _also_with_fast_flush(function: _Function) -> _Function:
    """Older programs pass `fast_flush` as the seventh argument, where the name of the backend now is."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        is_old = len(args) > 6 and not isinstance(args[6], str)
        return function(*(args[:6] + args[7:] if is_old else args), **keywords)

    return cast(_Function, call)


@_also_with_fast_flush
def do_bench(
    fn: Work,
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
    *,
    fast_flush: bool = True,
) -> Any:
    """The milliseconds that the GPU spends on one call of `fn`. Where kernels are simulated, `fn` runs once.

    Args:
        warmup, rep: Time budgets in milliseconds. `_n_warmup` and `_n_repeat` give numbers of runs instead.
        quantiles: Returns these quantiles of the runs, as a list if there are several, instead of `return_mode`.
        backend: "event" times each run between CUDA events, after emptying L2 by zeroing `cache_size` MB. "cupti" sums
            the kernels' own times instead. "cudagraph" replays a graph of many runs, with L2 left warm. "wall" reads
            the host's clock around each run, and so also times work on the CPU.
        return_mode: "min", "max", "mean" or "median".
        early_stop_baseline: If the first five runs average more than this, they are all that is measured.
        fast_flush: Has no effect.
    """
    check_choices(backend, return_mode, quantiles)
    times_the_cpu = backend == "wall" and not switched_on("SIMULATE")
    if not times_the_cpu and resolve_target().simulated:
        return summarize([time_simulated(fn)], quantiles, return_mode)
    budgets = (warmup, rep, _n_warmup, _n_repeat)
    return summarize(time_runs(fn, *budgets, backend, device, cache_size, early_stop_baseline), quantiles, return_mode)


def check_choices(backend: str, return_mode: str, quantiles: Sequence[float] | None) -> None:
    for name, value, choices in (("backend", backend, [*_BACKENDS, "wall"]), ("return_mode", return_mode, _SUMMARIES)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}")
    if not all(0 <= quantile <= 1 for quantile in quantiles or ()):
        raise ValueError(f"quantiles must be from 0 to 1, but are {quantiles}")


def summarize(times: Sequence[float], quantiles: Sequence[float] | None, return_mode: str) -> Any:
    if not quantiles:
        return _SUMMARIES[return_mode](times)
    import numpy

    values = numpy.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values


@functools.cache
def warn_times_are_simulated() -> None:
    logger.warning("tileweave: kernels run on the simulator, so each is timed once and the times mean nothing")


def time_simulated(fn: Work) -> float:
    warn_times_are_simulated()
    start = time.perf_counter()
    fn()
    return (time.perf_counter() - start) * 1e3


def time_runs(
    fn: Work,
    warmup: float,
    rep: float,
    n_warmup: int,
    n_repeat: int,
    backend: str,
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> list[float]:
    if backend == "wall":
        return _time_on_host(fn, warmup, rep, n_warmup, n_repeat, device, early_stop_baseline)
    import torch

    with torch.cuda.device(device):
        flush = torch.empty(cache_size << 18, dtype=torch.int32, device="cuda").zero_
        fn()
        start = time.perf_counter()
        first = _time_with_events(fn, flush, _ESTIMATE_RUNS)
        if early_stop_baseline is not None and statistics.fmean(first) > early_stop_baseline:
            return first
        # A run's share of the budget includes its flush, or a short kernel would be run for seconds.
        cost = (time.perf_counter() - start) * 1e3 / _ESTIMATE_RUNS
        for _ in range(n_warmup or max(1, int(warmup / cost))):
            flush()
            fn()
        return _BACKENDS[backend](fn, flush, n_repeat or max(1, int(rep / cost)))


def _time_on_host(
    fn: Work, warmup: float, rep: float, n_warmup: int, n_repeat: int, device: Any, early_stop_baseline: float | None
) -> list[float]:
    def once() -> float:
        start = time.perf_counter()
        fn()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized() and str(device) != "cpu":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) * 1e3

    once()
    first = [once() for _ in range(_ESTIMATE_RUNS)]
    cost = max(statistics.fmean(first), _SHORTEST_RUN_MS)
    if early_stop_baseline is not None and cost > early_stop_baseline:
        return first
    for _ in range(n_warmup or max(1, int(warmup / cost))):
        once()
    return [once() for _ in range(n_repeat or max(1, int(rep / cost)))]


def _time_with_events(fn: Work, flush: Work, runs: int) -> list[float]:
    import torch

    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(runs)]
    for start, end in events:
        flush()
        start.record()
        fn()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _time_with_cupti(fn: Work, flush: Work, runs: int) -> list[float]:
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(runs):
            flush()
            fn()
        torch.cuda.synchronize()
    on_gpu = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    spans = [event.time_range for event in sorted(on_gpu, key=lambda event: event.time_range.start)]
    per_run, odd = divmod(len(spans), runs)
    if per_run == 0 or odd:
        raise RuntimeError(f'CUPTI saw {len(spans)} kernels in {runs} runs, which are not alike; use backend="event"')
    # Each run begins with the flush.
    return [sum(span.elapsed_us() for span in spans[i + 1 : i + per_run]) / 1e3 for i in range(0, len(spans), per_run)]


def _time_with_graph(fn: Work, flush: Work, runs: int) -> list[float]:
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(runs):
            fn()
    graph.replay()
    return [total / runs for total in _time_with_events(graph.replay, flush, _GRAPH_REPLAYS)]


_BACKENDS = {"event": _time_with_events, "cupti": _time_with_cupti, "cudagraph": _time_with_graph}
