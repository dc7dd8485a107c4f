"""Ranks as child processes of this one."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import pickle
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

from .._base import _simulation, _target
from .._errors import SimulationError
from ._engines import make_engine
from ._group import RankError, describe_failure
from ._rendezvous import local_gpu
from ._store_group import StoreGroup
from ._threads import raise_failure
from ._world import Setup, World


@dataclasses.dataclass(frozen=True)
class _Job:
    fn: bytes
    setup: Setup
    simulation: _simulation.Settings
    store_path: str


def run_processes(fn: Callable[[World], Any], setup: Setup) -> list[Any]:
    try:
        pickled = pickle.dumps(fn)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"ranks that are processes need a function at the top level of a module: {error}") from None
    spawner = multiprocessing.get_context("spawn")
    children: list[Any] = []
    with tempfile.TemporaryDirectory(prefix="tileweave-") as folder:
        job = _Job(pickled, setup, _simulation.current(), os.path.join(folder, "store"))
        pipes = []
        try:
            for rank in range(setup.ranks):
                receiver, sender = spawner.Pipe(duplex=False)
                pipes.append(receiver)
                with sender:
                    child = spawner.Process(target=_be_rank, args=(job, rank, sender), name=f"rank {rank}")
                    child.start()
                children.append(child)
            results = _collect(pipes, children)
            for child in children:
                child.join(setup.timeout)
            return results
        finally:
            for child in children:
                child.kill()
                child.join()
            for pipe in pipes:
                pipe.close()


def _collect(pipes: list[Any], children: list[Any]) -> list[Any]:
    results: dict[int, Any] = {}
    while len(results) < len(pipes):
        for pipe in wait([pipe for rank, pipe in enumerate(pipes) if rank not in results]):
            rank = pipes.index(pipe)
            try:
                succeeded, value = pickle.loads(pipes[rank].recv_bytes())
            except EOFError:
                children[rank].join(5)
                raise RankError(f"rank {rank} died with exit status {children[rank].exitcode}") from None
            if not succeeded:
                raise_failure(rank, value, [])
            results[rank] = value
    return [results[rank] for rank in range(len(pipes))]


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    if parent is not None:
        parent.join()
        os._exit(1)


def _outcome(fn: Callable[[World], Any], world: World) -> bytes:
    result = fn(world)
    world.synchronize()
    return pickle.dumps((True, result))


def _be_rank(job: _Job, rank: int, pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        import torch.distributed as dist

        setup = job.setup
        _target.rank_default.target = setup.target
        fn = pickle.loads(job.fn)
        group = StoreGroup(dist.FileStore(job.store_path, -1), rank, list(range(setup.ranks)), setup.timeout)
        with _simulation.simulation(**dataclasses.asdict(job.simulation)):
            engine = make_engine(group, 0 if setup.target.simulated else local_gpu(rank), setup.timeout)
            with World(group, engine, setup.target, setup.nodes) as world:
                world._open_heaps(setup.heap_bytes, setup.nvshmem)
                message = _outcome(fn, world)
    except BaseException as error:
        # The parent ends the other ranks. The user's own exception may not survive pickling, so its text goes instead.
        reported = RankError(f"{describe_failure(rank, error)}\n\n{traceback.format_exc()}")
        message = pickle.dumps((False, SimulationError(str(error)) if isinstance(error, SimulationError) else reported))
    pipe.send_bytes(message)
