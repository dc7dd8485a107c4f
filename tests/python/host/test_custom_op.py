import itertools

import pytest
import torch

import tileweave
import tileweave.language as T

_names = (f"tileweave_tests::op{number}" for number in itertools.count())


@tileweave.jit
def times(x, y, scale: T.float32, block: int = 32):
    n = T.dynamic("n")
    x: T.Tensor[(n,), x.dtype]
    y: T.Tensor[(n,), x.dtype]
    out = T.empty((n,), x.dtype)
    with T.Kernel(T.ceildiv(n, block)) as b:
        for i in T.Parallel(block):
            out[b * block + i] = x[b * block + i] * y[b * block + i] * scale
    return out


@tileweave.jit
def increment(n):
    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), by: T.int32):
        with T.Kernel(1):
            for i in T.Parallel(n):
                x[i] += by

    return main


def test_an_eager_function_becomes_an_operator_with_a_backward_pass(device):
    def backward(inputs, result, gradient):
        x, y, scale, _ = inputs
        return operator(gradient, y, scale), operator(gradient, x, scale)

    name = next(_names)
    operator = tileweave.custom_op(name, times, backward=backward)
    x, y = (torch.randn(50, device=device, requires_grad=True) for _ in range(2))
    torch.library.opcheck(operator, (x, y, 2.0))

    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    torch.compile(lambda x, y: operator(x, y, 3.0).sum(), fullgraph=True, backend=backend)(x, y).backward()
    assert f"torch.ops.{name.replace('::', '.')}" in graphs[0]
    torch.testing.assert_close((x.grad, y.grad), (3 * y, 3 * x))


def test_a_compiled_kernel_knows_what_it_writes(device):
    operator = tileweave.custom_op(next(_names), increment(4))
    x = torch.zeros(4, device=device)
    torch.compile(lambda x: operator(x, 2), fullgraph=True, backend="aot_eager")(x)
    assert x.tolist() == [2] * 4


def test_a_function_must_name_what_it_writes(device):
    def bump(x: torch.Tensor) -> None:
        increment(len(x))(x, 1)

    x = torch.zeros(4, device=device)
    tileweave.custom_op(next(_names), bump, mutates=["x"])(x)
    assert x.tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="has written `x`, which must then be named in `mutates`"):
        tileweave.custom_op(next(_names), bump)(x)
    with pytest.raises(TypeError, match="makes kernels; give custom_op one of those"):
        tileweave.custom_op(next(_names), increment)
