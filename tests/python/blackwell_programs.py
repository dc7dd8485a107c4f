"""Kernels that use tensor memory, for any language module `T`. Both tileweave and TileLang compile them."""

import torch


def one_block(T, m, n, k, dtype="float16", result="float32", transpose_a=False, transpose_b=True, threads=128):
    a_shape, b_shape = (k, m) if transpose_a else (m, k), (n, k) if transpose_b else (k, n)

    @T.prim_func
    def main(A: T.Tensor(a_shape, dtype), B: T.Tensor(b_shape, dtype), C: T.Tensor((m, n), result)):
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared(a_shape, dtype), T.alloc_shared(b_shape, dtype)
            total, held = T.alloc_tmem((m, n), result), T.alloc_fragment((m, n), result)
            done = T.alloc_barrier(1)
            T.copy(A, a)
            T.copy(B, b)
            T.tcgen05_gemm(a, b, total, transpose_a, transpose_b, mbar=done, clear_accum=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, held)
            T.copy(held, C)

    return main


def pair(T, m, n, k):
    """One warp of each block loads, and one warp of the first multiplies."""

    @T.prim_func
    def main(A: T.Tensor((2 * m, k), "float16"), B: T.Tensor((k, n), "float16"), C: T.Tensor((2 * m, n), "float32")):
        with T.ClusterKernel(2, threads=128, cluster_dims=2) as block:
            a, b = T.alloc_shared((2, m, 64), "float16"), T.alloc_shared((2, 64, n // 2), "float16")
            total, held = T.alloc_tmem((m, n), "float32"), T.alloc_fragment((m, n), "float32")
            full, empty = T.alloc_cluster_barrier([64, 64]), T.alloc_cluster_barrier([1, 1])
            done = T.alloc_barrier(1)
            thread, rank = T.get_thread_binding(), T.block_rank_in_cluster()
            if thread < 32:
                for i in T.serial(k // 64):
                    T.mbarrier_wait_parity(empty[i % 2], (i // 2 + 1) % 2)
                    T.tma_copy(A[block * m : block * m + m, i * 64 : i * 64 + 64], a[i % 2, :, :], barrier=full[i % 2])
                    left = block * (n // 2)
                    T.tma_copy(B[i * 64 : i * 64 + 64, left : left + n // 2], b[i % 2, :, :], barrier=full[i % 2])
                    T.mbarrier_arrive(full[i % 2], 0)
            elif rank == 0 and thread < 64:
                for i in T.serial(k // 64):
                    T.mbarrier_wait_parity(full[i % 2], i // 2 % 2)
                    T.tcgen05_gemm(
                        a[i % 2, :, :], b[i % 2, :, :], total, mbar=empty[i % 2], clear_accum=i == 0, use_2cta=True
                    )
                T.tcgen05_mma_arrive(done, arrive_2cta=True)
            T.mbarrier_wait_parity(done, 0)
            T.copy(total, held)
            T.copy(held, C[block * m, 0])

    return main


def scaled(T, n, granularity):
    """A product of 128 x `n` x 128, whose factors start at position 128 of a word's."""
    e4m3 = "float8_e4m3fn"

    @T.prim_func
    def main(
        A: T.Tensor((128, 128), e4m3),
        B: T.Tensor((n, 128), e4m3),
        SA: T.Tensor((128,), "uint32"),
        SB: T.Tensor((n,), "uint32"),
        C: T.Tensor((128, n), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((128, 128), e4m3), T.alloc_shared((n, 128), e4m3)
            sa, sb = T.alloc_shared((128,), "uint32"), T.alloc_shared((n,), "uint32")
            total, held = T.alloc_tmem((128, n), "float32"), T.alloc_fragment((128, 128), "float32")
            fa, fb = T.alloc_tmem((128, 4), "uint32"), T.alloc_tmem((128, n // 32), "uint32")
            loaded, ordered, done = T.alloc_barrier(32), T.alloc_barrier(32), T.alloc_barrier(1)
            thread = T.get_thread_binding()
            if thread < 32:
                T.tma_copy(A, a, barrier=loaded)
                T.tma_copy(B, b, barrier=loaded)
                T.tma_copy(SA, sa, barrier=loaded)
                T.tma_copy(SB, sb, barrier=loaded)
                T.mbarrier_arrive(loaded)
                T.mbarrier_wait_parity(loaded, 0)
                T.tcgen05_sf_warp_transpose(sa)
                T.tcgen05_sf_warp_transpose(sb)
                T.fence_proxy_async()
                T.mbarrier_arrive(ordered)
            elif thread < 64:
                T.mbarrier_wait_parity(ordered, 0)
                T.tcgen05_cp_warpx4(sa, fa)
                T.tcgen05_cp_warpx4(sb, fb)
                T.tcgen05_gemm_blockscaled(
                    a,
                    b,
                    total,
                    fa,
                    fb,
                    transpose_B=True,
                    clear_accum=True,
                    mbar=done,
                    k_start=128,
                    sf_a_granularity_k=granularity,
                    sf_b_granularity_k=32,
                )
            T.mbarrier_wait_parity(done, 0)
            for i in T.serial(n // 128):
                T.copy(total[:, i * 128 : i * 128 + 128], held)
                T.copy(held, C[0, i * 128])

    return main


def integers(*shape, dtype="float16"):
    """Small, so that no sum is rounded."""
    return torch.randint(-3, 4, shape).to(getattr(torch, dtype))


def scaled_case(n, granularity):
    """The inputs of `scaled`, and its result."""
    inputs, words, values = [], [], []
    for rows, step in ((128, granularity), (n, 32)):
        inputs.append(integers(rows, 128, dtype="float8_e4m3fn"))
        exponents = torch.randint(-2, 3, (rows, 4))
        words.append((exponents + 127).to(torch.uint8).view(torch.uint32).flatten())
        values.append(inputs[-1].float() * 2.0 ** exponents[:, (128 + torch.arange(128)) // step % 4])
    return inputs + words, values[0] @ values[1].T


def small_floats(rows, columns, dtype):
    """Random codes of a 4-bit or 6-bit float, packed into bytes, and their values."""
    exponent_bits, mantissa_bits = int(dtype[8]), int(dtype[10])
    bits, one = 1 + exponent_bits + mantissa_bits, 2**mantissa_bits
    codes = torch.randint(2**bits, (rows, columns))
    exponent, mantissa = codes // one % 2**exponent_bits, codes % one
    steps = torch.where(exponent == 0, mantissa, (one + mantissa) * 2.0 ** (exponent - 1))
    values = steps / one / 2 ** (2 ** (exponent_bits - 1) - 2) * (1 - 2 * (codes >> (bits - 1)))
    stream = (codes[..., None] >> torch.arange(bits) & 1).view(rows, -1, 8)
    return (stream << torch.arange(8)).sum(2).to(torch.uint8), values.double()
