"""Trains a small transformer on 2 x 2 ranks, tensor by expert, beside the same model in one piece.

The ranks of a tensor world share a batch, and each has half of its sequence and half of the heads. The ranks of an
expert world have different batches, and half of the experts each.
"""

import copy
import functools

import torch
from torch.nn import functional

import tileweave
from tileweave import nn, ops

VOCABULARY, LENGTH, BATCH, WIDTH, HEAD_DIM, EXPERTS, TOP_K = 32, 16, 4, 32, 8, 4, 2


class Experts(torch.nn.Module):
    """What `nn.ExpertParallelMoE` computes, on one rank."""

    def __init__(self):
        super().__init__()
        self.router = torch.nn.Parameter(torch.randn(EXPERTS, WIDTH) / WIDTH**0.5)
        self.up, self.gate, self.down = map(torch.nn.Parameter, torch.randn(3, EXPERTS, WIDTH, WIDTH) / WIDTH**0.5)

    def forward(self, x):
        scores, chosen = (x @ self.router.T).topk(TOP_K)
        hidden = functional.silu(torch.einsum("...i,eoi->...eo", x, self.gate)) * torch.einsum(
            "...i,eoi->...eo", x, self.up
        )
        outputs = torch.einsum("...ei,eoi->...eo", hidden, self.down).take_along_dim(chosen[..., None], dim=-2)
        return (scores.softmax(-1)[..., None] * outputs).sum(-2)


class Transformer(torch.nn.Module):
    """One block. Activations are [sequence, batch, features]."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)
        self.qkv, self.out, self.experts = torch.nn.Linear(WIDTH, 3 * WIDTH), torch.nn.Linear(WIDTH, WIDTH), Experts()

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(functional.rms_norm(x, [WIDTH])).unflatten(2, (-1, 3, HEAD_DIM)).permute(3, 1, 2, 0, 4)
        x = x + self.out(
            functional.scaled_dot_product_attention(q, k, v, is_causal=True).permute(2, 0, 1, 3).flatten(2)
        )
        return self.head(x + self.experts(functional.rms_norm(x, [WIDTH])))


def sharded(whole, tensor_world, expert_world):
    model = copy.deepcopy(whole)
    model.qkv = nn.ColumnParallelLinear(tensor_world, WIDTH, 3 * WIDTH, sequence_parallel=True)
    model.out = nn.RowParallelLinear(tensor_world, WIDTH, WIDTH, sequence_parallel=True)
    model.experts = nn.ExpertParallelMoE(expert_world, WIDTH, WIDTH, EXPERTS, TOP_K)
    for name in ("qkv", "out", "experts"):
        getattr(model, name).load_unsharded(getattr(whole, name).state_dict())
    return model


def loss_of(model, inputs, targets):
    """These tokens' share of the mean over the whole batch."""
    return functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten(), reduction="sum") / (LENGTH * BATCH)


def train(world, whole, batches):
    expert_rank, tensor_rank = divmod(world.rank, 2)
    tensor_world, expert_world = world.split(expert_rank), world.split(tensor_rank)
    model = sharded(copy.deepcopy(whole).to(world.device), tensor_world, expert_world)
    # A layer's gradients are complete within its own world. The ranks that hold copies of it add theirs.
    copies = {"embedding": world, "head": world, "qkv": expert_world, "out": expert_world, "experts": tensor_world}
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for batch in batches:
        loss = loss_of(model, *batch.to(world.device).chunk(2, 1)[tensor_rank].chunk(2, 2)[expert_rank])
        optimizer.zero_grad()
        loss.backward()
        for name, parameter in model.named_parameters():
            parameter.grad = ops.all_reduce(copies[name.partition(".")[0]], parameter.grad)
        optimizer.step()
        losses.append(ops.all_reduce(world, loss.detach()).item())
    return losses


def main(steps=6):
    torch.manual_seed(0)
    whole = Transformer()
    counting = (torch.randint(VOCABULARY, (steps, 1, BATCH)) + torch.arange(LENGTH + 1)[:, None]) % VOCABULARY
    batches = torch.stack([counting[:, :-1], counting[:, 1:]], dim=1)  # Inputs and targets.
    losses = tileweave.distributed.run(functools.partial(train, whole=whole, batches=batches), 4, heap_bytes=1 << 24)[0]

    optimizer = torch.optim.SGD(whole.parameters(), lr=0.5)
    for step, (batch, loss) in enumerate(zip(batches, losses, strict=True)):
        expected = loss_of(whole, *batch)
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        print(f"step {step}: loss {loss:.5f} on 2 x 2 ranks, and {expected.item():.5f} in one piece")
        torch.testing.assert_close(loss, expected.item(), rtol=1e-3, atol=0)
    print("all 4 ranks match the unsharded model")


if __name__ == "__main__":
    main()
