"""Making and comparing torch tensors."""

from .._runtime._profiling._compare import torch_assert_close
from .._runtime._profiling._supply import TensorSupplyType, get_tensor_supply
from .._runtime._signature import torch_dtype as map_torch_type

__all__ = ["TensorSupplyType", "get_tensor_supply", "map_torch_type", "torch_assert_close"]
