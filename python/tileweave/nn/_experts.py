"""A mixture of experts that are spread over the ranks."""

from __future__ import annotations

from typing import Any

import torch

from .. import ops
from ..distributed import World
from ..ops._activations import ACTIVATIONS
from ._sharded import ShardedModule, shared_by_tokens


class ExpertParallelMoE(ShardedModule):
    """Each token gets the outputs of its `top_k` experts, weighted by the softmax of their scores from the router.

    An expert is `down @ (activation(gate @ x) * (up @ x))` or, unless `gated`, `down @ activation(up @ x)`. Each rank
    has its own tokens. With a `capacity`, which is the most tokens that a rank may have, the host never waits.

    Attributes:
        router: [num_experts, features], replicated.
        up: This rank's share of [num_experts, hidden_features, features]; with `gated`, `gate` is like it.
        down: Its share of [num_experts, features, hidden_features].
    """

    def __init__(
        self,
        world: World,
        features: int,
        hidden_features: int,
        num_experts: int,
        top_k: int = 2,
        *,
        activation: str = "silu",
        gated: bool = True,
        capacity: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(world, dtype)
        if activation not in ACTIVATIONS:
            raise ValueError(f"`activation` must be one of {', '.join(map(repr, ACTIVATIONS))}, not {activation!r}")
        if not 0 < top_k <= num_experts:
            raise ValueError(f"a token can choose 1 to {num_experts} experts, not {top_k}")
        self.num_experts, self.top_k, self.activation, self.capacity = num_experts, top_k, activation, capacity
        self._add("router", (num_experts, features), None, features)
        self._add("up", (num_experts, hidden_features, features), 0, features)
        self._add("down", (num_experts, features, hidden_features), 0, hidden_features)
        if gated:
            self._add("gate", (num_experts, hidden_features, features), 0, features)
        else:
            self.register_parameter("gate", None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The result has the shape of `x`, [..., features]. A DTensor is cut along its first axis."""
        local = self._local(x, 0)
        tokens = local.reshape(-1, local.shape[-1])
        scores, chosen = (tokens @ shared_by_tokens(self.world, self._local(self.router, None)).T).topk(self.top_k)
        weights = scores.float().softmax(-1)
        experts = [self._local(matrices, 0) for matrices in (self.up, self.down, self.gate) if matrices is not None]
        run = self._with_counts if self.capacity is None else self._with_capacity
        return self._like(x, run(tokens, chosen, weights, experts).view(local.shape), 0)

    def _expert(self, x: Any, up: Any, down: Any, gate: Any = None) -> Any:
        activate = ACTIVATIONS[self.activation].in_torch
        return (activate(x @ up.mT) if gate is None else activate(x @ gate.mT) * (x @ up.mT)) @ down.mT

    def _with_counts(self, tokens: Any, chosen: Any, weights: Any, experts: list[Any]) -> Any:
        arrived = ops.moe_dispatch(self.world, tokens, chosen, weights, self.num_experts)
        total = torch.zeros_like(arrived.recv_x, dtype=torch.float32)
        each_expert = zip(*(matrices.unbind() for matrices in experts), strict=True)
        for number, (count, matrices) in enumerate(zip(arrived.num_recv_tokens_per_expert, each_expert, strict=True)):
            rows, choices = torch.nonzero_static(arrived.recv_topk_idx == number, size=count).unbind(1)
            outputs = self._expert(arrived.recv_x[rows], *matrices) * arrived.recv_topk_weights[rows, choices, None]
            total.index_add_(0, rows, outputs)
        return ops.moe_combine(self.world, total.to(tokens.dtype), arrived.handle)

    def _with_capacity(self, tokens: Any, chosen: Any, weights: Any, experts: list[Any]) -> Any:
        assert self.capacity is not None
        sizes = self.num_experts, self.capacity
        arrived = ops.low_latency_dispatch(self.world, tokens, chosen, *sizes, zero_padding=torch.is_grad_enabled())
        return ops.low_latency_combine(self.world, self._expert(arrived.recv_x, *experts), arrived.handle, weights)
