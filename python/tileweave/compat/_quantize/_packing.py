"""Packing weights on the host. These take torch tensors or NumPy arrays, and give the same kind."""

from __future__ import annotations

from typing import Any

__all__ = ["gen_quant4", "general_compress", "interleave_weight"]


def interleaved_bit(number: int, bits: int, target_bits: int) -> int:
    """Where element `number` of a run starts, so that one mask leaves several in the lanes of a 32-bit register."""
    if target_bits == 16:
        return number // 8 * 8 * bits + number % 2 * 4 * bits + number % 8 // 2 * bits
    if bits == 1:
        return number // 16 * 16 + number % 2 * 8 + number // 2 % 2 * 4 + number % 16 // 4
    word, inner = divmod(number, 32 // bits)
    lanes = 32 // target_bits
    return word * 32 + inner % lanes * target_bits + inner // lanes * bits


def _like(original: Any, tensor: Any) -> Any:
    return tensor if hasattr(original, "is_cuda") else tensor.numpy()


def _packed(fields: Any, bits: int) -> Any:
    import torch

    if bits not in (1, 2, 4) or fields.shape[-1] % (8 // bits) != 0:
        raise ValueError(f"rows of {fields.shape[-1]} elements of {bits} bits do not fill whole bytes")
    shifts = torch.arange(0, 8, bits, device=fields.device)
    return ((fields.long() & (1 << bits) - 1).unflatten(-1, (-1, 8 // bits)) << shifts).sum(-1).to(torch.uint8)


def general_compress(lowprecision_weight: Any, source_bits: int = 4, storage_dtype: Any = None) -> Any:
    """Packs each row, from the low bits of each byte up. The result is int8 by default."""
    import torch

    packed = _packed(torch.as_tensor(lowprecision_weight), source_bits).view(torch.int8)
    result = _like(lowprecision_weight, packed)
    return result if storage_dtype is None else result.view(storage_dtype)


def interleave_weight(qweight: Any, nbits: int = 4, target_dtype: str = "float16") -> Any:
    """Reorders packed weights, within each 32 bits, for the decoders of `get_lop3_intrin_group`."""
    import torch

    if target_dtype not in ("float16", "int8"):
        raise ValueError(f'target_dtype must be "float16" or "int8", but is {target_dtype!r}')
    words = torch.as_tensor(qweight).contiguous().view(torch.int32)
    count, target_bits = 32 // nbits, 16 if target_dtype == "float16" else 8
    order = sorted(range(count), key=lambda number: interleaved_bit(number, nbits, target_bits))
    fields = words[..., None] >> torch.tensor(order, device=words.device) * nbits
    return _like(qweight, _packed(fields.flatten(-2), nbits).view(torch.int8))


def gen_quant4(k: int, n: int, groupsize: int = -1) -> tuple[Any, Any, Any, Any]:
    """Random k x n weights; a linear layer with what 4 bits keep of them; each group's scales; the 4-bit values."""
    import torch

    weights = torch.randn(k, n, dtype=torch.half, device="cpu")
    groups = weights.float().reshape(-1, k if groupsize == -1 else groupsize, n)
    scales = groups.abs().amax(1, keepdim=True) * (2 / 16)
    levels = ((groups / scales).round().int() + 8).clamp(0, 16 - 1)
    linear = torch.nn.Linear(k, n, bias=False, dtype=torch.half, device="cpu")
    linear.weight.data = ((levels - 8) * scales).reshape(k, n).t().half()
    return weights, linear, scales.reshape(-1, n).half(), levels.reshape(k, n)
