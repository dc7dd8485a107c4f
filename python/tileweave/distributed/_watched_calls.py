"""Makes the calls of torch.distributed and multiprocessing release and acquire, so that they order simulated ranks.

The functions of torch.distributed all end in methods of `ProcessGroup`, which programs also call themselves. The ranks
of a group make their collective calls in the same order, so a call's number among them is its topic.
"""

from __future__ import annotations

import collections
import functools
import itertools
import multiprocessing.connection
import multiprocessing.queues
import multiprocessing.synchronize
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ._host_order import acquire, release

# Several have two names, of which a version of torch may lack one.
_ALL_TO_ALL = """_allgather_base _reduce_scatter_base all_gather_single all_gather_single_coalesced all_to_all_single
    allgather allgather_coalesced allgather_into_tensor_coalesced allreduce allreduce_coalesced alltoall alltoall_base
    barrier monitored_barrier reduce_scatter reduce_scatter_single reduce_scatter_single_coalesced
    reduce_scatter_tensor_coalesced""".split()  # noqa: SIM905
# With the position of the root, or of the options that hold it.
_FROM_ROOT = {"broadcast": 1, "scatter": 2}
_TO_ROOT = {"reduce": 1, "gather": 2, "gather_single": 2, "gather_into_tensor": 2}

_MULTIPROCESSING = "multiprocessing"  # One topic serves all its objects, which have no name that holds everywhere.


class _Pending(NamedTuple):
    is_collective: bool
    topic: Callable[[], str]


_counts: collections.defaultdict[str, Iterator[int]] = collections.defaultdict(itertools.count)
_pending: dict[Any, _Pending] = {}  # By the work whose end the host has yet to see.


@functools.cache
def watch() -> None:
    import torch.distributed as dist

    for name in (*_ALL_TO_ALL, *_FROM_ROOT, *_TO_ROOT):
        if hasattr(dist.ProcessGroup, name):
            _wrap(dist.ProcessGroup, name, functools.partial(_collective, name))
    _wrap(dist.ProcessGroup, "send", _send)
    _wrap(dist.ProcessGroup, "recv", _receive)
    _wrap(dist.ProcessGroup, "recv_anysource", _receive_from_any)
    _wrap(dist.Work, "wait", _wait)
    _wrap(dist.Work, "is_completed", _is_completed)
    _wrap(dist.Work, "get_future", _get_future)

    for owner, releasing, acquiring in (
        (multiprocessing.synchronize.Barrier, ["wait"], ["wait"]),
        (multiprocessing.synchronize.Event, ["set"], ["wait", "is_set"]),
        (multiprocessing.queues.Queue, ["put"], ["get"]),
        (multiprocessing.connection.Connection, ["send", "send_bytes"], ["recv", "recv_bytes"]),
    ):
        for name in releasing:
            _wrap(owner, name, _releasing)
        for name in acquiring:
            _wrap(owner, name, _acquiring)


def finish_collectives() -> None:
    """Waits for those that nobody has waited for, as synchronising a GPU would."""
    for work in [work for work, pending in _pending.items() if pending.is_collective]:
        work.wait()


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *args, **keywords: wrapper(original, *args, **keywords)))


def _next_topic(group: Any, series: str) -> str:
    series = f"torch/{group.group_name}/{series}"
    return f"{series}/{next(_counts[series])}"


def _root_of(position: int, args: tuple[Any, ...], keywords: dict[str, Any]) -> int:
    given = args[position] if len(args) > position else keywords.get("opts", keywords.get("root", 0))
    return int(getattr(given, "rootRank", given))


def _collective(name: str, original: Any, group: Any, /, *args: Any, **keywords: Any) -> Any:
    topic = _next_topic(group, "all")
    gives = name not in _FROM_ROOT or group.rank() == _root_of(_FROM_ROOT[name], args, keywords)
    takes = name not in _TO_ROOT or group.rank() == _root_of(_TO_ROOT[name], args, keywords)
    if gives:
        release(topic)
    work = original(group, *args, **keywords)
    if takes and work is None:
        acquire(topic)
    elif takes:
        _pending[work] = _Pending(True, lambda: topic)
    return work


def _send(original: Any, group: Any, tensors: Any, dstRank: int, tag: int) -> Any:
    release(_next_topic(group, f"{group.rank()} to {dstRank} with {tag}"))
    return original(group, tensors, dstRank, tag)


def _receive(original: Any, group: Any, tensors: Any, srcRank: int, tag: int) -> Any:
    topic = _next_topic(group, f"{srcRank} to {group.rank()} with {tag}")
    work = original(group, tensors, srcRank, tag)
    _pending[work] = _Pending(False, lambda: topic)
    return work


def _receive_from_any(original: Any, group: Any, tensors: Any, tag: int) -> Any:
    work = original(group, tensors, tag)
    _pending[work] = _Pending(False, lambda: _next_topic(group, f"{work._source_rank()} to {group.rank()} with {tag}"))
    return work


def _see_end_of(work: Any) -> None:
    if pending := _pending.pop(work, None):
        acquire(pending.topic())


def _wait(original: Any, work: Any, *args: Any, **keywords: Any) -> Any:
    result = original(work, *args, **keywords)
    _see_end_of(work)
    return result


def _is_completed(original: Any, work: Any) -> Any:
    if is_completed := original(work):
        _see_end_of(work)
    return is_completed


def _get_future(original: Any, work: Any) -> Any:
    def end(future: Any) -> Any:
        _see_end_of(work)
        return future.value()

    return original(work).then(end) if work in _pending else original(work)


def _releasing(original: Any, *args: Any, **keywords: Any) -> Any:
    release(_MULTIPROCESSING)
    return original(*args, **keywords)


def _acquiring(original: Any, *args: Any, **keywords: Any) -> Any:
    result = original(*args, **keywords)
    acquire(_MULTIPROCESSING)
    return result
