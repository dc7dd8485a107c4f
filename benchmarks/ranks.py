"""Checks the distributed examples at full size, then times puts, gets and signals beside their plain counterparts.

Under `tileweave launch` it takes the ranks that it is given, on any number of nodes. By itself it starts them: as
processes if there is a GPU for each, and otherwise as partitions of one GPU.
"""

import argparse
import functools
import importlib
import os
import statistics
import sys
from pathlib import Path

import torch

import tileweave
import tileweave.language as T

CHUNK = 8192  # int32 elements for each block.
SAMPLES = 15
EXAMPLES = {
    "remote_store": {},
    "push_pull": {"n": 65536},
    "ring_shift": {},
    "all_gather": {"M": 8192, "N": 12288},
    "all_gather_two_level": {},
    "expert_all_to_all": {"hidden": 3584},
    "all_gather_gemm": {},
}
EXAMPLE_BYTES = 512 << 20

BY_HAND = r"""
__device__ __forceinline__ void release(int* flag, long long distance, int value) {
  asm volatile("st.release.sys.global.b32 [%0], %1;" ::"l"((char*)flag + distance), "r"(value) : "memory");
}
__device__ __forceinline__ void acquire(int* flag, int value) {
  int seen;
  do asm volatile("ld.acquire.sys.global.b32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
  while (seen < value);
}
"""


@tileweave.jit
def transfer(n: int, puts: bool):
    @T.prim_func
    def kernel(src: T.Tensor((n,), "int32"), dst: T.Tensor((n,), "int32")):
        with T.Kernel(T.ceildiv(n, CHUNK), threads=256) as block:
            move = T.put_block if puts else T.get_block
            peer = (T.get_rank() + 1) % T.get_num_ranks()
            move(T.address_of(src[block * CHUNK]), T.address_of(dst[block * CHUNK]), CHUNK, peer)

    return kernel


@tileweave.jit
def token_ring(laps: int, by_hand: bool):
    @T.prim_func
    def kernel(flag: T.Tensor((1,), "int32"), first: T.int32):
        with T.Kernel(1, threads=1):
            T.import_source(BY_HAND)
            rank = T.get_rank()
            peer = (rank + 1) % T.get_num_ranks()
            distance = T.int64(T.get_remote_base_ptr(peer) - T.get_remote_base_ptr(rank))
            for lap in T.serial(first, first + laps):
                awaited = lap - T.int32(rank == 0)
                if by_hand:
                    T.call_extern("handle", "acquire", T.address_of(flag), awaited)
                    T.call_extern("handle", "release", T.address_of(flag), distance, lap)
                else:
                    T.wait_ge(flag[0], awaited)
                    T.st(flag[0], lap, scope="sys", sem="release", dst_pe=peer)
            T.wait_ge(flag[0], first + laps - 1)

    return kernel


@tileweave.jit
def shmem_put(n: int, step: int):
    @T.prim_func
    def kernel(src: T.Tensor((n,), "int32"), dst: T.Tensor((n,), "int32")):
        with T.Kernel(T.ceildiv(n, CHUNK), threads=256) as block:
            pe = (T.get_pe() + step) % T.get_pe_num()
            T.putmem_nbi_block(T.address_of(dst[block * CHUNK]), T.address_of(src[block * CHUNK]), CHUNK * 4, pe)

    return kernel


@tileweave.jit
def shmem_ring(laps: int, step: int):
    """Each of the first `step` ranks starts a token."""

    @T.prim_func
    def kernel(flag: T.Tensor((1,), "uint64"), first: T.int32):
        with T.Kernel(1, threads=1):
            pe = T.get_pe()
            for lap in T.serial(first, first + laps):
                T.signal_wait_until(T.address_of(flag), T.CmpType.GE, lap - T.int32(pe < step))
                T.signal_op(T.address_of(flag), lap, T.Amo.SIGNAL_SET, (pe + step) % T.get_pe_num())
            T.signal_wait_until(T.address_of(flag), T.CmpType.GE, first + laps - 1)

    return kernel


@tileweave.jit
def send_to_rank_zero(ranks: int, n: int):
    @T.prim_func
    def kernel(mine: T.Tensor((n,), "float32"), everyone: T.Tensor((ranks, n), "float32")):
        with T.Kernel(1, threads=1):
            T.putmem(T.address_of(everyone[T.get_pe(), 0]), T.address_of(mine), n * 4, 0)

    return kernel


def check_examples(world):
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "distributed"))
    for name, sizes in EXAMPLES.items():
        misfit = None
        try:
            importlib.import_module(name).rank_main(world, **sizes)
        except ValueError as error:  # The sizes do not suit this many ranks, which every rank finds at once.
            misfit = error
        world.barrier()
        if world.rank == 0:
            print(f"{name:21} {f'skipped: {misfit}' if misfit else 'matches torch'}", flush=True)


def median_seconds(world, contestants):
    """All ranks run each contestant at once, and the contestants take turns."""
    times = {name: [] for name in contestants}
    for _ in range(SAMPLES + 1):
        for name, work in contestants.items():
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            world.barrier()
            work()  # Keeps the GPU busy while the timed calls are queued.
            start.record()
            work()
            work()
            end.record()
            world.synchronize()
            times[name].append(start.elapsed_time(end) / 2e3)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def checked(world, kernel, src, dst, expected):
    dst.fill_(-1)
    world.barrier()
    kernel(src, dst)
    world.barrier()
    if not (dst == expected).all():
        raise RuntimeError("a transfer gave the wrong data")
    return functools.partial(kernel, src, dst)


def shmem_step(world):
    """The SHMEM family is timed between nodes, if there are several."""
    return world.local_size if world.nodes > 1 else 1


def checked_contestants(world, n, laps):
    rank, ranks, step = world.local_rank, world.local_size, shmem_step(world)
    src = world.allocator.tensor(n, torch.int32).fill_(rank)
    dsts = world.allocator.tensor(n, torch.int32, return_peers=True)
    far_src, far_dst = (world.shmem_allocator.tensor(n, torch.int32).fill_(world.rank) for _ in range(2))
    flag, far_flag = world.allocator.tensor(1, torch.int32), world.shmem_allocator.tensor(1, torch.uint64)
    firsts, far_firsts = iter(range(1, 2**31, laps)), iter(range(1, 2**31, laps))
    ring, ring_by_hand, far_ring = token_ring(laps, False), token_ring(laps, True), shmem_ring(laps, step)
    return {
        "copy": lambda: dsts[(rank + 1) % ranks].copy_(src),
        "put_block": checked(world, transfer(n, True), src, dsts[rank], (rank - 1) % ranks),
        "get_block": checked(world, transfer(n, False), src, dsts[rank], (rank + 1) % ranks),
        "putmem": checked(world, shmem_put(n, step), far_src, far_dst, (world.rank - step) % world.size),
        "hop": lambda: ring(flag, next(firsts)),
        "hop by hand": lambda: ring_by_hand(flag, next(firsts)),
        "signal_op": lambda: far_ring(far_flag, next(far_firsts)),
    }


def report(world, times, size, laps):
    """`times` are those of the slowest rank."""
    for name in ("copy", "put_block", "get_block", "putmem"):
        print(f"{name:12} {size / times[name] / 1e9:7.1f} GB/s a rank, {times['copy'] / times[name]:.2f} of copy")
    hops = {name: times[name] / laps / world.local_size for name in ("hop by hand", "hop")}
    hops["signal_op"] = times["signal_op"] / laps / (world.size // shmem_step(world))
    for name, hop in hops.items():
        print(f"{name:12} {hop * 1e6:7.3f} us, {hop / hops['hop by hand']:.2f} times that by hand")


def is_launched():
    return "RANK" in os.environ


def check_and_time(world, size, laps):
    if world.rank == 0:
        sharing = "processes that take turns on a GPU" if is_launched() else "partitions of one GPU"
        kind = "GPUs" if world.local_size <= torch.cuda.device_count() else sharing
        print(f"{world.nodes} x {world.local_size} {kind}: {torch.cuda.get_device_name()}", flush=True)
    check_examples(world)
    times = median_seconds(world, checked_contestants(world, size // 4, laps))
    everyone = world.shmem_allocator.tensor((world.size, len(times)), torch.float32)
    mine = torch.tensor(list(times.values()), dtype=torch.float32).to(world.device)
    send_to_rank_zero(world.size, len(times))(mine, everyone)
    world.barrier()
    if world.rank == 0:
        report(world, dict(zip(times, everyone.cpu().amax(0).tolist(), strict=True)), size, laps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=max(torch.cuda.device_count(), 2))
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--laps", type=int, default=2000)
    options = parser.parse_args()
    size = options.megabytes << 20
    work, heap_bytes = functools.partial(check_and_time, size=size, laps=options.laps), 4 * size + EXAMPLE_BYTES
    if not is_launched():
        tileweave.distributed.run(work, options.ranks, "cuda", heap_bytes)
        return
    with tileweave.distributed.init(heap_bytes=heap_bytes) as world:
        work(world)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
