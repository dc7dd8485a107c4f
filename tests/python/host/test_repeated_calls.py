"""An eager call that is like an earlier one takes a shortcut, which must lead where the long way does."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import assert_equal


def affine():
    @tileweave.jit
    def kernel(x, shift, scale=2, bias=None):
        has_bias = bias is not None
        n, pitch = T.const("n, pitch")
        x: T.StridedTensor((n,), (pitch,), "float32")
        shift: T.float32
        bias: T.Tensor((n,), "float32")
        y = T.empty((n,), "float32")
        with T.Kernel(1):
            for i in T.Parallel(n):
                y[i] = x[i] * scale + shift + (bias[i] if has_bias else 0)
        return y

    return kernel


def test_each_of_many_alternating_calls_gets_its_own_kernel(device):
    kernel, x = affine(), torch.arange(16.0, device=device)
    for shift in (1.0, 2.0, 3.0):
        assert_equal(kernel(x, shift), x * 2 + shift)
        assert_equal(kernel(x[:8], shift), x[:8] * 2 + shift)
        assert_equal(kernel(x[::2], shift), x[::2] * 2 + shift)
        assert_equal(kernel(x, shift, 3), x * 3 + shift)
        assert_equal(kernel(x, shift, 5), x * 5 + shift)
        assert_equal(kernel(x, scale=4, shift=shift), x * 4 + shift)
        assert_equal(kernel(x, shift=shift, scale=4), x * 4 + shift)
        assert_equal(kernel(x, shift, bias=x), x * 3 + shift)
        assert_equal(kernel(x, shift, bias=None), x * 2 + shift)


def test_a_repeated_call_takes_the_shortcut(device, monkeypatch):
    kernel, x = affine(), torch.arange(16.0, device=device)
    kernel(x, 1.0)
    monkeypatch.setattr(kernel, "_request", None)
    assert_equal(kernel(x + 1, 2.0), x * 2 + 4)


def test_bad_arguments_are_explained_as_at_the_first_call(device):
    kernel, x = affine(), torch.arange(16.0, device=device)
    kernel(x, 1.0)
    for bad in (x[:, None], 3):
        with pytest.raises(RuntimeError, match="`x` must be a tensor with 1 axes"):
            kernel(bad, 1.0)
