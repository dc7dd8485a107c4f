"""Small helpers for the host side of kernels."""

from . import device, tensor
from .tensor import TensorSupplyType, map_torch_type, torch_assert_close

__all__ = ["TensorSupplyType", "device", "map_torch_type", "tensor", "torch_assert_close"]
