"""The heap of all ranks, and what carries its transfers."""

from __future__ import annotations

import socket

from .. import _core
from .._base._settings import switched_on
from .._build import _nvshmem
from ._allocator import Allocator
from ._engines import Engine
from ._group import Group
from ._links import links_within
from ._session import OTHER_WORLD, Session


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
    is_mappable = len(hosts) == 1 and links_within(group, engine.gpu).has_access
    on_nvshmem = not simulated and (bool(nvshmem) or not is_mappable)
    if on_nvshmem:
        _require_nvshmem(group, engine.gpu or 0, nvshmem)
    return Allocator(size, group, engine, nodes=nodes, far=far, on_nvshmem=on_nvshmem)


def _require_nvshmem(group: Group, gpu: int, nvshmem: bool | None) -> None:
    problem = None
    if nvshmem is False:
        problem = (
            "other hosts, and GPUs without peer access, are reached through NVSHMEM, which nvshmem=False has turned off"
        )
    elif Session.serves_another(group, gpu):
        problem = f"rank {group.rank} cannot use the SHMEM family: {OTHER_WORLD}"
    else:
        try:
            _nvshmem.find()
        except RuntimeError as error:
            problem = f"rank {group.rank} cannot use the SHMEM family, which needs NVSHMEM without peer access: {error}"
    if first := next(filter(None, group.gather("looking for NVSHMEM", problem)), None):
        raise NvshmemUnavailable(first)
