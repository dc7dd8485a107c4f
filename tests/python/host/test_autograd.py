"""Kernels beside autograd: it learns of their writes, and never loses a gradient to them."""

import pytest
import torch
from torch.autograd import forward_ad

import tileweave
import tileweave.language as T
from host_kernels import add, scale_in_place

NO_BACKWARD = "the kernel `(add|scale)` has no backward pass"


@pytest.fixture(params=["eager", "compiled"])
def run(request, device):
    """Gives a function as it is, or compiled whole."""
    if request.param == "eager":
        return lambda function: function
    torch.compiler.reset()
    return torch.compile(fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")


def test_just_the_tensors_that_are_written_get_new_versions(device):
    kernel, (a, b, c) = tileweave.compile(add()), (torch.ones(4, device=device) for _ in range(3))
    for context in (torch.enable_grad(), torch.no_grad(), torch.device(device), torch.enable_grad()):
        before = c._version
        with context:
            kernel(a, b, c)
        assert (a._version, b._version) == (0, 0) and c._version > before
    with torch.inference_mode():
        kernel(a, b, torch.empty_like(c))


def test_overwriting_a_saved_tensor_is_noticed(device):
    weight, saved = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    loss = (weight * saved).sum()
    tileweave.compile(scale_in_place())(saved[1:], 2.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_write_through_an_address_counts_and_a_read_does_not(device):
    @T.prim_func
    def through(src: T.ptr, dst: T.ptr, both: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=1):
            T.make_tensor(dst, (4,))[0] = T.make_tensor(src, (4,))[0] + both[0]
            T.make_tensor(T.address_of(both[2]), (2,))[0] = 5

    tensors = [torch.ones(4, device=device) for _ in range(3)]
    tileweave.compile(through)(*tensors)
    assert [tensor._version > 0 for tensor in tensors] == [False, True, True]


def test_backward_through_a_result_raises(device, run):
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.ones(4, device=device, requires_grad=True)
    y = run(lambda x: x + kernel(x, x))(x)
    assert y.tolist() == [3] * 4
    with pytest.raises(RuntimeError, match=NO_BACKWARD):
        torch.autograd.grad(y.sum(), x)


@pytest.mark.parametrize("part", [slice(None), slice(4, None)])
def test_backward_through_a_tensor_that_was_filled_raises(device, run, part):
    kernel, x = tileweave.compile(add()), torch.ones(8, device=device, requires_grad=True)
    out = torch.zeros(8, device=device)
    run(lambda x, out: kernel(x[part], x[part], out[part]))(x, out)
    assert out[part].eq(2).all()
    with pytest.raises(RuntimeError, match=NO_BACKWARD):
        (x + out).sum().backward()


def test_the_rows_of_a_tensor_may_be_filled_from_a_parameter(device):
    kernel, weight = tileweave.compile(add()), torch.nn.Parameter(torch.ones(4, device=device))
    out = torch.empty(3, 4, device=device)
    for row in out:
        kernel(weight, weight, row)
    assert out.eq(2).all()
    with pytest.raises(RuntimeError, match=NO_BACKWARD):
        out.sum().backward()


def test_backward_through_an_update_in_place_raises(device, run):
    kernel = tileweave.compile(scale_in_place())

    def program(x):
        y = x + 1
        kernel(y, 3.0)
        return y

    with pytest.raises(RuntimeError, match=NO_BACKWARD):
        run(program)(torch.ones(4, device=device, requires_grad=True)).sum().backward()


def test_a_result_that_the_loss_does_not_use_is_no_obstacle(device, run):
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.ones(4, device=device, requires_grad=True)
    loss, statistic = run(lambda x: ((3 * x).sum(), kernel(x, x)))(x)
    loss.backward()
    assert x.grad.tolist() == [3] * 4 and statistic.tolist() == [2] * 4


def test_a_kernel_may_update_a_parameter(device, run):
    kernel, weight = tileweave.compile(add()), torch.nn.Parameter(torch.ones(4, device=device))
    run(lambda weight, step: kernel(weight, step, weight))(weight, torch.ones(4, device=device))
    (weight * weight).sum().backward()
    assert weight.is_leaf and weight.grad.tolist() == [4] * 4


def test_no_gradient_is_lost_in_a_leaf_that_is_written(device):
    @T.prim_func
    def take(x: T.Tensor((4,), "float32"), y: T.Tensor((4,), "float32")):
        with T.Kernel(1, threads=4):
            T.copy(x, y)
            T.clear(x)

    x, y = (torch.ones(4, device=device, requires_grad=True) for _ in range(2))
    with pytest.raises(RuntimeError, match="writes a leaf from a tensor that requires grad"):
        tileweave.compile(add())(x, x, y)
    with pytest.raises(RuntimeError, match="the kernel `take` has no backward pass"):
        (x + tileweave.compile(take, out_idx=-1)(x)).sum().backward()


def test_nothing_is_recorded_without_gradients(device):
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.nn.Parameter(torch.ones(4, device=device))
    for context in (torch.no_grad(), torch.inference_mode()):
        with context:
            assert not kernel(x, x).requires_grad


def test_a_function_gives_kernels_a_backward_pass(device, run):
    kernel, filling = tileweave.compile(add(), out_idx=-1), tileweave.compile(add())

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = torch.empty_like(x)
            filling(x, x, y)
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, gradient):
            (y,) = ctx.saved_tensors
            return kernel(gradient * y, gradient * y) / y

    x = torch.ones(4, device=device, requires_grad=True)
    run(lambda x: Double.apply(x))(x).sum().backward()
    assert x.grad.tolist() == [2] * 4


def test_a_custom_operator_gives_kernels_a_backward_pass(device):
    kernel = tileweave.compile(add(), out_idx=-1)
    double = torch.library.custom_op(
        "tests::double", lambda x: kernel(x, x), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    double.register_autograd(lambda ctx, gradient: double(gradient.contiguous()))
    x = torch.ones(4, device=device, requires_grad=True)
    double(x).sum().backward()
    assert x.grad.tolist() == [2] * 4


def test_other_ways_to_a_derivative_raise(device):
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match=NO_BACKWARD):
        torch.func.grad(lambda x: kernel(x, x).sum())(x)
    with pytest.raises(RuntimeError, match="no forward derivative"):
        torch.func.jvp(lambda x: kernel(x, x), (x,), (x,))
    with forward_ad.dual_level():
        assert kernel(x, x).tolist() == [2] * 4
        with pytest.raises(RuntimeError, match="no forward derivative"):
            kernel(x, forward_ad.make_dual(x, x))
