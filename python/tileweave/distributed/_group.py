"""Host-side collectives among ranks. Every wait has a timeout, and names the ranks that are missing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from .._base._settings import setting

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
    members: tuple[int, ...] = (0,)  # The numbers of its processes, or threads, in the job.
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

    def subset(self, ranks: Sequence[int]) -> Group:
        """The group of these ranks, this one among them. It does not wait for the rest."""
        return Group()

    def announce_return(self) -> None:
        """Lets ranks that wait in vain learn that this one has finished."""

    def returned(self) -> list[int]:
        """The ranks that have announced their return."""
        return []

    def announce_failure(self, error: BaseException) -> None:
        """Stops the ranks that are other processes."""

    def announced_failure(self) -> str:
        return ""

    def depart(self) -> None:
        """The last thing that a rank does with the group."""

    def _exchange(self, value: Any) -> list[Any]:
        return [value]


class ThreadGroup(Group):
    """The threads `members`, of which this is `own`. All threads share `board`, and `name` keeps their groups apart."""

    def __init__(
        self,
        own: int,
        members: Sequence[int],
        board: dict[Any, Any],
        barrier: Callable[[int, Sequence[int]], None],
        name: tuple[int, ...] = (),
    ) -> None:
        self.rank, self.size = members.index(own), len(members)
        self._own, self.members, self._board, self._barrier, self._name = own, tuple(members), board, barrier, name
        self._turn = self._subsets = 0

    def subset(self, ranks: Sequence[int]) -> Group:
        self._subsets += 1
        members = [self.members[rank] for rank in ranks]
        return ThreadGroup(self._own, members, self._board, self._barrier, (*self._name, self._subsets))

    def announce_return(self) -> None:
        self._board[self._name, "returned", self._own] = True

    def returned(self) -> list[int]:
        return [rank for rank, member in enumerate(self.members) if (self._name, "returned", member) in self._board]

    def _exchange(self, value: Any) -> list[Any]:
        self._turn ^= 1  # No rank can be more than one barrier ahead.
        self._board[self._name, self._turn, self._own] = value
        try:
            self._barrier(self._own, self.members)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            raise RankError(str(error)) from None
        return [self._board[self._name, self._turn, member] for member in self.members]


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


def describe_failure(rank: int, error: BaseException) -> str:
    return f"rank {rank} failed: {type(error).__name__}: {error}"
