"""What the layers share: parameters that are cut along an axis or replicated, as plain tensors or as DTensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from .. import ops
from ..distributed import World


def _placements(axis: int | None) -> list[Any]:
    return [Replicate() if axis is None else Shard(axis)]


class ShardedModule(torch.nn.Module):  # type: ignore[misc]
    """All ranks must make it together. Each parameter's gradient is complete: the world's ranks need not add theirs."""

    def __init__(self, world: World, dtype: torch.dtype | None) -> None:
        super().__init__()
        self.world, self._dtype = world, dtype
        self._axes: dict[str, int | None] = {}
        self._seed = world._group.gather("making a layer", int(torch.randint(2**48, (), device="cpu")))[0]

    def load_unsharded(self, state: Mapping[str, torch.Tensor]) -> None:
        """Takes this rank's parts of the whole parameters, such as the `state_dict` of a `torch.nn.Linear`."""
        parts = {
            name: whole if self._axes.get(name) is None else self._part(whole, self._axes[name])
            for name, whole in state.items()
        }
        self.load_state_dict({name: self._distributed(part, self._axes.get(name)) for name, part in parts.items()})

    def _add(self, name: str, shape: tuple[int, ...], axis: int | None, fan_in: int) -> None:
        """A parameter of this whole shape, drawn as `torch.nn.Linear` draws its own."""
        world, local = self.world, list(shape)
        if axis is not None:
            if shape[axis] % world.size != 0:
                raise ValueError(f"{world.size} ranks do not divide axis {axis} of `{name}`, whose shape is {shape}")
            local[axis] //= world.size
        seed = self._seed + len(self._axes) * world.size + (0 if axis is None else world.rank)
        bound, generator = max(fan_in, 1) ** -0.5, torch.Generator(world.device).manual_seed(seed)
        values = torch.empty(local, dtype=self._dtype, device=world.device).uniform_(-bound, bound, generator=generator)
        self._axes[name] = axis
        self.register_parameter(name, torch.nn.Parameter(self._distributed(values, axis)))

    def _part(self, whole: Any, axis: Any) -> Any:
        return whole.tensor_split(self.world.size, axis)[self.world.rank]

    def _distributed(self, local: Any, axis: int | None) -> Any:
        return local if self.world.mesh is None else DTensor.from_local(local, self.world.mesh, _placements(axis))

    def _local(self, value: Any, axis: int | None) -> Any:
        """This rank's part of an input or a parameter, in the type that autocast asks for."""
        if isinstance(value, DTensor):
            if value.device_mesh != self.world.mesh:
                raise ValueError(f"this DTensor is on {value.device_mesh}, but the layer's world on {self.world.mesh}")
            value = value.redistribute(placements=_placements(axis)).to_local()
        kind = self.world.device.type
        return (
            value.to(torch.get_autocast_dtype(kind)) if value is not None and torch.is_autocast_enabled(kind) else value
        )

    def _like(self, given: Any, local: Any, axis: int | None) -> Any:
        return self._distributed(local, axis) if isinstance(given, DTensor) else local


class _SharedByTokens(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, world: World, parameter: Any) -> Any:
        ctx.world = world
        return parameter.view_as(parameter)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return None, ops.all_reduce(ctx.world, gradient)


def shared_by_tokens(world: World, parameter: Any) -> Any:
    """A replicated parameter that each rank applies to other tokens, so that its gradient is the sum of theirs."""
    return None if parameter is None else _SharedByTokens.apply(world, parameter)
