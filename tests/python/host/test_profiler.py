import time

import pytest
import torch

import tileweave
from host_kernels import add, scale_in_place
from tileweave import TensorSupplyType
from tileweave.profiler import do_bench
from tileweave.testing import torch_assert_close
from tileweave.utils.tensor import get_tensor_supply, map_torch_type


def test_a_kernel_is_compared_with_its_reference():
    profiler = tileweave.compile(add(100), out_idx=-1).get_profiler()
    profiler.assert_allclose(torch.add)
    profiler.assert_consistent(2)
    with pytest.raises(AssertionError, match=r"elements differ .* output 0 has"):
        profiler.assert_allclose(torch.sub)
    with pytest.raises(AssertionError, match="the kernel has 1 outputs, but the reference has 2"):
        profiler.assert_allclose(lambda a, b: (a + b, a))


def test_a_kernel_that_works_in_place_is_compared_on_copies(device):
    profiler, x = tileweave.compile(scale_in_place()).get_profiler(), torch.ones(10, device=device)
    profiler.assert_allclose(torch.mul, [x, 2.0])
    with pytest.raises(AssertionError):
        profiler.assert_allclose(lambda x, factor: None, [x, 2.0])
    assert x.eq(1).all()


def test_dynamic_sizes_must_be_given():
    profiler = tileweave.compile(add(), out_idx=-1).get_profiler()
    with pytest.raises(ValueError, match="without the dynamic size `n`"):
        profiler.do_bench()
    shapes = set()
    profiler.do_bench(lambda a, b: shapes.add(a.shape), rep=1, warmup=1, dynamic_symbolic_constraints={"n": 7})
    assert shapes == {(7,)}


@pytest.mark.parametrize(
    ("supply", "dtype", "holds"),
    [
        (TensorSupplyType.Integer, "float16", lambda x: set(x.tolist()) == {-2, -1, 0, 1, 2}),
        (TensorSupplyType.Auto, "uint8", lambda x: set(x.tolist()) == {0, 1, 2}),
        (TensorSupplyType.Auto, "bool", lambda x: set(x.tolist()) == {0, 1}),
        (TensorSupplyType.Auto, "float8_e4m3", lambda x: set(x.tolist()) == {-2, -1, 0, 1, 2}),
        (TensorSupplyType.Auto, "bfloat16", lambda x: 0.9 < x.abs().max() <= 1 and len(x.unique()) > 100),
        (TensorSupplyType.Normal, "float32", lambda x: -1.2 < x.mean() < -0.8),
        (TensorSupplyType.Randn, "float32", lambda x: -0.2 < x.mean() < 0.2 < x.std()),
        (TensorSupplyType.One, "int32", lambda x: x.eq(1).all()),
    ],
)
def test_made_up_tensors_hold_what_was_asked(device, supply, dtype, holds):
    tensor = get_tensor_supply(supply)(tileweave.KernelParam(dtype, [4000]))
    assert (tensor.dtype, tensor.device.type) == (map_torch_type(dtype), device)
    assert holds(tensor.float())


def test_a_share_of_mismatches_is_tolerated():
    a = torch.zeros(10, 100)
    b = a.clone()
    b[3, 4] = 1
    torch_assert_close(a, b)
    b[5, 6] = float("nan")
    with pytest.raises(AssertionError, match=r"2 of 1000 elements differ.*at \(5, 6\): LHS has 0.0, RHS has nan"):
        torch_assert_close(a, b)
    with pytest.raises(AssertionError, match="has shape"):
        torch_assert_close(a, a[0])


def test_imaginary_parts_are_compared():
    torch_assert_close(torch.tensor([0.5 + 1j]), torch.tensor([0.5 + 1j]))
    with pytest.raises(AssertionError, match=r"1 of 1 elements differ.*LHS has \(0.5\+1j\)"):
        torch_assert_close(torch.tensor([0.5 + 1j]), torch.tensor([0.5 - 1j]))


def test_the_integer_helpers_round_up():
    assert [tileweave.cdiv(n, 4) for n in (0, 4, 5)] == [0, 1, 2]
    assert [tileweave.next_power_of_2(n) for n in (0, 1, 4, 5)] == [1, 1, 4, 8]


@pytest.mark.sim
def test_simulated_work_is_timed_once():
    runs = []
    low, high = do_bench(lambda: runs.append(1), quantiles=[0.2, 0.8])
    assert runs == [1] and 0 < low == high
    with pytest.raises(ValueError, match="backend must be one of 'event'"):
        do_bench(print, backend="stopwatch")


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_each_timer_gives_milliseconds(backend):
    # A million cycles take between a third of a millisecond and a few.
    assert 0.3 < do_bench(lambda: torch.cuda._sleep(1_000_000), rep=20, backend=backend) < 5


def test_the_wall_clock_times_work_on_the_cpu():
    assert do_bench(lambda: time.sleep(0.002), warmup=1, rep=5, backend="wall", return_mode="min") >= 2
