"""A process for each rank. On a machine with one GPU they share it."""

import argparse
import multiprocessing
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import rank_programs
from tileweave._base._target import resolve_target
from tileweave._cli._launcher import python_arguments
from tileweave.distributed import RankError, World, run
from tileweave.distributed._engines import make_engine
from tileweave.distributed._group import Group
from tileweave.distributed._links import Link
from tileweave.distributed._store_group import StoreGroup

TILESCALE_PROGRAM = """
import sys
import torch, torch.distributed as dist
import pynvshmem, tilelang, tilelang.language as T
from tilelang.distributed import dist_print, init_distributed, perf_fn

size, rank, local_rank, group = init_distributed(return_tp_group=True)
allocator = tilelang.get_allocator(2**20, "cuda", True, local_rank, size, group)

@tilelang.jit
def both_families(n):
    @T.prim_func
    def main(src: T.Tensor((n,), "int32"), near: T.Tensor((n,), "int32"), far: T.Tensor((n,), "int32")):
        with T.Kernel(1, threads=128):
            T.put_block(src=T.address_of(src), dst=T.address_of(near), size=n, dst_pe=1 - T.get_rank())
            T.putmem_nbi_block(T.address_of(far), T.address_of(src), n * 2, 1 - T.get_pe())
    return main

kernel = both_families(64)
kernel.initialize(allocator=allocator)
near = tilelang.tensor((64,), torch.int32, allocator=allocator)
far, echo = (pynvshmem.nvshmem_create_tensor([64], torch.int32) for _ in range(2))
src = torch.full((64,), rank + 1, dtype=torch.int32, device="cuda")
assert perf_fn(lambda: kernel(src, near, far), warmup=1, rep=2) > 0
pynvshmem.nvshmem_barrier_all()
pynvshmem.nvshmem_getmem(echo.data_ptr(), far.data_ptr(), 8, 1 - pynvshmem.nvshmem_my_pe())
sums = [tensor.sum().item() for tensor in (near, far, echo)]
dist_print(sums, sys.argv[1:], allowed_ranks="all", prefix=True, need_sync=True)
allocator.close()
dist.barrier(group)
dist.destroy_process_group()
"""

SPAWNING_PROGRAM = """
import torch, torch.distributed as dist, tilelang
from tilelang.distributed import init_dist
from tilelang.distributed.utils import create_mapped_tensor, set_signal, wait_eq

def worker(local_rank, ranks):
    rank, size, group = init_dist(local_rank, ranks)
    with tilelang.get_allocator(4096, local_rank=local_rank, num_local_ranks=size, group=group) as allocator:
        flags = tilelang.tensor(1, torch.int32, allocator=allocator, return_peers=True)
        set_signal(flags[1 - rank], 5 + rank)
        wait_eq(flags[rank], 6 - rank)
        host, device = create_mapped_tensor([1], torch.int32)
        device.copy_(flags[rank])
        torch.cuda.synchronize()
        print(f"rank {rank} has {host.item()} and {torch.get_default_dtype()}\\n", end="", flush=True)
    dist.barrier(group)
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(worker, args=(2,), nprocs=2)
"""

NCCL_PROGRAM = """
import torch, torch.distributed as dist, tilelang
from tilelang.distributed import init_distributed

size, rank, _ = init_distributed(init_nvshmem=False)
group = dist.new_group([0, 1], backend="nccl")
parts = [torch.full((1 + peer, 2), 10 * rank + peer, device="cuda").T for peer in range(2)]
received = [torch.empty(2, 1 + rank, dtype=torch.int64, device="cuda") for _ in range(2)]
dist.all_to_all(received, parts, group=group)
stacked = torch.empty(2, 1, 3, device="cuda")
dist.all_gather_into_tensor(stacked, torch.full((1, 3), 1.0 + rank, device="cuda"), group)
print(f"rank {rank}: {[part[1, -1].item() for part in received]} {stacked[:, 0, 2].tolist()}\\n", end="", flush=True)

allocator = tilelang.get_allocator(2**20, group=group)
allocator.free(tilelang.tensor(4096, torch.int32, allocator=allocator))
for _ in range(300):
    tilelang.tensor(64, torch.int32, allocator=allocator)
for turn in range(2):
    if turn == rank:
        tilelang.tensor(64 + rank, torch.int32, allocator=allocator)
    dist.barrier(group)
"""

TWO_NODE_PROGRAM = """
import os, sys, torch.distributed, tileweave.distributed
sys.path.insert(0, sys.argv[1])
import all_gather_two_level

with tileweave.distributed.init(heap_bytes=1 << 16) as world:
    all_gather_two_level.rank_main(world)
    print("rank", world.rank, "on node", world.node, "of", world.nodes, os.environ["NCCL_DEBUG"])
torch.distributed.destroy_process_group()
"""

FAILING_PROGRAM = """
import signal
import tileweave.distributed

signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Or torchrun may end rank 0 before that has said why it stops.
with tileweave.distributed.init(heap_bytes=4096) as world:
    if world.rank == 1:
        raise KeyError("lost")
    world.barrier()
"""


def test_processes_pass_data_share_atomics_and_unmap_a_heap_before_its_owner_frees_it(target):
    results = run(rank_programs.ring_count_and_close, 2, target, 1 << 20, processes=True)
    rings, counts, closings = zip(*results, strict=True)
    assert closings == ([[True, True], [True, False]], [[True, True], [False, True]])
    assert_close(list(rings), rank_programs.ring_reference(2))
    assert counts == (2 * 4 * 64 * 50, 0)


def test_a_rank_that_dies_is_named_and_nothing_is_left(target, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(RankError, match="rank 1 died with exit status 7"):
        run(rank_programs.rank_one_dies, 2, target, 4096, processes=True)
    assert not multiprocessing.active_children() and not list(tmp_path.iterdir())


def test_a_function_that_cannot_be_sent_is_refused(target):
    with pytest.raises(TypeError, match="top level of a module"):
        run(lambda world: 0, 2, target, processes=True)


@pytest.mark.gpu
def test_a_wait_that_times_out_gives_the_rank_the_flag_and_both_values():
    with pytest.raises(RankError, match="(?s)timed out waiting for `ready`.*rank 0 .* awaited 5 and saw 3"):
        run(rank_programs.wait_in_vain, 1, "cuda", 4096, timeout=1, processes=True)


@pytest.mark.parametrize("nvshmem", ["0", pytest.param("1", marks=pytest.mark.gpu)])
def test_the_launcher_runs_a_tilescale_program_with_its_arguments(command, nvshmem):
    """It never ends its world, so NVSHMEM is still running when it exits."""
    settings = {"GPUS": "2", "NVSHMEM_SYMMETRIC_SIZE": "1M", "TILEWEAVE_FORCE_NVSHMEM": nvshmem}
    done = command("launch", TILESCALE_PROGRAM, "--n", "two words", "$HOME", **settings)
    assert done.returncode == 0, done.stderr
    assert "[rank 0] [128, 64, 2] ['--n', 'two words', '$HOME']\n[rank 1] [64, 32, 4] " in done.stdout


@pytest.fixture
def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}


def test_two_launchers_are_two_nodes_and_keep_the_users_settings(command, rendezvous):
    examples = str(Path(__file__).parents[3] / "examples" / "distributed")
    settings = {"GPUS": "1", "NODES": "2", "NCCL_DEBUG": "ERROR", **rendezvous}
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(command, "launch", TWO_NODE_PROGRAM, examples, NODE_RANK=node, **settings) for node in "01"]
    for node, done in enumerate(job.result() for job in jobs):
        assert done.returncode == 0, done.stderr
        assert f"rank {node} on node {node} of 2 ERROR" in done.stdout


def test_memcheck_runs_each_rank_under_the_sanitizer(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: f"/tools/{name}")
    options = argparse.Namespace(script=["a b.py", "--gpus"], gpus=3, nodes=1, node_rank=0, sim=False)
    arguments = python_arguments(options, {"MEMCHECK": "1"})
    assert "--nproc-per-node=3" in arguments
    assert arguments[arguments.index("--") + 1] == "/tools/compute-sanitizer" and arguments[-2:] == options.script


@pytest.mark.sim
def test_a_kernel_that_waits_for_a_failed_process_ends_with_that_failure(monkeypatch):
    monkeypatch.setattr("tileweave.distributed._world.links_within", lambda *_: Link())  # Which asks rank 1.
    store = torch.distributed.HashStore()
    own, other = (StoreGroup(store, rank, [0, 1], 1) for rank in range(2))
    other._prefix = own._prefix
    other.announce_failure(KeyError("lost"))
    world = World(own, make_engine(Group(), 0, 1), resolve_target(), 1)
    with pytest.raises(RankError, match="rank 1 failed: KeyError: 'lost'"), world:
        raise RuntimeError("timed out waiting for `ready`")


def test_a_lost_store_is_blamed_on_the_rank_that_held_it():
    server = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = StoreGroup(torch.distributed.TCPStore("127.0.0.1", server.port), 1, [0, 1], 5)
    del server
    with pytest.raises(RankError, match="rank 0 or its launcher has ended"):
        group.gather("at a barrier")


def test_spawned_workers_signal_each_other(command, rendezvous):
    done = command("run", SPAWNING_PROGRAM, **rendezvous)
    assert done.returncode == 0, done.stderr
    assert "rank 0 has 6 and torch.bfloat16" in done.stdout and "rank 1 has 5" in done.stdout


def test_a_program_with_only_torchs_collectives_has_nccls_forms_and_its_allocations_compared(command):
    done = command("launch", NCCL_PROGRAM, GPUS="2")
    assert "rank 0: [0, 10] [1.0, 2.0]" in done.stdout and "rank 1: [1, 11] [1.0, 2.0]" in done.stdout, done.stderr
    assert "rank 0 and rank 1 have allocated differently, and use 77056 and 77312 bytes" in done.stderr
    assert done.returncode != 0


def test_a_failing_rank_fails_the_launch_and_is_named_by_the_others(command):
    done = command("launch", FAILING_PROGRAM, GPUS="2", TILELANG_EXTRA_TORCHRUN_ARGS="--monitor-interval 1")
    assert done.returncode != 0
    assert "RankError: rank 1 failed: KeyError: 'lost'" in done.stderr
