"""The SHMEM family of primitives, which reach all ranks of the job. Destinations come first, and sizes count bytes.

A name that ends in `_warp` or `_block` is called by all those threads, which synchronise before and after it. A put
returns when its source may be reused, and a get with its data. An `_nbi` form promises neither until T.quiet, a barrier
or the end of the kernel.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from .. import _core
from .._core import Callers, Family, MemoryOrder, MemoryScope, Ordering, Relation
from ._dtypes import DType
from ._math import named
from ._remote import peer
from ._tracer import builder, error
from ._values import Expr, Node, node, static_int

__all__ = [
    "Amo",
    "CmpType",
    "Team",
    "barrier_all",
    "barrier_all_block",
    "barrier_all_warp",
    "broadcast",
    "broadcast_block",
    "broadcast_warp",
    "broadcastmem_block",
    "fcollect",
    "fcollect_block",
    "fcollect_warp",
    "fence",
    "get_pe",
    "get_pe_num",
    "getmem",
    "getmem_block",
    "getmem_nbi",
    "getmem_nbi_block",
    "getmem_nbi_warp",
    "getmem_warp",
    "int_p",
    "putmem",
    "putmem_block",
    "putmem_nbi",
    "putmem_nbi_block",
    "putmem_nbi_warp",
    "putmem_signal",
    "putmem_signal_block",
    "putmem_signal_nbi",
    "putmem_signal_nbi_block",
    "putmem_signal_nbi_warp",
    "putmem_signal_warp",
    "putmem_warp",
    "quiet",
    "signal_op",
    "signal_wait_until",
    "sync_all",
    "sync_all_block",
    "sync_all_warp",
]

_SUFFIXES = {Callers.THREAD: "", Callers.WARP: "_warp", Callers.BLOCK: "_block"}
_UNROLL = 4


class CmpType(enum.IntEnum):
    """The comparisons of T.signal_wait_until."""

    EQ = 0
    NE = 1
    GT = 2
    LE = 3
    LT = 4
    GE = 5


class Amo(enum.IntEnum):
    """What a signal does to its flag."""

    SIGNAL_SET = 9
    SIGNAL_ADD = 10


class Team(enum.IntEnum):
    """Sets of ranks. SHARED is NODE. Each rank counts as having a GPU, so SAME_GPU is itself and GPU_LEADERS all."""

    INVALID = -1
    WORLD = 0
    SHARED = 1
    NODE = 2
    SAME_MYPE_NODE = 3
    SAME_GPU = 4
    GPU_LEADERS = 5


TEAMS = {
    Team.WORLD: _core.Team.JOB,
    Team.SHARED: _core.Team.NODE,
    Team.NODE: _core.Team.NODE,
    Team.SAME_MYPE_NODE: _core.Team.COUNTERPARTS,
    Team.SAME_GPU: _core.Team.SELF,
    Team.GPU_LEADERS: _core.Team.JOB,
}


def _member(kind: Any, value: Any, role: str) -> Any:
    number = static_int(value, role)
    if number not in list(kind):
        raise error(f"{role} must be a T.{kind.__name__}, but is {number}")
    return kind(number)


def _pe(rank: Any) -> _core.Peer:
    return peer(rank, Family.SHMEM)


def _element(address: Any, dtype: str, pe: Any) -> _core.Operand:
    return _core.on_peer(builder(), _core.element_at(builder(), node(address), DType(dtype)), _pe(pe))


def get_pe() -> Expr:
    """This rank's number in the job, as an int32."""
    return Expr(_core.own_rank(builder(), Family.SHMEM))


def get_pe_num() -> Expr:
    """How many ranks the job has, as an int32."""
    return Expr(_core.rank_count(builder(), Family.SHMEM))


def _move(dest: Any, dest_pe: Any, src: Any, src_pe: Any, nbytes: Any, callers: Callers, deferred: bool) -> None:
    _core.synchronize_callers(builder(), callers)
    to, source = node(dest), node(src)
    _core.transfer(builder(), to, _pe(dest_pe), source, _pe(src_pe), node(nbytes), callers, _UNROLL, deferred)
    _core.synchronize_callers(builder(), callers)


def _name(stem: str, callers: Callers, deferred: bool) -> str:
    return stem + ("_nbi" if deferred else "") + _SUFFIXES[callers]


def _put(callers: Callers, deferred: bool = False) -> Callable[..., None]:
    def put(dest: Any, src: Any, nelems: Any, pe: Any) -> None:
        _move(dest, pe, src, None, nelems, callers, deferred)

    return named(put, _name("putmem", callers, deferred), "Copies `nelems` bytes from `src` to `dest` on `pe`.")


def _get(callers: Callers, deferred: bool = False) -> Callable[..., None]:
    def get(dest: Any, src: Any, nelems: Any, pe: Any) -> None:
        _move(dest, None, src, pe, nelems, callers, deferred)

    return named(get, _name("getmem", callers, deferred), "Copies `nelems` bytes from `src` on `pe` to `dest`.")


def signal_op(sig_addr: Any, signal: Any, sig_op: Any, pe: Any) -> None:
    """Sets, or adds to, the uint64 flag on `pe`, with release order. It follows all earlier puts to `pe`."""
    adds = _member(Amo, sig_op, "sig_op") is Amo.SIGNAL_ADD
    flag, ordering = _element(sig_addr, "uint64", pe), Ordering(MemoryOrder.RELEASE, MemoryScope.SYSTEM)
    if adds:
        _core.add_to_element(builder(), flag, node(signal), ordering, False)
    else:
        _core.store_element(builder(), flag, node(signal), ordering)


def _put_signal(callers: Callers, deferred: bool = False) -> Callable[..., None]:
    def put_signal(dest: Any, src: Any, nelems: Any, sig_addr: Any, signal: Any, sig_op: Any, pe: Any) -> None:
        _move(dest, pe, src, None, nelems, callers, deferred)
        depth = builder().depth()
        builder().begin_if(_core.is_leader(builder(), callers))
        signal_op(sig_addr, signal, sig_op, pe)
        builder().end_to(depth)

    doc = "A put, and then one T.signal_op. Whoever sees the flag sees the data."
    return named(put_signal, _name("putmem_signal", callers, deferred), doc)


def int_p(dest: Any, value: Any, pe: Any) -> None:
    """Stores one int32 on `pe`."""
    ordering = Ordering(MemoryOrder.RELAXED, MemoryScope.SYSTEM)
    _core.store_element(builder(), _element(dest, "int32", pe), node(value), ordering)


def signal_wait_until(sig_addr: Any, cmp: Any, value: Any) -> Expr:
    """Each thread waits until the local uint64 flag compares with `value` as `cmp` says. Gives the value seen."""
    relation = Relation[_member(CmpType, cmp, "cmp").name]
    flag, ordering = _element(sig_addr, "uint64", None), Ordering(MemoryOrder.ACQUIRE, MemoryScope.SYSTEM)
    return Expr(_core.wait_until(builder(), flag, relation, node(value), ordering, Family.SHMEM)).astype("uint64")


def fence() -> None:
    """Earlier puts reach a rank before later ones to the same rank."""
    _core.order_puts(builder(), False)


def quiet() -> None:
    """Completes the puts and gets that come before it."""
    _core.order_puts(builder(), True)


def _barrier(callers: Callers, completes: bool) -> Callable[[], None]:
    def barrier() -> None:
        _core.team_barrier(builder(), _core.Team.JOB, callers, completes)

    doc = f"{'T.quiet, and then a' if completes else 'A'} barrier of one such caller on each rank. Not a grid barrier."
    return named(barrier, f"{'barrier' if completes else 'sync'}_all{_SUFFIXES[callers]}", doc)


def _team(team: Any) -> _core.Team:
    if (member := _member(Team, team, "team")) not in TEAMS:
        raise error(f"the team {member.name} has no members")
    return TEAMS[member]


def _broadcast(callers: Callers, name: str) -> Callable[..., None]:
    in_bytes = name == "broadcastmem"

    def broadcast(team: Any, dest: Any, src: Any, nelems: Any, root: Any) -> None:
        to, source = node(dest), node(src)
        count: Node = node(nelems) if in_bytes else _core.bytes_of_elements(builder(), node(nelems), to, source)
        _core.broadcast_from(builder(), _team(team), to, source, count, node(root), callers)

    doc = f"Copies `nelems` {'bytes' if in_bytes else 'elements'} from `src` of member `root` to every member's `dest`."
    return named(broadcast, name + _SUFFIXES[callers], doc)


def _collect(callers: Callers) -> Callable[..., None]:
    def collect(team: Any, dest: Any, src: Any, nelems: Any) -> None:
        _core.collect_from_all(builder(), _team(team), node(dest), node(src), node(nelems), callers)

    doc = "Gathers `nelems` elements from each member's `src` into every member's `dest`, in their order."
    return named(collect, f"fcollect{_SUFFIXES[callers]}", doc)


putmem, putmem_warp, putmem_block = map(_put, _SUFFIXES)
getmem, getmem_warp, getmem_block = map(_get, _SUFFIXES)
putmem_signal, putmem_signal_warp, putmem_signal_block = map(_put_signal, _SUFFIXES)
putmem_nbi, putmem_nbi_warp, putmem_nbi_block = (_put(callers, True) for callers in _SUFFIXES)
getmem_nbi, getmem_nbi_warp, getmem_nbi_block = (_get(callers, True) for callers in _SUFFIXES)
putmem_signal_nbi, putmem_signal_nbi_warp, putmem_signal_nbi_block = (_put_signal(who, True) for who in _SUFFIXES)
barrier_all, barrier_all_warp, barrier_all_block = (_barrier(callers, True) for callers in _SUFFIXES)
sync_all, sync_all_warp, sync_all_block = (_barrier(callers, False) for callers in _SUFFIXES)
fcollect, fcollect_warp, fcollect_block = map(_collect, _SUFFIXES)
broadcast, broadcast_warp, broadcast_block = (_broadcast(callers, "broadcast") for callers in _SUFFIXES)
broadcastmem_block = _broadcast(Callers.BLOCK, "broadcastmem")
