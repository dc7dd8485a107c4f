"""The layers of tileweave.nn against the same layers in one piece."""

import copy

import pytest
import torch

from tileweave import nn


def mlp(world, whole, sequence_parallel):
    up = nn.ColumnParallelLinear(world, 16, 32, sequence_parallel=sequence_parallel)
    down = nn.RowParallelLinear(world, 32, 16, sequence_parallel=sequence_parallel)
    up.load_unsharded(whole[0].state_dict())
    down.load_unsharded(whole[2].state_dict())
    return torch.nn.Sequential(up, torch.nn.Tanh(), down)


def close(actual, wanted):
    torch.testing.assert_close(actual.cpu(), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("sequence_parallel", [False, True])
def test_a_pair_of_linear_layers_has_the_unsharded_gradients(run, sequence_parallel, compiles):
    torch._dynamo.reset()
    whole = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Tanh(), torch.nn.Linear(32, 16))
    x = torch.randn(6, 3, 16, requires_grad=True)
    y = whole(x)
    y.square().sum().backward()

    def main(world):
        def mine(tensor, axis=0, is_cut=True):
            return tensor.detach().chunk(2, axis)[world.rank] if is_cut else tensor.detach()

        model, given = (
            mlp(world, whole, sequence_parallel),
            mine(x, 0, sequence_parallel).to(world.device).requires_grad_(),
        )
        out = (torch.compile(model, fullgraph=True, backend="aot_eager") if compiles else model)(given)
        out.square().sum().backward()
        close(out, mine(y, 0, sequence_parallel))
        close(given.grad, mine(x.grad, 0, sequence_parallel))
        for own, full, axis in zip(model.parameters(), whole.parameters(), (0, 0, 1, None), strict=True):
            close(own.grad, mine(full.grad, axis, axis is not None))

    run(main)


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("capacity", [None, 12])
def test_the_experts_have_the_unsharded_gradients(run, capacity, compiles):
    torch._dynamo.reset()
    state = {
        name: torch.randn(shape) / 3 for name, shape in {"router": (4, 8), "up": (4, 16, 8), "down": (4, 8, 16)}.items()
    }
    whole = {name: value.requires_grad_() for name, value in copy.deepcopy(state).items()}
    x = torch.randn(20, 8, requires_grad=True)
    scores, chosen = (x @ whole["router"].T).topk(2)
    hidden = torch.einsum("ti,tkoi->tko", x, whole["up"][chosen]).relu()
    y = torch.einsum("tki,tkoi,tk->to", hidden, whole["down"][chosen], scores.softmax(-1))
    y.square().sum().backward()

    def main(world):
        layer = nn.ExpertParallelMoE(world, 8, 16, 4, activation="relu", gated=False, capacity=capacity)
        layer.load_unsharded(state)
        given = x.detach().split([12, 8])[world.rank].to(world.device).requires_grad_()
        out = (torch.compile(layer, fullgraph=True, backend="aot_eager") if compiles else layer)(given)
        out.square().sum().backward()
        close(out, y.split([12, 8])[world.rank])
        close(given.grad, x.grad.split([12, 8])[world.rank])
        for name, parameter in layer.named_parameters():
            close(parameter.grad, whole[name].grad if name == "router" else whole[name].grad.chunk(2)[world.rank])

    run(main)


def test_new_layers_draw_equal_copies_and_different_shards(run):
    first, second = run(
        lambda world: {name: value.cpu() for name, value in nn.RowParallelLinear(world, 8, 4).state_dict().items()}
    )
    assert torch.equal(first["bias"], second["bias"]) and not torch.equal(first["weight"], second["weight"])
    assert first["weight"].shape == (4, 4) and 0 < first["weight"].abs().max() <= 8**-0.5


def test_a_layer_follows_autocast_and_refuses_an_uneven_cut(run):
    def main(world):
        with pytest.raises(ValueError, match="2 ranks do not divide axis 0 of `weight`"):
            nn.ColumnParallelLinear(world, 8, 7)
        layer = nn.ColumnParallelLinear(world, 8, 16, sequence_parallel=True)
        with torch.autocast(world.device.type, torch.bfloat16):
            out = layer(torch.ones(2, 8, device=world.device))
        out.sum().backward()
        return out.dtype, layer.weight.grad.unique().tolist()

    assert run(main) == [(torch.bfloat16, [4])] * 2
