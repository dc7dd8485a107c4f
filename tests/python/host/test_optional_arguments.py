"""Tensors that a call may leave out, or leave on the host."""

import pytest
import torch

import tileweave
import tileweave.language as T
from kernel_runner import refused

Row = T.Tensor((4,), "int32")


@T.prim_func
def add_bias(x: Row, bias: Row, terms: T.int32, y: Row):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(4):
            y[i] = x[i] + (bias[i] if terms > 1 else 0)


def test_none_will_do_for_a_tensor_that_the_scalars_of_the_call_keep_out_of_reach(device):
    kernel, x = tileweave.compile(add_bias, out_idx=-1), torch.ones(4, dtype=torch.int32, device=device)
    assert (kernel(x, None, 1).tolist(), kernel(x, x, 2).tolist()) == ([1] * 4, [2] * 4)
    with pytest.raises(RuntimeError, match=r"`bias`.*terms = 2"):
        kernel(x, None, 2)


def test_a_guard_that_depends_on_data_does_not_make_a_tensor_optional(device):
    @T.prim_func
    def main(x: Row, bias: Row):
        with T.Kernel(1, threads=1):
            if x[0] > 0:
                x[1] = bias[1]

    with pytest.raises(RuntimeError, match="`bias`"):
        tileweave.compile(main)(torch.zeros(4, dtype=torch.int32, device=device), None)


def test_a_host_mapped_tensor_stays_on_the_host(device):
    @T.prim_func
    def main(x: Row, on_host: Row):
        T.annotate_host_mapped_buffers(on_host)
        with T.Kernel(1, threads=32):
            T.copy(x, on_host)

    kernel, x = tileweave.compile(main), torch.arange(4, dtype=torch.int32, device=device)
    on_host = torch.zeros(4, dtype=torch.int32, pin_memory=device == "cuda")
    kernel(x, on_host)
    assert x.tolist() == on_host.tolist() == [0, 1, 2, 3]
    assert "host_mapped=True" in kernel.get_host_source()


def test_only_a_parameter_can_be_host_mapped():
    with refused("only a tensor parameter"):

        @T.prim_func
        def main():
            with T.Kernel(1):
                T.annotate_host_mapped_buffers(T.alloc_shared((4,), "int32"))  # here
