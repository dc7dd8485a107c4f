"""Pairs of ranks swap a tensor, by pushing or by pulling, a warp or a block at a time."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def swap(n: int, pushes: bool, by_warps: bool, per_block: int = 4096, threads: int = 128):
    if by_warps:
        move, share = T.put_warp if pushes else T.get_warp, per_block // (threads // 32)
    else:
        move, share = T.put_block if pushes else T.get_block, per_block

    @T.prim_func
    def kernel(src: T.Tensor((n,), "float16"), dst: T.Tensor((n,), "float16")):
        with T.Kernel(T.ceildiv(n, per_block), threads=threads) as block:
            start = block * per_block + (T.get_thread_binding() // 32 * share if by_warps else 0)
            # A put or get stops at the end of either tensor, so the last one needs no test.
            move(T.address_of(src[start]), T.address_of(dst[start]), share, T.get_rank() ^ 1)

    return kernel


def data(rank, n):
    return torch.randn(n, generator=torch.Generator().manual_seed(rank)).half()


def rank_main(world, n=9000):
    if world.local_size % 2:
        raise ValueError(f"the {world.local_size} ranks of a node cannot form pairs")
    src = world.allocator.tensor(n, torch.float16).copy_(data(world.rank, n))
    world.barrier()  # The partner may pull it from now on.
    for pushes in (True, False):
        for by_warps in (True, False):
            dst = world.allocator.tensor(n, torch.float16)
            swap(n, pushes, by_warps)(src, dst)
            world.barrier()
            torch.testing.assert_close(dst.cpu(), data(world.rank ^ 1, n), rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
