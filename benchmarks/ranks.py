"""Checks and times puts, gets and signals between ranks, each beside its plain counterpart.

With a GPU for each rank they are processes; otherwise they are partitions of one GPU.
"""

import argparse
import functools
import statistics

import torch

import tileweave
import tileweave.language as T

CHUNK = 8192  # int32 elements for each block.
SAMPLES = 15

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


def checked_contestants(world, n, laps):
    src = world.allocator.tensor(n, torch.int32).fill_(world.rank)
    dsts = world.allocator.tensor(n, torch.int32, return_peers=True)
    dst, flag = dsts[world.rank], world.allocator.tensor(1, torch.int32)
    contestants = {"copy": lambda: dsts[(world.rank + 1) % world.size].copy_(src)}
    for name, step in (("put_block", -1), ("get_block", 1)):
        contestants[name] = functools.partial(transfer(n, name == "put_block"), src, dst)
        dst.fill_(-1)
        world.barrier()
        contestants[name]()
        world.barrier()
        if not (dst == (world.rank + step) % world.size).all():
            raise RuntimeError(f"{name} gave the wrong data")
    firsts = iter(range(1, 2**31, laps))
    for name, kernel in (("hop", token_ring(laps, False)), ("hop by hand", token_ring(laps, True))):
        contestants[name] = lambda kernel=kernel: kernel(flag, next(firsts))
    return contestants


def measure(world, n, laps):
    return median_seconds(world, checked_contestants(world, n, laps))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--megabytes", type=int, default=256)
    parser.add_argument("--laps", type=int, default=2000)
    options = parser.parse_args()
    size = options.megabytes << 20
    work = functools.partial(measure, n=size // 4, laps=options.laps)
    results = tileweave.distributed.run(work, options.ranks, "cuda", 2 * size + 4096, timeout=20)
    slowest = {name: max(result[name] for result in results) for name in results[0]}

    kind = "GPUs" if options.ranks <= torch.cuda.device_count() else "partitions of one GPU"
    print(f"{options.ranks} {kind}: {torch.cuda.get_device_name()}")
    for name in ("copy", "put_block", "get_block"):
        print(f"{name:12} {size / slowest[name] / 1e9:7.1f} GB/s a rank, {slowest['copy'] / slowest[name]:.2f} of copy")
    for name in ("hop by hand", "hop"):
        hop = slowest[name] / options.laps / options.ranks
        print(f"{name:12} {hop * 1e6:7.3f} us, {slowest[name] / slowest['hop by hand']:.2f} times that by hand")


if __name__ == "__main__":
    main()
