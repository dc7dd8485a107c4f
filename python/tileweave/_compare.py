"""Comparing results with a reference."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._arrays import is_numpy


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
    """Raises AssertionError if more than `max_mismatched_ratio` of the elements fail `torch.isclose`."""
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

    a, b = _comparable(tensor_a), _comparable(tensor_b).to(tensor_a.device)
    common = torch.promote_types(a.dtype, b.dtype)
    a, b = a.to(common), b.to(common)
    wrong = ~torch.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    count, allowed = int(wrong.sum()), int(a.numel() * max_mismatched_ratio)
    summary = f"{count} of {a.numel()} elements differ (rtol={rtol}, atol={atol}); {allowed} may"
    if verbose:
        print(summary)
    if count > allowed:
        wide = torch.promote_types(common, torch.float64)
        errors = (a.to(wide) - b.to(wide)).abs().nan_to_num(nan=float("inf")).masked_fill(~wrong, -1)
        worst = tuple(int(index) for index in torch.unravel_index(errors.argmax(), a.shape)) if a.ndim else ()
        raise AssertionError(
            f"{summary}. The worst is at {worst}: {base_name} has {a[worst].item()}, {ref_name} has {b[worst].item()}"
        )


def _comparable(tensor: Any) -> Any:
    import torch

    tensor = tensor.detach()
    if "float4" in str(tensor.dtype):
        return tensor.view(torch.uint8)
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.float() if tensor.element_size() < 4 else tensor
    return tensor.long()


def _as_tensor(value: Any) -> Any:
    import torch

    if not is_numpy(value):
        return value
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
                _as_tensor(output),
                _as_tensor(reference),
                rtol,
                atol,
                max_mismatched_ratio,
                check_device=False,
                check_dtype=False,
                base_name=f"output {index}",
                ref_name="the reference",
            )
