"""For Blackwell, NVRTC mistakes some gathers of bytes from several words for a swap within one."""

import pytest
import torch

import tileweave.language as T


@pytest.mark.parametrize("arch", ["sm_100", "sm_120"])
@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fn"])
def test_three_interleaved_channels_are_separated(check, dtype, arch):
    @T.prim_func
    def main(X: T.Tensor((128, 48), dtype), Y: T.Tensor((128, 48), dtype)):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            mixed, apart = T.alloc_local((48,), dtype), T.alloc_local((48,), dtype)
            for j in T.vectorized(48):
                mixed[j] = X[thread, j]
            for j in T.unroll(48):
                apart[j % 3 * 16 + j // 3] = mixed[j]
            for j in T.vectorized(48):
                Y[thread, j] = apart[j]

    x = torch.randint(-100, 100, (128, 48)).to(getattr(torch, dtype))
    check(main, (x,), x.double().view(128, 16, 3).transpose(1, 2).flatten(1), arch)


def test_bytes_are_masked_out_of_four_words(check):
    @T.prim_func
    def main(X: T.Tensor((128, 4), "uint32"), Y: T.Tensor((128,), "int64")):
        with T.Kernel(1, threads=128):
            thread = T.get_thread_binding()
            w = T.alloc_local((4,), "uint32")
            for j in T.vectorized(4):
                w[j] = X[thread, j]
            Y[thread] = (w[0] >> 8 & 0xFF) | (w[1] << 8 & 0xFF00) | (w[2] >> 8 & 0xFF0000) | (w[3] << 8 & 0xFF000000)

    x = torch.randint(1 << 32, (128, 4))
    a, b, c, d = x.T
    expected = (a >> 8 & 0xFF) | (b << 8 & 0xFF00) | (c >> 8 & 0xFF0000) | (d << 8 & 0xFF000000)
    check(main, (x.to(torch.uint32),), expected)
