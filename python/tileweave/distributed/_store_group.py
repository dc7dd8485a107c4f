"""Host-side collectives among ranks that are processes."""

from __future__ import annotations

import collections
import contextlib
import json
import pickle
import time
import uuid
from collections.abc import Sequence
from typing import Any

from . import _host_order
from ._group import Group, RankError, describe_failure


class StoreGroup(Group):
    """Processes that share a torch.distributed store, which works whatever the back end, and on a shared GPU.

    A store outlives a restart by torchrun. So rank 0 makes up a prefix for all keys, and tells it to each rank that
    asks, under a key which that rank has made up.
    """

    shares_process = False
    _made: collections.Counter[str] = collections.Counter()  # noqa: RUF012

    def __init__(self, store: Any, rank: int, members: list[int], timeout: float) -> None:
        self.rank, self.size = rank, len(members)
        self.members = tuple(members)
        self._store, self._timeout = store, timeout
        name = "tileweave/" + ",".join(map(str, members))
        self._made[name] += 1
        self._name = f"{name}/{self._made[name]}"
        self._prefix = f"{self._name}/{uuid.uuid4().hex}" if rank == 0 else ""
        self._turn = 0

    @classmethod
    def of(cls, group: Any, timeout: float) -> StoreGroup:
        import torch.distributed as dist

        group = dist.group.WORLD if group is None else group
        store = dist.distributed_c10d._get_default_store()
        return cls(store, dist.get_rank(group), dist.get_process_group_ranks(group), timeout)

    def subset(self, ranks: Sequence[int]) -> Group:
        return StoreGroup(self._store, ranks.index(self.rank), [self.members[rank] for rank in ranks], self._timeout)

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
        self._prefix = self._prefix or self._ask_for_prefix()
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

    def _ask_for_prefix(self) -> str:
        answer = f"{self._name}/{uuid.uuid4().hex}"
        self._store.set(f"{self._name}/asks/{self.rank}", answer)
        self._wait_for([answer])
        return str(self._store.get(answer).decode())

    def _tell_prefix(self) -> None:
        for key in (f"{self._name}/asks/{rank}" for rank in range(1, self.size)):
            if self._store.check([key]):
                self._store.set(self._store.get(key).decode(), self._prefix)

    def _wait_for(self, keys: list[str]) -> None:
        """Key r is to come from rank r."""
        start = time.monotonic()
        while not self._store.check(keys):
            if self.rank == 0 and self._turn == 1:
                self._tell_prefix()
            waited = time.monotonic() - start
            if failure := self.announced_failure():
                raise RankError(failure)
            missing = [
                str(rank) for rank, key in enumerate(keys) if waited > self._timeout and not self._store.check([key])
            ]
            if missing:
                raise RankError(f"timed out after {self._timeout:g} s of waiting for rank {' and rank '.join(missing)}")
            time.sleep(min(waited / 10, 0.01))

    def announce_return(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._store.set(f"{self._prefix}/returned/{self.rank}", "1")

    def returned(self) -> list[int]:
        with contextlib.suppress(RuntimeError):
            return [rank for rank in range(self.size) if self._store.check([f"{self._prefix}/returned/{rank}"])]
        return []

    def announced_failure(self) -> str:
        with contextlib.suppress(RuntimeError):
            if self._prefix and self._store.check([f"{self._prefix}/failed"]):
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
