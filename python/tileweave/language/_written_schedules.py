"""Schedules that deal the statements of a sequential kernel out to warps.

The compiler makes its own schedule instead, so these only hold what they are given.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ._tracer import builder, error
from ._values import Buffer, describe, static_int, whole_buffer

__all__ = [
    "WSID",
    "WSInstr",
    "WSOpRef",
    "WSPipeline",
    "WSRole",
    "WSSchedule",
    "WSScope",
    "WSSync",
    "WSSyncKind",
    "annotate_ws_pipeline_depth",
    "annotate_ws_schedule",
    "ws_op",
]

WSID = "tl.ws_op_id"


@dataclass(frozen=True)
class WSRole:
    """The warps from `warps_lo` up to `warps_hi`, with a budget of registers."""

    name: str
    _: KW_ONLY
    warps_lo: int
    warps_hi: int
    max_nreg: int = 0


@dataclass(frozen=True)
class WSPipeline:
    """Buffers that form a ring between two roles."""

    name: str
    buffers: Sequence[Buffer]
    depth: int


class WSInstr:
    """A step of a role."""


@dataclass(frozen=True)
class WSOpRef(WSInstr):
    """The step that runs the statement of this name."""

    id: str


class WSSyncKind(enum.Enum):
    """What a role does with a slot of a ring."""

    PRODUCER_ACQUIRE = enum.auto()
    PRODUCER_COMMIT = enum.auto()
    CONSUMER_WAIT = enum.auto()
    CONSUMER_RELEASE = enum.auto()


def _sync_step(kind: WSSyncKind) -> Any:
    def step(pipeline: str, stage: int = 0) -> WSSync:
        """The step of this kind."""
        return WSSync(kind, pipeline, stage)

    return staticmethod(step)


@dataclass(frozen=True)
class WSSync(WSInstr):
    """The step that takes or hands on a slot."""

    kind: WSSyncKind
    pipeline: str
    stage: int = 0

    producer_acquire = _sync_step(WSSyncKind.PRODUCER_ACQUIRE)
    producer_commit = _sync_step(WSSyncKind.PRODUCER_COMMIT)
    consumer_wait = _sync_step(WSSyncKind.CONSUMER_WAIT)
    consumer_release = _sync_step(WSSyncKind.CONSUMER_RELEASE)


@dataclass(frozen=True)
class WSScope:
    """The steps of each role within the loop of this name."""

    ROOT: ClassVar[str] = "root"
    id: str
    bodies: Mapping[str, Sequence[WSInstr | str]]


@dataclass(frozen=True)
class WSSchedule:
    """A whole schedule."""

    num_warps: int
    roles: Sequence[WSRole]
    pipelines: Sequence[WSPipeline]
    scopes: Sequence[WSScope]


def annotate_ws_schedule(schedule: WSSchedule) -> None:
    """The kernel runs as it is written, without the schedule. It is refused if it could tell the difference."""
    if not isinstance(schedule, WSSchedule):
        raise error(f"expected a T.WSSchedule, but got {describe(schedule)}")
    builder().ignore_schedule(_threads_of_operations(schedule))


def _threads_of_operations(schedule: WSSchedule) -> dict[str, tuple[int, int]]:
    """The first thread and the count of threads, for each name that only one role runs."""
    runners: dict[str, set[str]] = {}
    for scope in schedule.scopes:
        for runner, steps in scope.bodies.items():
            for step in steps:
                if isinstance(step, str | WSOpRef):
                    runners.setdefault(step if isinstance(step, str) else step.id, set()).add(runner)
    return {
        name: (32 * role.warps_lo, 32 * (role.warps_hi - role.warps_lo))
        for role in schedule.roles
        for name in runners
        if runners[name] == {role.name}
    }


def annotate_ws_pipeline_depth(depth_map: Mapping[Buffer, int]) -> None:
    """A hint, which changes nothing: the depth of a ring follows from `num_stages`."""
    for buffer, depth in depth_map.items():
        whole_buffer(buffer, "a key")
        static_int(depth, "a depth")


@contextlib.contextmanager
def ws_op(op_id: str) -> Iterator[None]:
    """Names the statements of a `with` block for a schedule."""
    first = builder().position()
    yield
    if first is not None:
        builder().name_since(first, op_id)
