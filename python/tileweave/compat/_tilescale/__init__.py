"""TileScale's host API, which `tilelang.distributed` and its submodules stand for."""

from __future__ import annotations

from ...distributed import get_allocator, set_signal, tensor, wait_eq
from ._bench import do_bench, perf_fn
from ._gpus import CUDA_CHECK, cuda_stream_max_priority, has_fullmesh_nvlink, supports_p2p_native_atomic
from ._ranks import dist_print, init_dist, init_distributed
from ._shared_tensors import create_dist_tensor, create_tensor
from ._tensors import (
    BaseAllocator,
    create_mapped_tensor,
    dtype_map,
    generate_data,
    is_fp8_dtype,
    tensor_from_ptr,
    with_torch_deterministic,
)

create_host_device_tensor = create_mapped_tensor
has_fullmesh_nvlink_pynvml = has_fullmesh_nvlink

__all__ = [
    "CUDA_CHECK",
    "BaseAllocator",
    "create_dist_tensor",
    "create_host_device_tensor",
    "create_mapped_tensor",
    "create_tensor",
    "cuda_stream_max_priority",
    "dist_print",
    "do_bench",
    "dtype_map",
    "generate_data",
    "get_allocator",
    "has_fullmesh_nvlink",
    "has_fullmesh_nvlink_pynvml",
    "init_dist",
    "init_distributed",
    "is_fp8_dtype",
    "perf_fn",
    "set_signal",
    "supports_p2p_native_atomic",
    "tensor",
    "tensor_from_ptr",
    "wait_eq",
    "with_torch_deterministic",
]
