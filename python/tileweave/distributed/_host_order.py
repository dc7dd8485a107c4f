"""Tells the simulator how the hosts of ranks that are processes wait for each other.

A host *releases* before it lets another go on, and the other *acquires* afterwards. The work that the first had waited
for then comes before whatever the second queues. The two name the occasion by the same topic, or by a flag in a heap.
"""

from __future__ import annotations

import weakref
from typing import Any, Protocol

from .. import _core
from .._base._arrays import elements_spanned

# A larger tensor is taken for data.
_MOST_FLAGS = 4096


class SimulatedRank(Protocol):
    simulator: _core.RankSimulator
    rank: int


# What this process is in each simulation that it shares with others.
ranks: weakref.WeakSet[SimulatedRank] = weakref.WeakSet()


def release(topic: str) -> None:
    for own in list(ranks):
        own.simulator.release_topic(own.rank, topic)


def acquire(topic: str) -> None:
    for own in list(ranks):
        own.simulator.acquire_topic(own.rank, topic)


def release_flags(tensor: Any) -> None:
    """Before torch writes to the tensor."""
    for own in list(ranks):
        if _may_be_flags(tensor):
            own.simulator.release_flags(own.rank, *_words_of(tensor))


def acquire_flags(tensor: Any) -> None:
    """After torch has read the tensor."""
    for own in list(ranks):
        if _may_be_flags(tensor):
            own.simulator.acquire_flags(own.rank, *_words_of(tensor))


def _may_be_flags(tensor: Any) -> bool:
    is_integer = not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)
    return is_integer and tensor.dtype.itemsize >= 4 and tensor.numel() > 0 and _words_of(tensor)[1] <= _MOST_FLAGS


def _words_of(tensor: Any) -> tuple[int, int, int]:
    return tensor.data_ptr(), elements_spanned(tensor.shape, tensor.stride()), tensor.dtype.itemsize
