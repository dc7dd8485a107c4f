"""Making and comparing torch tensors."""

from .._arrays import torch_dtype as map_torch_type
from .._compare import torch_assert_close
from .._supply import TensorSupplyType, get_tensor_supply

__all__ = ["TensorSupplyType", "get_tensor_supply", "map_torch_type", "torch_assert_close"]
