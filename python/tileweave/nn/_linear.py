"""The two linear layers of tensor parallelism. A row-parallel one takes what a column-parallel one gives."""

from __future__ import annotations

from typing import Any

import torch

from .. import ops
from ..distributed import World
from ._sharded import ShardedModule, shared_by_tokens


class _Linear(ShardedModule):
    _AXES: tuple[int, int | None]  # Along which the weight, [out, in], and the bias are cut.

    def __init__(
        self,
        world: World,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        sequence_parallel: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(world, dtype)
        self.in_features, self.out_features, self.sequence_parallel = in_features, out_features, sequence_parallel
        self._add("weight", (out_features, in_features), self._AXES[0], in_features)
        if bias:
            self._add("bias", (out_features,), self._AXES[1], in_features)
        else:
            self.register_parameter("bias", None)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, sequence_parallel={self.sequence_parallel}, on {self.world}"

    def _parameters_here(self) -> tuple[Any, Any]:
        return self._local(self.weight, self._AXES[0]), self._local(self.bias, self._AXES[1])


class ColumnParallelLinear(_Linear):
    """`torch.nn.Linear`, of whose output features each rank computes its share.

    All ranks give the same input or, with `sequence_parallel`, each its share of the input's first axis.
    """

    _AXES = 0, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From [..., in_features] to [..., out_features / R]."""
        weight, bias = self._parameters_here()
        if self.sequence_parallel:
            y = ops.all_gather_matmul(self.world, self._local(x, 0), weight.T, bias=bias)
        else:
            y = _OfReplicated.apply(self.world, self._local(x, None), weight, bias, False)
        return self._like(x, y, y.ndim - 1)


class RowParallelLinear(_Linear):
    """`torch.nn.Linear`, of whose input features each rank has its share.

    All ranks get the whole output or, with `sequence_parallel`, each its share of the output's first axis.
    """

    _AXES = 1, None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """From [..., in_features / R] to [..., out_features]."""
        (weight, bias), local = self._parameters_here(), self._local(x, x.ndim - 1)
        if self.sequence_parallel:
            return self._like(
                x, ops.matmul_reduce_scatter(self.world, local, weight.T, bias=shared_by_tokens(self.world, bias)), 0
            )
        return self._like(x, _OfReplicated.apply(self.world, local, weight, bias, True), None)


def _rows(x: Any) -> Any:
    return x.unsqueeze(0).flatten(0, -2)


class _OfReplicated(torch.autograd.Function):  # type: ignore[misc]
    """A layer whose input or output is replicated.

    That is one value, so each rank's gradient of it is the whole one.
    """

    @staticmethod
    def forward(ctx: Any, world: World, x: Any, weight: Any, bias: Any, sums_output: bool) -> Any:
        ctx.world, ctx.sums_output, ctx.has_bias = world, sums_output, bias is not None
        ctx.save_for_backward(x, weight)
        if not sums_output:
            return torch.nn.functional.linear(x, weight, bias).detach()
        return ops.matmul_all_reduce(world, _rows(x), weight.T, bias=bias).view(*x.shape[:-1], len(weight)).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        (x, weight), rows = ctx.saved_tensors, _rows(gradient)
        of_x = None
        if ctx.needs_input_grad[1]:
            of_x = (rows @ weight if ctx.sums_output else ops.matmul_all_reduce(ctx.world, rows, weight)).view(x.shape)
        of_weight = rows.T @ _rows(x) if ctx.needs_input_grad[2] else None
        return None, of_x, of_weight, rows.sum(0) if ctx.has_bias else None, None
