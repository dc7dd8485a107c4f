"""Host-side collectives among ranks. Every wait has a timeout, and names the ranks that are missing."""

from __future__ import annotations

import collections
import contextlib
import json
import pickle
import time
from collections.abc import Callable
from typing import Any

from .._base._settings import setting
from . import _host_order

_DEFAULT_TIMEOUT = 60.0
_LONGEST_TIMEOUT = 1e9


class RankError(RuntimeError):
    """A rank has failed, died or not arrived, or the ranks disagree. The message says which."""


def resolve_timeout(seconds: float | None) -> float:
    given = (setting("RANK_TIMEOUT") or _DEFAULT_TIMEOUT) if seconds is None else seconds
    with contextlib.suppress(TypeError, ValueError):
        if float(given) > 0:
            return min(float(given), _LONGEST_TIMEOUT)
    raise ValueError(f"the timeout must be a positive number of seconds, but is {given!r}")


class Group:
    """One rank's view of a set of ranks. By itself, it is a set of one."""

    rank = 0
    size = 1
    first = 0  # The number of its rank 0 in the world.
    shares_process = True

    def gather(self, purpose: str, value: Any = None) -> list[Any]:
        """Every rank's value. It is a barrier of hosts, at which all ranks must be for the same purpose."""
        purposes, values = zip(*self._exchange((purpose, value)), strict=True)
        for rank, other in enumerate(purposes):
            if other != purposes[0]:
                raise RankError(f"the ranks are out of step: rank 0 is {purposes[0]}, while rank {rank} is {other}")
        return list(values)

    def earliest(self, topic: str, value: Any) -> Any:
        """The value of the first process that gave one for `topic`. It waits for nobody; threads get their own back."""
        return value

    def forget(self, topic: str) -> None:
        """Drops what `earliest` keeps of `topic`."""

    def _exchange(self, value: Any) -> list[Any]:
        return [value]


class ThreadGroup(Group):
    def __init__(self, rank: int, slots: list[list[Any]], barrier: Callable[[int], None]) -> None:
        """The ranks share `slots`, two lists with a place for each. None can be more than one barrier ahead."""
        self.rank, self.size = rank, len(slots[0])
        self._slots, self._barrier = slots, barrier
        self._turn = 0

    def _exchange(self, value: Any) -> list[Any]:
        self._turn ^= 1
        self._slots[self._turn][self.rank] = value
        try:
            self._barrier(self.rank)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            raise RankError(str(error)) from None
        return list(self._slots[self._turn])


class NodeGroup(Group):
    """The ranks of one node. Those of the other nodes must be at the same barrier."""

    def __init__(self, job: Group, size: int) -> None:
        self.rank, self.size, self.shares_process = job.rank % size, size, job.shares_process
        self.first = job.rank - self.rank
        self._job = job

    def gather(self, purpose: str, value: Any = None) -> list[Any]:
        return self._job.gather(purpose, value)[self.first : self.first + self.size]

    def earliest(self, topic: str, value: Any) -> Any:
        return self._job.earliest(topic, value)

    def forget(self, topic: str) -> None:
        self._job.forget(topic)


class StoreGroup(Group):
    """Processes that share a torch.distributed store, which works whatever the back end, and on a shared GPU."""

    shares_process = False
    _made: collections.Counter[str] = collections.Counter()  # noqa: RUF012

    def __init__(self, store: Any, rank: int, members: list[int], timeout: float) -> None:
        self.rank, self.size = rank, len(members)
        self.members = tuple(members)
        self._store, self._timeout = store, timeout
        name = "tileweave/" + ",".join(map(str, members))
        self._made[name] += 1
        self._prefix = f"{name}/{self._made[name]}"
        self._turn = 0

    @classmethod
    def of(cls, group: Any, timeout: float) -> StoreGroup:
        import torch.distributed as dist

        group = dist.group.WORLD if group is None else group
        store = dist.distributed_c10d._get_default_store()
        return cls(store, dist.get_rank(group), dist.get_process_group_ranks(group), timeout)

    def earliest(self, topic: str, value: Any) -> Any:
        with contextlib.suppress(RuntimeError):  # The store may have gone with the rank that held it.
            return json.loads(self._store.compare_set(f"{self._prefix}/earliest/{topic}", "", json.dumps(value)))
        return value

    def forget(self, topic: str) -> None:
        self._store.delete_key(f"{self._prefix}/earliest/{topic}")

    def _exchange(self, value: Any) -> list[Any]:
        try:
            return self._exchange_in_store(value)
        except RankError:
            raise
        except RuntimeError as error:
            raise RankError(f"rank 0 or its launcher has ended, and with it the ranks' store: {error}") from error

    def _exchange_in_store(self, value: Any) -> list[Any]:
        self._turn += 1
        topic = f"{self._prefix}/{self._turn}"
        keys = [f"{topic}/{rank}" for rank in range(self.size)]
        _host_order.release(topic)
        self._store.set(keys[self.rank], pickle.dumps(value))
        self._wait_for(keys)
        _host_order.acquire(topic)
        values = [pickle.loads(self._store.get(key)) for key in keys]
        if self._turn > 1:
            self._store.delete_key(f"{self._prefix}/{self._turn - 1}/{self.rank}")
        return values

    def _wait_for(self, keys: list[str]) -> None:
        start = time.monotonic()
        while not self._store.check(keys):
            waited = time.monotonic() - start
            if failure := self.announced_failure():
                raise RankError(failure)
            missing = [
                str(rank) for rank, key in enumerate(keys) if waited > self._timeout and not self._store.check([key])
            ]
            if missing:
                raise RankError(f"timed out after {self._timeout:g} s of waiting for rank {' and rank '.join(missing)}")
            time.sleep(min(waited / 10, 0.01))

    def announced_failure(self) -> str:
        with contextlib.suppress(RuntimeError):
            if self._store.check([f"{self._prefix}/failed"]):
                return str(self._store.get(f"{self._prefix}/failed").decode())
        return ""

    def announce_failure(self, error: BaseException) -> None:
        with contextlib.suppress(RuntimeError):  # The store may have gone with the rank that held it.
            self._store.compare_set(f"{self._prefix}/failed", "", describe_failure(self.rank, error))

    def depart(self) -> None:
        """The store may live in rank 0, so that goes last."""
        keys = [f"{self._prefix}/gone/{rank}" for rank in range(self.size)]
        self._store.set(keys[self.rank], "1")
        if self.rank == 0:
            self._wait_for(keys)


def describe_failure(rank: int, error: BaseException) -> str:
    return f"rank {rank} failed: {type(error).__name__}: {error}"
