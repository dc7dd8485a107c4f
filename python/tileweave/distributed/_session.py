"""This process as one of NVSHMEM's PEs."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import ClassVar, TypeVar

from .. import _core
from .._build import _nvshmem
from ._group import Group, RankError
from ._links import links_within

_Result = TypeVar("_Result")

# What NVSHMEM needs of its own heap, beside ours.
_SPARE_BYTES = 64 << 20
_SHARED_FOLDER = "/dev/shm"
_LONGEST_TURN = 30.0
OTHER_WORLD = "a process is one PE of NVSHMEM, and this one still has tensors of a world with other ranks"


class Session:
    """It lasts while it has heaps, and a heap lasts while a tensor uses it. So a later world may find it running."""

    running: ClassVar[Session | None] = None

    def __init__(self, group: Group, gpu: int, heap_bytes: int, timeout: float) -> None:
        self.installation = _nvshmem.find()
        self._identity = group.rank, group.members, gpu
        self._heaps, self._timeout = 0, timeout
        hosts, versions = zip(
            *group.gather("starting NVSHMEM", (socket.gethostname(), self.installation.version)), strict=True
        )
        if len(set(versions)) > 1:
            raise RankError(f"the ranks have different versions of NVSHMEM: {', '.join(versions)}")
        settings = {"NVSHMEM_SYMMETRIC_SIZE": str(max(symmetric_size(), heap_bytes + _SPARE_BYTES))}
        if len(set(hosts)) == 1:
            local = {"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME": "lo"}
            if links_within(group, gpu).has_access:
                local["NVSHMEM_REMOTE_TRANSPORT"] = "none"
            settings |= {name: value for name, value in local.items() if name not in os.environ}
        with _environment(settings), _own_shared_file(group.rank, takes_turn=group.rank == 0):
            self.library = _core.Nvshmem(self.installation.host_library, gpu)
            unique_id = group.gather("starting NVSHMEM", self.library.make_unique_id() if group.rank == 0 else None)[0]
            in_time(timeout, lambda: self.library.start(group.rank, group.size, unique_id))
            group.gather("starting NVSHMEM")
        # Ending NVSHMEM takes all ranks, which a process that exits cannot count on.
        atexit.register(_core.Nvshmem.skip_exit_handlers)

    @classmethod
    def serves_another(cls, group: Group, gpu: int) -> bool:
        """Whether NVSHMEM is running for other ranks than these."""
        return cls.running is not None and cls.running._identity != (group.rank, group.members, gpu)

    @classmethod
    def for_new_heap(cls, group: Group, gpu: int, heap_bytes: int, timeout: float) -> Session:
        """All ranks must call this."""
        if cls.running is None:
            cls.running = cls(group, gpu, heap_bytes, timeout)
        elif cls.serves_another(group, gpu):
            raise RuntimeError(OTHER_WORLD)
        cls.running._heaps += 1
        return cls.running

    def release_heap(self, address: int) -> None:
        """All ranks must call this."""
        in_time(self._timeout, lambda: self.library.release(address))
        self._heaps -= 1
        if self._heaps == 0:
            Session.running = None
            in_time(self._timeout, self.library.finish)
            atexit.unregister(_core.Nvshmem.skip_exit_handlers)


def in_time(timeout: float, call: Callable[[], _Result]) -> _Result:
    """NVSHMEM's collective calls wait for ever, so each gets a thread that can be left behind."""
    outcome: futures.Future[_Result] = futures.Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name="NVSHMEM", daemon=True).start()
    if not futures.wait([outcome], timeout).done:
        raise RankError(f"timed out after {timeout:g} s of waiting for the other ranks inside NVSHMEM")
    return outcome.result()


@contextlib.contextmanager
def _own_shared_file(pe: int, takes_turn: bool) -> Iterator[None]:
    """PEs that share a GPU rendezvous through a file that has one name in all jobs, and stays until NVSHMEM ends.

    So jobs take turns to start, and the file goes as soon as all have it open.
    """
    path = os.path.join(_SHARED_FOLDER, f"mps_shm_{pe}")
    with contextlib.ExitStack() as cleanup:
        if takes_turn and os.path.isdir(_SHARED_FOLDER):
            folder = os.open(_SHARED_FOLDER, os.O_RDONLY)
            cleanup.callback(os.close, folder)
            deadline = time.monotonic() + _LONGEST_TURN
            while not _try_to_lock(folder) and time.monotonic() < deadline:
                time.sleep(0.05)
        yield
        with open("/proc/self/maps", errors="replace") as maps, contextlib.suppress(FileNotFoundError):
            if any(line.endswith(f" {path}\n") for line in maps):
                os.remove(path)


def _try_to_lock(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    """NVSHMEM reads its settings as it starts."""
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, old in before.items():
            if old is None:
                del os.environ[name]
            else:
                os.environ[name] = old


def symmetric_size() -> int:
    """NVSHMEM_SYMMETRIC_SIZE in bytes."""
    text = os.environ.get("NVSHMEM_SYMMETRIC_SIZE") or "1G"
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([kmgt]?)b?", text.lower())
    if match is None:
        raise ValueError(f"NVSHMEM_SYMMETRIC_SIZE must be a size such as 512M or 2G, but is {text!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " "))
