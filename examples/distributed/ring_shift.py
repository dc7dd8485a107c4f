"""Each rank hands a matrix to the next one of the job, which may be on another node."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[1, 2])
def copy_and_count(M: int, N: int):
    """Shows that the job has started, without talking to any other rank."""

    @T.prim_func
    def kernel(A: T.Tensor((M, N), "int16"), B: T.Tensor((M, N), "int16"), place: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=128):
            T.copy(A, B)
            if T.get_thread_binding() == 0:
                place[0], place[1] = T.get_pe(), T.get_pe_num()

    return kernel


@tileweave.jit
def shift(M: int, N: int):
    @T.prim_func
    def kernel(A: T.Tensor((M, N), "float16"), B: T.Tensor((M, N), "float16")):
        with T.Kernel(1, threads=128):
            # In this family the destination comes first, and sizes count bytes. The kernel's end completes the put.
            T.putmem_nbi_block(T.address_of(B), T.address_of(A), M * N * 2, (T.get_pe() + 1) % T.get_pe_num())

    return kernel


def data(rank, M, N):
    return torch.randn(M, N, generator=torch.Generator().manual_seed(rank)).half()


def rank_main(world, M=128, N=128):
    a = world.shmem_allocator.tensor((M, N), torch.float16).copy_(data(world.rank, M, N))
    copied, place = copy_and_count(M, N)(a.view(torch.int16))
    torch.testing.assert_close((copied.cpu(), place.tolist()), (a.cpu().view(torch.int16), [world.rank, world.size]))

    b = world.shmem_allocator.tensor((M, N), torch.float16)
    shift(M, N)(a, b)
    world.barrier()
    torch.testing.assert_close(b.cpu(), data((world.rank - 1) % world.size, M, N), rtol=0, atol=0)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
