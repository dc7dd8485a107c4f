"""Races between simulated ranks that are processes."""

import pytest

pytestmark = pytest.mark.sim

PROGRAM = """
import sys, torch, torch.distributed as dist, tilelang, tilelang.language as T
from tilelang.distributed import init_distributed

order = sys.argv[1]
Cells = T.Tensor((2,), "int32")

@T.prim_func
def send(cells: Cells):
    with T.Kernel(1, threads=1):
        T.st(cells[0], 7, dst_pe=1)
        if order.startswith("flag"):
            T.st(cells[1], 1, scope="sys", sem=order.removeprefix("flag-"), dst_pe=1)

@T.prim_func
def receive(cells: Cells, out: Cells):
    with T.Kernel(1, threads=1):
        if order.startswith("flag"):
            T.wait_eq(cells[1], 1, scope="sys", semantics="acquire")
        out[0] = cells[0]

_, rank, _, group = init_distributed(return_tp_group=True, init_nvshmem=False)
allocator = tilelang.get_allocator(4096, group=group)
cells = tilelang.tensor(2, torch.int32, allocator=allocator)
dist.barrier(group)
if rank == 0:
    tilelang.compile(send)(cells)
if order == "collective":
    dist.all_reduce(torch.zeros(1), group=group)
if rank == 1:
    print("received", tilelang.compile(receive, out_idx=1)(cells)[0].item())
dist.barrier(group)
allocator.close()
dist.destroy_process_group()
"""


@pytest.mark.parametrize("order", ["flag-release", "collective"])
def test_a_flag_or_a_collective_orders_two_processes(command, order):
    done = command("launch", PROGRAM, order, GPUS="2")
    assert (done.returncode, "received 7" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("order", ["flag-relaxed", "none"])
def test_without_one_the_race_is_reported_with_both_lines(command, order):
    done = command("launch", PROGRAM, order, GPUS="2")
    assert done.returncode != 0
    for text in ("race on `cells", "rank 0: ", "rank 1: ", "T.st(cells[0], 7", "out[0] = cells[0]"):
        assert text in done.stderr
