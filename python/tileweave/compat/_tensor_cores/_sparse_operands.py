"""Making operands for T.gemm_sp. The metadata is always in plain row-major order."""

from __future__ import annotations

from typing import Any

from ... import language as T
from ...layout import Layout, make_linear_layout

# For each type: how many elements are kept, of a group of how many.
GROUP_CONFIG = {
    T.float32: (1, 2),
    **dict.fromkeys((T.float16, T.bfloat16, T.int8, T.uint8, T.float8_e4m3, T.float8_e4m3fn, T.float8_e5m2), (2, 4)),
}


def _group(dtype: Any) -> int:
    """Half of each group of this many elements is kept."""
    return 2 if dtype.itemsize == 4 else 4


def get_e_factor(a_dtype: Any, meta_dtype: Any) -> int:
    """How many elements of the dense matrix one word of metadata describes."""
    return T.dtype(meta_dtype).bits // 4 * _group(T.dtype(a_dtype))


def get_e_replicate_factor(a_dtype: Any) -> int:
    """How many lanes hold each word of metadata."""
    return 1 if T.dtype(a_dtype).bits == 8 else 2


def compress(A: Any, transposed: bool = False, arch: str | None = None, block_k: int | None = None) -> tuple[Any, Any]:
    """The kept values of the (M, K) matrix `A`, or (K, M) if `transposed`, and the metadata that locates them."""
    import torch

    rows = A.t() if transposed else A
    group = _group(A.dtype)
    is_ampere = arch is not None and str(arch).removeprefix("sm_").startswith("8")
    word = (torch.int32 if A.dtype.itemsize == 1 else torch.int16) if is_ampere else torch.uint8
    if rows.ndim != 2 or rows.shape[1] % (group * 2 * word.itemsize) != 0:
        raise ValueError(f"K must be a multiple of {group * 2 * word.itemsize}, but the shape is {tuple(A.shape)}")
    groups = rows.float().reshape(len(rows), -1, group)
    if ((groups != 0).sum(2) > group // 2).any():
        raise ValueError(f"more than {group // 2} of some {group} adjacent elements are not zero")
    places = (groups == 0).int().argsort(dim=2, stable=True)[..., : group // 2].sort().values
    values = groups.gather(2, places).flatten(1).to(A.dtype)
    quarters = places if group == 4 else torch.cat([2 * places, 2 * places + 1], 2)
    shifts = torch.arange(0, 8, 2, device=A.device)
    metadata = (quarters.reshape(len(rows), -1, 4) << shifts).sum(2).to(torch.uint8).view(word)
    return values.t().contiguous() if transposed else values, metadata


def compress_sm90(A: Any, block_k: int | None = None, transposed: bool = False) -> tuple[Any, Any]:
    return compress(A, transposed)


def _thinned(dense: Any, dtype: Any, transposed: bool) -> Any:
    import torch

    group = _group(dtype)
    groups = dense.view(len(dense), -1, group)
    dropped = torch.rand(groups.shape, device=dense.device).argsort()[..., : group // 2]
    sparse = groups.scatter(2, dropped, 0).flatten(1).to(dtype)
    return sparse.t().contiguous() if transposed else sparse


def randn_semi_sparse(M: int, K: int, dtype: Any = None, device: Any = "cuda", transposed: bool = False) -> Any:
    import torch

    return _thinned(torch.randn(M, K, device=device), dtype or torch.float16, transposed)


def randint_semi_sparse(
    M: int, K: int, low: int, high: int, dtype: Any = None, device: Any = "cuda", transposed: bool = False
) -> Any:
    import torch

    return _thinned(torch.randint(low, high, (M, K), device=device), dtype or torch.int32, transposed)


def make_cutlass_metadata_layout(buffer: Any, *args: Any, **keywords: Any) -> Layout:
    """The order in which `compress` writes metadata."""
    return make_linear_layout(buffer)
