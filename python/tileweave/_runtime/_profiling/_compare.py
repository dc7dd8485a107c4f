"""Comparing results with a reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._base._arrays import is_numpy


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> None:
    """Raises AssertionError if more than `max_mismatched_ratio` of the elements fail `torch.isclose`.

    That share is for rounding, so it does not excuse a NaN or an infinity in `tensor_a` where `tensor_b` is finite.
    """
    import torch

    properties = {
        "shape": (True, tuple(tensor_a.shape), tuple(tensor_b.shape)),
        "device": (check_device, tensor_a.device, tensor_b.device),
        "dtype": (check_dtype, tensor_a.dtype, tensor_b.dtype),
        "layout": (check_layout, tensor_a.layout, tensor_b.layout),
        "strides": (check_stride, check_stride and tensor_a.stride(), check_stride and tensor_b.stride()),
    }
    for name, (checked, of_a, of_b) in properties.items():
        if checked and of_a != of_b:
            raise AssertionError(f"{base_name} has {name} {of_a}, but {ref_name} has {of_b}")

    a, b = _in_common_type(tensor_a, tensor_b)
    wrong = ~torch.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    count, allowed = int(wrong.sum()), int(a.numel() * max_mismatched_ratio)
    summary = f"{count} of {a.numel()} elements differ (rtol={rtol}, atol={atol}); {allowed} may"
    if verbose:
        print(summary)
    if 0 < count <= allowed:
        wrong &= a.isnan() | (a.isinf() & b.isfinite())
        summary += f", but {int(wrong.sum())} of them are not finite"
    if wrong.any():
        wide = torch.promote_types(a.dtype, torch.float64)
        errors = (a.to(wide) - b.to(wide)).abs().nan_to_num(nan=float("inf")).masked_fill(~wrong, -1)
        worst = tuple(int(index) for index in torch.unravel_index(errors.argmax(), a.shape)) if a.ndim else ()
        raise AssertionError(
            f"{summary}. The worst is at {worst}: {base_name} has {a[worst].item()}, {ref_name} has {b[worst].item()}"
        )


def mismatches(tensor_a: Any, tensor_b: Any, rtol: float, atol: float) -> Any:
    """For each element, whether it differs by more than the tolerances."""
    a, b = _in_common_type(tensor_a, tensor_b)
    return ~a.isclose(b, rtol=rtol, atol=atol, equal_nan=True)


def _in_common_type(tensor_a: Any, tensor_b: Any) -> tuple[Any, Any]:
    import torch

    a, b = _comparable(tensor_a), _comparable(tensor_b).to(tensor_a.device)
    common = torch.promote_types(a.dtype, b.dtype)
    return a.to(common), b.to(common)


def _comparable(tensor: Any) -> Any:
    import torch

    tensor = tensor.detach()
    if "float4" in str(tensor.dtype):
        return tensor.view(torch.uint8)
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.float() if tensor.element_size() < 4 else tensor
    return tensor.long()


def as_tensor(value: Any) -> Any:
    import torch

    if isinstance(value, torch.Tensor):
        return value
    if not is_numpy(value):
        return torch.from_dlpack(value) if hasattr(value, "__dlpack__") else torch.as_tensor(value)
    is_narrow_float = value.dtype.name.startswith(("bfloat", "float8"))  # torch does not know those of ml_dtypes.
    return torch.from_numpy(value.astype("float32") if is_narrow_float else value.copy())


def as_list(returned: Any) -> list[Any]:
    """What a kernel or a reference returned, as a list of outputs."""
    return [] if returned is None else list(returned) if isinstance(returned, (list, tuple)) else [returned]


def assert_outputs_close(
    outputs: Sequence[Any], expected: Sequence[Any], rtol: float, atol: float, max_mismatched_ratio: float
) -> None:
    """None among `expected` skips that output."""
    if len(outputs) != len(expected):
        raise AssertionError(f"the kernel has {len(outputs)} outputs, but the reference has {len(expected)}")
    for index, (output, reference) in enumerate(zip(outputs, expected, strict=True)):
        if reference is not None:
            torch_assert_close(
                as_tensor(output),
                as_tensor(reference),
                rtol,
                atol,
                max_mismatched_ratio,
                check_device=False,
                check_dtype=False,
                base_name=f"output {index}",
                ref_name="the reference",
            )
