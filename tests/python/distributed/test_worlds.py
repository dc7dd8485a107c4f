"""Several worlds in one process, other threads, DeviceMesh, and machines unlike the one at hand."""

import os
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.distributed as dist

import operator_cases
import tileweave
import tileweave.language as T
from tileweave import ops
from tileweave.distributed import RankError, _allocator, _links, _rendezvous, _session, _world
from tileweave.distributed._links import Link
from tileweave.distributed._store_group import StoreGroup


@T.prim_func
def tell_rank(out: T.Tensor((2,), "int32")):
    with T.Kernel(1, threads=1):
        out[0], out[1] = T.get_rank(), T.get_num_ranks()


def total(world, value):
    return ops.all_reduce(world, torch.tensor([value], device=world.device)).item()


def test_parts_of_a_world_go_their_own_ways(run):
    def main(world):
        row, column = world.split(world.rank // 2), world.split(world.rank % 2)
        if world.rank < 2:  # The other row makes no such calls, and allocates nothing.
            operator_cases.check_all(row, pair)
            row.barrier()
        kernel = tileweave.compile(tell_rank, out_idx=[0])
        with column.use():
            in_column = kernel().tolist()
        row.close()
        return total(column, world.rank), in_column, kernel().tolist()

    pair = [operator_cases.all_gather_matmul(2), operator_cases.all_gather(2)]
    assert run(main, 4) == [(2 + 2 * (r % 2), [r // 2, 2], [r, 4]) for r in range(4)]


def test_a_part_may_span_nodes(run):
    def main(world):
        across = world.split(world.local_rank)
        return across.nodes, total(across, world.rank)

    assert run(main, 4, nodes=2) == [(2, 2), (2, 4)] * 2


def test_a_world_serves_any_thread(run):
    def main(world):
        def work():
            with world.use():
                return tileweave.compile(tell_rank, out_idx=[0])().tolist()

        x = torch.ones(2, device=world.device)
        world.synchronize()
        with ThreadPoolExecutor(1) as worker:
            return worker.submit(work).result(), worker.submit(ops.all_reduce, world, x).result().tolist()

    assert run(main) == [([0, 2], [2, 2]), ([1, 2], [2, 2])]


MESH_PROGRAM = """
import torch, torch.distributed as dist, tileweave
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from tileweave import nn, ops

dist.init_process_group("gloo")
if torch.cuda.is_available():
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
mesh = init_device_mesh("cuda" if torch.cuda.is_available() else "cpu", (2, 2), mesh_dim_names=("expert", "tensor"))
with tileweave.distributed.init(mesh["tensor"], heap_bytes=1 << 20) as world:
    with tileweave.distributed.init(mesh["expert"], heap_bytes=1 << 20) as other:
        torch.manual_seed(0)
        whole, x = torch.nn.Linear(8, 16).to(world.device), torch.randn(4, 8).to(world.device)
        whole(x).sum().backward()
        layer = nn.ColumnParallelLinear(world, 8, 16, sequence_parallel=True)
        layer.load_unsharded(whole.state_dict())
        y = layer(DTensor.from_local(x.chunk(2)[world.rank], mesh["tensor"], [Shard(0)]))
        y.to_local().sum().backward()
        assert y.shape == (4, 16) and y.placements == (Shard(1),) and layer.weight.grad.placements == (Shard(0),)
        torch.testing.assert_close(y.to_local(), whole(x).chunk(2, 1)[world.rank])
        torch.testing.assert_close(layer.weight.grad.to_local(), whole.weight.grad.chunk(2)[world.rank])
        rank = torch.tensor([dist.get_rank()], device=world.device)
        sums = [ops.all_reduce(each, rank).item() for each in (world, other)]
print(f"rank {dist.get_rank()}: {sums}\\n", end="")
dist.destroy_process_group()
"""


def test_the_axes_of_a_mesh_are_worlds_whose_layers_take_dtensors(command):
    done = command("launch", MESH_PROGRAM, GPUS="4")
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["rank 0: [1, 2]", "rank 1: [1, 4]", "rank 2: [5, 2]", "rank 3: [5, 4]"]


SYMMETRIC_PROGRAM = """
import torch, torch.distributed._symmetric_memory as symmetric, tileweave
from tileweave import ops

with tileweave.distributed.init(heap_bytes=1 << 20) as world:
    first, x = (symmetric.empty(4, 64, device=world.device) for _ in range(2))
    ops.share_symmetric(world, x.fill_(world.rank))
    assert ops.all_gather(world, x[1:])[:, 0].tolist() == [0, 0, 0, 1, 1, 1]
    assert world._workspace.offered.all()
"""


@pytest.mark.gpu
def test_a_tensor_from_torchs_symmetric_memory_is_read_in_place(command):
    done = command("launch", SYMMETRIC_PROGRAM, GPUS="2", TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES="1")
    assert done.returncode == 0, done.stderr


def test_a_restart_does_not_read_the_keys_of_the_attempt_before(monkeypatch):
    store = dist.HashStore()

    def attempt(number):
        groups = []
        for rank in range(2):
            monkeypatch.setattr(StoreGroup, "_made", StoreGroup._made.__class__())  # As in a new process.
            groups.append(StoreGroup(store, rank, [0, 1], 20))
        with ThreadPoolExecutor(2) as ranks:
            seen = list(ranks.map(lambda group: group.gather("starting", number), groups))
        groups[1].announce_failure(RuntimeError("it is over"))
        return seen

    assert [attempt(0), attempt(1)] == [[[0, 0]] * 2, [[1, 1]] * 2]


@pytest.mark.parametrize(
    ("current", "neighbour", "bound", "expected"),
    [
        (None, None, None, 3),
        (0, 0, None, 3),
        (2, 1, None, 2),
        (0, 1, None, 0),
        (None, None, torch.device("cuda", 1), 1),
    ],
)
def test_a_rank_takes_the_gpu_of_its_local_rank_unless_the_program_has_chosen(
    monkeypatch, current, neighbour, bound, expected
):
    group = types.SimpleNamespace(bound_device_id=bound)
    members = types.SimpleNamespace(gather=lambda _, own: [own, (own[0], neighbour)])
    for name, value in {
        "is_available": True,
        "device_count": 4,
        "is_initialized": current is not None,
        "current_device": current,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(dist, "group", types.SimpleNamespace(WORLD=group))
    monkeypatch.setattr(dist, "get_rank", lambda: 7)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert _rendezvous._choose_gpu(members, group) == expected


def test_the_links_of_gpus_are_asked_for_by_their_identities(monkeypatch):
    monkeypatch.setattr(_links, "_identity", lambda gpu: "abc"[gpu])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "can_device_access_peer", lambda gpu, other: other == 1)
    monkeypatch.setattr(_links._core, "has_peer_atomics", lambda gpu, other: False)
    links = [_links._link_to(0, other) for other in "abcz"]
    assert links == [Link(), Link(has_atomics=False), Link(False, False), Link(has_atomics=False)]


@T.prim_func
def count_in(counter: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=1):
        T.atomic_add(counter[0], 1, dst_pe=0)


def test_without_peer_atomics_the_operators_work_and_a_remote_atomic_is_refused(run, monkeypatch):
    monkeypatch.setattr(_allocator, "links_within", lambda *_: Link(has_atomics=False))
    every = [make(2) for make in operator_cases.ON_ANY_RANKS]

    def main(world):
        operator_cases.check_all(world, every)
        with pytest.raises(RuntimeError, match="updates other ranks' memory atomically.*signal with stores"):
            tileweave.compile(count_in)(world.allocator.tensor(1, torch.int32))

    run(main)


@pytest.mark.sim
def test_without_peer_access_each_rank_is_a_node(run, monkeypatch):
    for module in (_world, _allocator):
        monkeypatch.setattr(module, "links_within", lambda group, gpu, nodes=1: Link(group.size == nodes, False))

    def main(world):
        with pytest.raises(RankError, match="their GPUs have no peer access"):
            tileweave.distributed.Allocator(4096, world._group, world._engine)
        return world.nodes, total(world, 3)

    assert run(main) == [(2, 6)] * 2


def test_a_call_that_is_stuck_in_nvshmem_times_out():
    never = threading.Event()
    with pytest.raises(RankError, match="timed out after 0.05 s .* inside NVSHMEM"):
        _session.in_time(0.05, never.wait)
    never.set()
    assert _session.in_time(5, os.getpid) == os.getpid()


EARLY_RETURN = """
import torch, tilelang, tilelang.language as T
from tilelang.distributed import init_distributed

size, rank, local_rank, group = init_distributed(return_tp_group=True, init_nvshmem=False)
allocator = tilelang.get_allocator(2**20, "cuda", True, local_rank, size, group)

@T.prim_func
def waits(flag: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=1):
        T.wait_eq(flag[0], 1)

flag = tilelang.tensor((1,), torch.int32, allocator=allocator)
if rank == 0:
    tilelang.compile(waits)(flag)
    torch.cuda.synchronize()
"""


def test_a_rank_that_returns_early_is_named(command):
    done = command("launch", EARLY_RETURN, GPUS="2", TILEWEAVE_RANK_TIMEOUT="8")
    assert done.returncode != 0 and "rank 1 had returned already" in done.stderr
