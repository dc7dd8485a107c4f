"""Generated inputs for kernels."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._base import _arrays
from ..._base._device import torch_device
from ..._base._target import resolve_target
from .._signature import KernelParam, Parameter, Signature, torch_dtype
from .._symmetric import symmetric_input


class TensorSupplyType(enum.Enum):
    """What made-up tensors hold. `Auto` is `Uniform` for floats of 16 or 32 bits, and otherwise `Integer`."""

    Integer = 1  # -2 to 2; from 0 if unsigned
    Uniform = 2  # between -1 and 1
    Normal = 3  # mean -1, deviation 1
    Randn = 4  # mean 0, deviation 1
    Zero = 5
    One = 6
    Auto = 7


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[KernelParam], Any]:
    """A function that makes a tensor for a `KernelParam` of constant shape, on the default target's device."""

    def supply(param: KernelParam) -> Any:
        shape = [size for size in param.shape if isinstance(size, int)]
        if len(shape) != len(param.shape):
            raise ValueError(f"cannot make up `{param.name}`, whose shape {tuple(param.shape)} is dynamic")
        if shape and str(param.dtype) in ("int4", "uint4", "float4_e2m1fn"):
            shape[-1] = (shape[-1] + 1) // 2
        return _values(supply_type, shape, param.torch_dtype(), torch_device(resolve_target().simulated))

    return supply


def generate_arguments(
    signature: Signature, parameters: Sequence[Parameter], supply_type: TensorSupplyType, sizes: Mapping[str, int]
) -> list[Any]:
    """An argument for each of `parameters`. `sizes` gives dynamic sizes and scalar parameters by name."""
    known = {*signature.symbols, *(entry.name for entry in signature.inputs if entry.kind == "scalar")}
    if unknown := sorted(set(sizes) - known):
        raise ValueError(f"{signature.name} has no size or scalar `{unknown[0]}`; it has {sorted(known)}")
    symbols = {index: sizes[name] for index, name in enumerate(signature.symbols) if name in sizes}
    return [_argument(signature, entry, supply_type, sizes, symbols) for entry in parameters]


def generate_like(fake: Any, supply_type: TensorSupplyType) -> Any:
    """A real argument for one that torch traces with. It has the present sizes, which torch does not guard."""
    import torch

    if not isinstance(fake, torch.Tensor):
        return fake.node.hint if isinstance(fake, torch.SymInt | torch.SymFloat | torch.SymBool) else fake
    shape, strides = ([generate_like(size, supply_type) for size in sizes] for sizes in (fake.shape, fake.stride()))
    values = _values(supply_type, [_arrays.elements_spanned(shape, strides)], fake.dtype, fake.device)
    return values.as_strided(shape, strides)


def _argument(
    signature: Signature,
    entry: Parameter,
    supply_type: TensorSupplyType,
    sizes: Mapping[str, int],
    symbols: Mapping[int, int],
) -> Any:
    import torch

    if entry.kind == "scalar" and entry.name in sizes:
        return sizes[entry.name]
    advice = "pass the inputs, or give it in dynamic_symbolic_constraints"
    if entry.kind != "tensor":
        raise ValueError(f"cannot make up the {entry.kind} `{entry.name}`: {advice}")
    try:
        shape, strides = entry.layout(symbols)
    except KeyError as missing:
        name = signature.symbols[missing.args[0]]
        raise ValueError(f"cannot make up `{entry.name}` without the dynamic size `{name}`: {advice}") from None
    count = _arrays.elements_spanned(shape, strides)
    values = _values(supply_type, [count], torch_dtype(entry.storage), torch_device(signature.simulated))
    if entry.host_mapped and not signature.simulated:
        values = values.cpu().pin_memory()
    return torch.as_strided(symmetric_input(entry, values) if entry.heaps else values, shape, strides)


def _values(supply_type: TensorSupplyType, shape: Sequence[int], dtype: Any, device: Any) -> Any:
    import torch

    if "float4" in str(dtype):  # torch cannot convert to it. Every byte is a pair of finite values.
        fixed = {TensorSupplyType.Zero: 0x00, TensorSupplyType.One: 0x22}.get(supply_type)
        low, high = (0, 256) if fixed is None else (fixed, fixed + 1)
        return torch.randint(low, high, shape, dtype=torch.uint8, device=device).view(dtype)
    if supply_type is TensorSupplyType.Auto:
        wide_float = dtype in (torch.float16, torch.bfloat16, torch.float32)
        supply_type = TensorSupplyType.Uniform if wide_float else TensorSupplyType.Integer
    if supply_type in (TensorSupplyType.Zero, TensorSupplyType.One):
        return torch.full(shape, int(supply_type is TensorSupplyType.One), device=device).to(dtype)
    if supply_type is TensorSupplyType.Integer or not dtype.is_floating_point:
        low, high = (0, 2) if dtype is torch.bool else (-2, 3) if dtype.is_signed else (0, 3)
        return torch.randint(low, high, shape, dtype=torch.int8, device=device).to(dtype)
    values = torch.empty(shape, dtype=torch.float32, device=device)
    if supply_type is TensorSupplyType.Uniform:
        return values.uniform_(-1, 1).to(dtype)
    return values.normal_(-1.0 if supply_type is TensorSupplyType.Normal else 0.0).to(dtype)
