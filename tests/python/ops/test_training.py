"""Gradients, and torch.compile."""

import pytest
import torch

import differentiable_cases as cases
import tileweave
from tileweave import ops
from tileweave.ops._workspace import Workspace

NAMES = list(cases.every_operator(4))
HALF = torch.float16


@pytest.mark.parametrize("name", NAMES)
def test_a_gradient_is_that_of_the_sum_of_all_ranks_losses(differentiate, name):
    differentiate(cases.every_operator(4)[name])


@pytest.mark.parametrize(("ranks", "nodes"), [(1, 1), (3, 1), (4, 2)])
def test_gradients_on_other_numbers_of_ranks_and_nodes(differentiate, ranks, nodes):
    every = cases.every_operator(ranks)
    if ranks == 3:
        every["matmul_reduce_scatter"] = cases.product(3, ops.matmul_reduce_scatter, (6, 3))
    differentiate(*every.values(), nodes=nodes)


@pytest.mark.parametrize("op", ["max", "min"])
def test_the_ranks_that_hold_an_extreme_share_its_gradient(differentiate, op):
    differentiate(cases.all_reduce(3, op), cases.reduce_scatter(3, op))


@pytest.mark.parametrize("function", cases.PRODUCTS, ids=lambda function: function.__name__)
def test_gradients_of_large_tiles_and_of_a_weight_stored_by_rows(differentiate, function):
    ranks = 4 if function in cases.ON_A_GRID else 2
    with tileweave.simulation(multiprocessors=1):
        differentiate(cases.product(ranks, function, (300,), 272, 136, HALF, transposed=True, activation="silu"))


def test_gradients_that_exceed_the_workspace_go_in_pieces(run):
    every = [cases.product(4, function, (200,), 136, 136, HALF) for function in cases.PRODUCTS]
    every.append(cases.attention(4, heads=(3, 3, 32)))
    expected = [case.expected() for case in every]

    def main(world):
        Workspace.of(world)._most_bytes = 100_000
        for case, wanted in zip(every, expected, strict=True):
            case.check(world, wanted)

    run(main, 4)


@pytest.mark.parametrize("function", [ops.all_gather_matmul, ops.matmul_reduce_scatter])
def test_a_frozen_weight_still_passes_a_gradient_on(run, function):
    case = cases.product(2, function)
    expected = [(result, gradient, [of_a, None, None]) for result, gradient, (of_a, _, _) in case.expected()]
    run(lambda world: case.check(world, expected, lambda world, a, b, bias: case.operator(world, a, b.detach(), bias)))


@pytest.mark.parametrize(
    "options",
    [
        {"chunks": [(140, 150)], "dtype": HALF, "heads": (2, 1, 128), "zigzag": False},
        {"chunks": [(260, 70)], "dtype": torch.bfloat16, "heads": (1, 1, 64), "zigzag": False},
        {"chunks": [(5, 40), (0, 3), (4, 0)], "dtype": HALF, "heads": (2, 2, 40), "causal": False},
        {"chunks": [(20, 9)], "dtype": HALF, "heads": (1, 1, 256)},
    ],
    ids=str,
)
def test_gradients_of_attention(differentiate, options):
    differentiate(cases.attention(2, **options))


def test_an_infinity_stays_in_the_gradients_of_its_own_sequence(run):
    case = cases.attention(2, [(3, 3), (3, 3)], HALF)
    expected = case.expected()

    def main(world):
        inputs, (_, gradient, wanted) = case.own_inputs(world), expected[world.rank]
        gradient = gradient.to(inputs[0], copy=True)
        for tensor in (*inputs, gradient):
            tensor.detach()[6:] = torch.inf
        case.operator(world, *inputs).backward(gradient)
        for x, gradient in zip(inputs, wanted, strict=True):
            case.assert_close(x.grad[:6], gradient[:6])

    run(main)


def test_a_result_may_be_changed_in_place_and_a_collective_differentiated_twice(run):
    def main(world):
        x = torch.ones(2, device=world.device, requires_grad=True)
        (slope,) = torch.autograd.grad(ops.all_gather(world, x).add_(1).pow(3).sum(), x, create_graph=True)
        return slope.tolist(), torch.autograd.grad(slope.sum(), x)[0].tolist()

    assert run(main) == [([24, 24], [24, 24])] * 2


@pytest.fixture
def compiles():
    torch._dynamo.reset()
    yield
    torch._dynamo.reset()


@pytest.mark.parametrize("name", NAMES)
def test_an_operator_and_its_backward_pass_compile_whole(run, compiles, name):
    case = cases.every_operator(4 if name in ("cannon_matmul", "summa_matmul") else 2)[name]
    expected = case.expected()
    compiled = torch.compile(lambda *arguments: case.operator(*arguments), fullgraph=True, backend="aot_eager")
    run(lambda world: case.check(world, expected, compiled), len(expected))


def test_a_compiled_graph_keeps_a_call_whose_result_only_other_ranks_use(run, compiles):
    def step(world, x):
        total = ops.all_reduce(world, x)
        return total if world.rank == 0 else x + 5

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert run(lambda world: compiled(world, torch.ones(1, device=world.device)).item()) == [2, 6]


def test_a_compiled_graph_takes_other_sizes(run, compiles):
    compiled = torch.compile(
        lambda world, a, b: ops.matmul_reduce_scatter(world, ops.all_gather_matmul(world, a, b), b.T),
        fullgraph=True,
        dynamic=True,
        backend="aot_eager",
    )

    def main(world):
        b = torch.ones(8, 16, device=world.device)
        return [compiled(world, torch.ones(rows, 8, device=world.device), b).sum().item() for rows in (3, 5)]

    assert run(main) == [[3 * 8 * 256, 5 * 8 * 256]] * 2
