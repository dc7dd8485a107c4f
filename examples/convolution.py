"""A 2-D convolution over NHWC images, as a GEMM whose left operand is unfolded on the way to shared memory."""

import torch

import tileweave
import tileweave.language as T


@tileweave.jit(out_idx=[-1])
def convolution(
    batch, size, channels, filters, window, stride=1, pad=0, block_M=128, block_N=128, block_K=64, stages=4, threads=256
):
    out_size = (size + 2 * pad - window) // stride + 1
    M, K = batch * out_size * out_size, window * window * channels

    @T.prim_func
    def conv2d(
        Images: T.Tensor((batch, size, size, channels), "float16"),
        Weights: T.Tensor((window, window, channels, filters), "float16"),
        Out: T.Tensor((batch, out_size, out_size, filters), "float16"),
    ):
        with T.Kernel(T.ceildiv(filters, block_N), T.ceildiv(M, block_M), threads=threads) as (bx, by):
            patches = T.alloc_shared((block_M, block_K), "float16")
            W_tile = T.alloc_shared((block_K, block_N), "float16")
            acc = T.alloc_fragment((block_M, block_N), "float32")
            W_matrix = T.reshape(Weights, (K, filters))
            Out_matrix = T.reshape(Out, (M, filters))

            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=stages):
                T.im2col(Images, patches, by, k, window, stride, 1, pad)
                T.copy(W_matrix[k * block_K, bx * block_N], W_tile)
                T.gemm(patches, W_tile, acc)
            T.copy(acc, Out_matrix[by * block_M, bx * block_N])

    return conv2d


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images = torch.randn(2, 17, 17, 32, dtype=torch.float16, device=device)
    weights = torch.randn(3, 3, 32, 72, dtype=torch.float16, device=device)
    out = convolution(2, 17, 32, 72, 3, stride=2, pad=1)(images, weights)
    expected = torch.conv2d(images.double().permute(0, 3, 1, 2), weights.double().permute(3, 2, 0, 1), None, 2, 1)
    torch.testing.assert_close(out.double(), expected.permute(0, 2, 3, 1), rtol=1e-3, atol=1e-2)
    print("convolution matches torch")


if __name__ == "__main__":
    main()
