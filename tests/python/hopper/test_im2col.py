"""T.im2col in a pipelined loop, where TMA can unfold the image."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal, floats, random, run


@pytest.mark.parametrize(
    ("channels", "block_K", "window", "stride", "dilation", "padding", "by_tma"),
    [
        (64, 64, 3, 1, 1, 1, True),
        (32, 32, 3, 2, 2, 0, True),
        (64, 128, 2, 3, 1, 2, True),  # Two taps in a tile, one in each panel.
        (32, 64, 3, 1, 1, 1, False),  # Two taps in one panel.
        (64, 128, 3, 1, 1, 1, False),  # The last tile reaches past the last tap.
    ],
)
def test_a_convolution_is_right_with_or_without_tma(channels, block_K, window, stride, dilation, padding, by_tma):
    images = random(3, 9, 11, channels, dtype=torch.float16)
    weights = random(window, window, channels, 16, dtype=torch.float16, seed=1)
    expected = torch.conv2d(
        images.double().permute(0, 3, 1, 2), weights.double().permute(3, 2, 0, 1), None, stride, padding, dilation
    )
    expected, weights = expected.permute(0, 2, 3, 1).flatten(0, 2), weights.flatten(0, 2)

    @T.prim_func
    def kernel(
        x: T.Tensor(images.shape, "float16"),
        w: T.Tensor(weights.shape, "float16"),
        y: T.Tensor(expected.shape, "float32"),
    ):
        with T.Kernel(T.ceildiv(len(expected), 64)) as block:
            patches, w_tile = T.alloc_shared((64, block_K), "float16"), T.alloc_shared((block_K, 16), "float16")
            acc = T.alloc_fragment((64, 16), "float32")
            T.clear(acc)
            for k in T.Pipelined(T.ceildiv(len(weights), block_K), num_stages=2):
                T.im2col(x, patches, block, k, window, stride, dilation, padding)
                T.copy(w[k * block_K, 0], w_tile)
                T.gemm(patches, w_tile, acc)
            T.copy(acc, y[block * 64, 0])

    assert_equal(run(kernel, images, weights, floats(*expected.shape)), expected)
    assert ("tma_load_im2col" in tileweave.compile(kernel).get_kernel_source()) == by_tma
