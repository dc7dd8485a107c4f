"""C = A @ B with K split over the ranks, in one function. Each rank passes its part of A and B, and gets all of C."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def tensor_parallel_gemm(ranks, M, N, K, block_M=128, block_N=128, block_K=64, dtype="float16"):
    @T.prim_func
    def kernel(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(device=ranks, block=(T.ceildiv(N, block_N), T.ceildiv(M, block_M)), threads=256) as (bx, by):
            with T.Scale("device"):
                left, right = T.view(A, layout=T.FullCol), T.view(B, layout=T.FullRow)

            A_tile = T.alloc((block_M, block_K), dtype, "l1")
            B_tile = T.alloc((block_K, block_N), dtype, "l1")
            acc = T.alloc((block_M, block_N), "float32", "l0")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K // ranks, block_K), num_stages=3):
                T.copy(left[by * block_M, k * block_K], A_tile)
                T.copy(right[k * block_K, bx * block_N], B_tile)
                T.gemm(A_tile, B_tile, acc)
            T.copy(acc, C[by * block_M, bx * block_N])

            with T.Scale("device"):
                T.allreduce(C)

    return kernel


def rank_main(world, M=100, N=136, K=640):
    generator = torch.Generator(world.device).manual_seed(0)
    a, b = (torch.randn(shape, generator=generator, device=world.device).half() for shape in [(M, K), (K, N)])
    own = a.chunk(world.size, dim=1)[world.rank].contiguous(), b.chunk(world.size)[world.rank]
    c = tensor_parallel_gemm(world.size, M, N, K)(*own)
    world.barrier()
    torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=1e-2, atol=5e-2)


def main(ranks=4, **options):
    tileweave.distributed.run(rank_main, ranks, heap_bytes=1 << 22, **options)
    print(f"all {ranks} ranks match torch")


if __name__ == "__main__":
    main()
