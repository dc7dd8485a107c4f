"""The heap of all ranks, and what carries its transfers."""

from __future__ import annotations

import socket

from .. import _core
from .._base._settings import switched_on
from .._build import _nvshmem
from ._allocator import Allocator
from ._engines import Engine
from ._group import Group


class NvshmemUnavailable(RuntimeError):
    """All ranks raise it together."""


def resolve_nvshmem(nvshmem: bool | None) -> bool | None:
    return nvshmem if nvshmem is not None else switched_on("FORCE_NVSHMEM") or None


def make_job_heap(size: int, group: Group, engine: Engine, nodes: int, nvshmem: bool | None) -> Allocator:
    """All ranks must call this. The simulator stands in for NVSHMEM, and maps every rank."""
    simulated, far = engine.gpu is None, _core.FarRanks.NONE
    if nvshmem:
        far = _core.FarRanks.ALL
    elif simulated and nodes > 1:
        far = _core.FarRanks.OTHER_NODES
    hosts = set(group.gather("creating a heap", socket.gethostname()))
    on_nvshmem = not simulated and (bool(nvshmem) or len(hosts) > 1)
    if on_nvshmem:
        _require_nvshmem(group, nvshmem)
    return Allocator(size, group, engine, nodes=nodes, far=far, on_nvshmem=on_nvshmem)


def _require_nvshmem(group: Group, nvshmem: bool | None) -> None:
    problem = None
    if nvshmem is False:
        problem = "the SHMEM family reaches other hosts through NVSHMEM, which nvshmem=False has turned off"
    else:
        try:
            _nvshmem.find()
        except RuntimeError as error:
            problem = f"rank {group.rank} cannot use the SHMEM family: {error}"
    if first := next(filter(None, group.gather("looking for NVSHMEM", problem)), None):
        raise NvshmemUnavailable(first)
