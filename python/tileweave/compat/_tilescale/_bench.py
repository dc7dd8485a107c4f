"""TileScale's timers. Where kernels are simulated they call the function once, whatever the counts."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ..._base._target import resolve_target
from ..._runtime._profiling._timing import time_simulated

Step = Callable[[], Any]

_L2_FLUSH_BYTES = 256 << 20
_HEAD_START_CYCLES = 20_000_000
_FOLDS: dict[str, Callable[[Sequence[float]], float]] = {"max": max, "min": min, "mean": statistics.fmean}


def _nothing() -> None:
    pass


def _as_array(times: Sequence[float]) -> Any:
    import numpy

    return numpy.array(times)


def _check_choice(name: str, value: str, choices: Mapping[str, Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}")


def _check_counts(warmup: int, rep: int) -> None:
    if rep < 1:
        raise ValueError(f"rep must be positive, but is {rep}")
    if warmup < 0:
        raise ValueError(f"warmup cannot be negative, but is {warmup}")


def _time_on_gpu(fn: Step, count: int, before: Step, after: Step) -> list[float]:
    events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)]
    for start, end in events:
        before()
        start.record()
        fn()
        end.record()
        after()
    events[-1][1].synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _time_once(fn: Step, after: Step) -> list[float]:
    times = [time_simulated(fn)]
    after()
    return times


def perf_fn(fn: Step, warmup: int = 50, rep: int = 50, post_fn: Step | None = None) -> float:
    """The mean time of `fn` on this rank in milliseconds, without the first sample. `post_fn` follows it, untimed."""
    _check_counts(warmup, rep)
    after = post_fn or _nothing
    if resolve_target().simulated:
        return _time_once(fn, after)[0]
    for _ in range(warmup):
        fn()
        after()
    torch.empty(_L2_FLUSH_BYTES, dtype=torch.int8, device="cuda").zero_()
    times = _time_on_gpu(fn, rep, _nothing, after)
    return statistics.fmean(times[1:] or times)


def do_bench(
    fn: Step,
    warmup: int = 50,
    rep: int = 50,
    post_fn: Step | None = None,
    *,
    group: Any = None,
    aggregate: str = "max",
    flush_l2: bool = True,
    l2_flush_bytes: int = _L2_FLUSH_BYTES,
    barrier_comm_profiling: bool = True,
    barrier: Step | None = None,
    discard_first: bool = True,
    return_mode: str = "mean",
) -> Any:
    """The time of `fn` in milliseconds, over the ranks of `group`, which must all call this, or else on this rank.

    Args:
        post_fn: Follows each call, untimed.
        aggregate: What a call's time is, of those that the ranks took: "max", "min", "mean", or "none" for the own.
        flush_l2: Whether `l2_flush_bytes` are zeroed before each call.
        barrier_comm_profiling: Whether the ranks meet before each call, by `barrier` or else by an all-reduce.
        discard_first: Whether the first call's time is left out.
        return_mode: The "mean", "median", "min" or "max" of the calls' times, or "all" for an array of them.
    """
    summaries = {**_FOLDS, "median": statistics.median, "all": _as_array}
    _check_counts(warmup, rep)
    _check_choice("aggregate", aggregate, {**_FOLDS, "none": None})
    _check_choice("return_mode", return_mode, summaries)
    after, is_simulated = post_fn or _nothing, resolve_target().simulated

    def meet() -> None:
        if not is_simulated:
            torch.cuda.synchronize()
        if group is not None:
            dist.barrier(group)

    meet()
    if is_simulated:
        times = _time_once(fn, after)
    else:
        cache = torch.empty(l2_flush_bytes if flush_l2 else 0, dtype=torch.int8, device="cuda")
        token = torch.zeros(1, dtype=torch.float32, device="cuda")
        line_up = barrier or (lambda: dist.all_reduce(token, group=group))

        def before() -> None:
            cache.zero_()
            if barrier_comm_profiling and group is not None:
                torch.cuda._sleep(_HEAD_START_CYCLES)  # So that no rank's GPU has to wait for its host.
                line_up()

        for _ in range(warmup):
            before()
            fn()
            after()
        meet()
        times = _time_on_gpu(fn, rep, before, after)
    meet()
    if discard_first:
        times = times[1:] or times
    if group is not None and aggregate != "none":
        of_ranks = [times] * dist.get_world_size(group)
        dist.all_gather_object(of_ranks, times, group)
        times = [_FOLDS[aggregate](call) for call in zip(*of_ranks, strict=True)]
    return summaries[return_mode](times)
