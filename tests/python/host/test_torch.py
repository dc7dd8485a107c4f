import gc

import pytest
import torch

import tileweave
import tileweave.language as T
from host_kernels import add, copy_rows, matmul, scale_in_place


@pytest.fixture
def whole(device):
    """torch.compile with no graph break. On the CPU it stops short of generating C++, which takes long."""
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    return lambda function, **options: torch.compile(function, fullgraph=True, backend=backend, **options)


def test_a_kernel_is_one_operator_for_every_size(device, whole):
    kernel = tileweave.compile(add(), out_idx=-1)
    compiled = whole(lambda a, b: kernel(a * 2, b).sum(), dynamic=True)
    for n in (10, 20, 300):
        a, b = torch.randn(n, device=device), torch.randn(n, device=device)
        with torch.compiler.set_stance("default" if n == 10 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(a, b), (a * 2 + b).sum(), atol=1e-3, rtol=1e-3)


def test_torch_knows_what_a_kernel_writes(device, whole):
    kernel = tileweave.compile(scale_in_place())

    def program(x):
        before = x + 0
        kernel(x, 3.0)
        return before + x

    x = torch.ones(8, device=device)
    assert whole(program)(x).tolist() == [4] * 8
    assert x.tolist() == [3] * 8


def test_different_kernels_stay_apart_in_and_between_graphs(device, whole):
    one, ten = (tileweave.compile(add(offset=offset), out_idx=-1) for offset in (1, 10))
    compiled, x = whole(lambda first, second, x: first(x, x) - second(x, x)), torch.zeros(1, device=device)
    assert [compiled(one, ten, x).item(), compiled(ten, one, x).item()] == [-9, 9]


def test_strides_and_packed_types_pass_through_a_graph(device, whole):
    kernel = tileweave.compile(copy_rows("int4", 128), out_idx=-1)
    x = torch.randint(0, 100, (5, 96), dtype=torch.int8, device=device)
    assert torch.equal(whole(lambda x: kernel(x[:, 16:80]) + 1)(x), x[:, 16:80] + 1)


def test_a_factory_may_be_called_in_a_graph(device, whole):
    make = tileweave.jit(add, out_idx=-1)
    compiled = whole(lambda x: make(x.shape[0], dtype=T.float32, offset=1)(x, x))
    for n in (4, 9):
        assert compiled(torch.ones(n, device=device)).tolist() == [3] * n


def test_an_eager_function_may_be_called_in_a_graph(device, whole):
    @tileweave.jit
    def shifted(src, delta: T.float32, span: int = 64, dtype=T.float32):
        n = T.const("n")
        src: T.Tensor[(n,), T.float32]
        dst = T.empty((n,), dtype)
        with T.Kernel(T.ceildiv(n, span), threads=32) as bx:
            for i in T.Parallel(span):
                dst[bx * span + i] = src[bx * span + i] + delta
        return dst

    compiled = whole(lambda x, span: shifted(x, 0.5, span, dtype=T.float16) * 2)
    for n, span in ((4, 32), (100, 64)):
        result = compiled(torch.ones(n, device=device), span)
        assert result.tolist() == [3] * n and result.dtype == torch.float16


def test_an_autotuned_factory_is_tuned_while_torch_traces(device, whole):
    make = tileweave.autotune(configs=[{"block": 32}, {"block": 64}], rep=5)(tileweave.jit(add, out_idx=-1))
    assert whole(lambda x: make(4)(x, x))(torch.ones(4, device=device)).tolist() == [2] * 4


def test_kernels_may_be_called_in_a_branch_of_a_graph(device, whole):
    plus, scale = tileweave.compile(add(), out_idx=-1), tileweave.compile(scale_in_place())

    def branch(x):
        y = plus(x, x)
        scale(y, 3.0)
        return y

    compiled = whole(lambda x: torch.cond(x.sum() > 0, branch, torch.neg, (x,)))
    assert [compiled(torch.full((4,), value, device=device))[0].item() for value in (1.0, -1.0)] == [6, 1]


def test_a_scalar_may_come_from_a_tensor_in_the_graph(device, whole):
    kernel, x = tileweave.compile(scale_in_place()), torch.ones(4, device=device)
    compiled = whole(lambda x, factor: kernel(x, factor.item()))
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        for factor in (2.0, 3.0, 4):
            compiled(x, torch.tensor(factor, device=device))
    assert x.tolist() == [24] * 4


@pytest.mark.gpu
def test_a_call_is_queued_on_the_current_stream_and_does_not_wait():
    kernel, x = tileweave.compile(add(), out_idx=-1), torch.zeros(1000, device="cuda")
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        kernel(x, x)
        x.fill_(0)
        torch.cuda.synchronize()
        torch.cuda._sleep(200_000_000)
        x.fill_(1)
        result = kernel(x, x)
        assert not stream.query()
    stream.synchronize()
    assert result.eq(2).all()


@pytest.mark.gpu
def test_a_graph_may_capture_the_first_call_and_outlive_the_kernel(monkeypatch):
    monkeypatch.setenv("TILEWEAVE_DISABLE_CACHE", "1")
    kernel = tileweave.compile(matmul(128, 128, 128), out_idx=-1)
    a, b = torch.zeros(2, 128, 128, dtype=torch.float16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = kernel(a, b)
    del kernel
    gc.collect()
    a.normal_()
    b.normal_()
    graph.replay()
    torch.testing.assert_close(result, a.float() @ b.float(), atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_call_runs_on_its_tensors_device():
    x = torch.ones(4, device="cuda:1")
    result = tileweave.compile(add(), out_idx=-1)(x, x)
    assert result.device == x.device and result.tolist() == [2] * 4 and torch.cuda.current_device() == 0
