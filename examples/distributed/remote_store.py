"""Each thread stores one element in the memory of the rank's partner."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit
def store_to_partner(n: int, threads: int = 128):
    @T.prim_func
    def kernel(src: T.Tensor((n,), "float32"), dst: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, threads), threads=threads) as block:
            i = block * threads + T.get_thread_binding()
            T.st(dst[i], src[i], dst_pe=T.get_rank() ^ 1)

    return kernel


def data(rank, n):
    return torch.randn(n, generator=torch.Generator().manual_seed(rank))


def rank_main(world, n=1024):
    if world.local_size % 2:
        raise ValueError(f"the {world.local_size} ranks of a node cannot form pairs")
    dst = world.allocator.tensor(n, torch.float32)  # Only what other ranks reach has to be in the heap.
    store_to_partner(n)(data(world.rank, n).to(world.device), dst)
    world.barrier()  # Only now has the partner's kernel ended.
    torch.testing.assert_close(dst.cpu(), data(world.rank ^ 1, n), rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
