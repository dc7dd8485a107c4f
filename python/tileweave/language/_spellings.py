"""The names in `T` that are older or other spellings, and those of TileLang's that tileweave lacks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from .. import _core
from .._errors import CompileError
from ._blackwell import alloc_tcgen05_instr_desc
from ._dtypes import DType
from ._gemms import gemm, gemm_sp
from ._manual import alloc_barrier, mbarrier_arrive, mbarrier_arrive_expect_tx, no_set_max_nreg, wgmma_gemm
from ._math import ceildiv
from ._parameters import Tensor, dynamic
from ._remote import barrier_blocks, get_warp, put_warp
from ._threads import all_sync, any_sync, shfl_down, shfl_sync, shfl_up, sync_threads, sync_warp
from ._tiles import im2col
from ._tracer import builder, error, tracer
from ._tvm_script import NAMES as _TVM_SCRIPT
from ._values import Expr, Node, node

MISSING = {
    "descriptors written out in full": """
        alloc_descriptor create_tma_descriptor increase_descriptor_offset initialize_tcgen05_descriptor
        initialize_wgmma_descriptor ptx_tcgen05_mma_blockscaled_ss ptx_tcgen05_mma_ss ptx_tcgen05_mma_ts
        ptx_wgmma_rs ptx_wgmma_sp_rs ptx_wgmma_sp_ss ptx_wgmma_ss tma_load""",
    "copy engines that a kernel starts": "cpengine_cpasync",
    "an all-to-all among the units of a scale": "all_to_all alltoall",
    "sparse gemms in tensor memory": "tcgen05_gemm_sp",
}


class MissingNameError(CompileError, AttributeError):
    """Also an AttributeError, so that `hasattr(T, name)` gives the true answer."""


class _Variables(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Expr) and instance._node.is_variable


class Var(Expr, metaclass=_Variables):
    """As a macro's annotation, T.Ref. When called, a dynamic size."""

    def __init__(self, name: str, dtype: Any = "int32") -> None:
        super().__init__(Node.variable(name, DType(dtype)))


def _let(variable: Any, value: Any) -> contextlib.AbstractContextManager[None]:
    if not isinstance(variable, Expr) or not variable._node.is_variable:
        raise error("T.let defines a variable made by calling a type, as in `v = T.int32()`")
    builder().define(variable._node, node(value, variable.dtype))
    return contextlib.nullcontext()


def _sm_specialize_scope(auto_ws: bool = True) -> contextlib.AbstractContextManager[None]:
    """Tells TileScale where it may add a producer. Here the compiler sees that for itself."""
    return contextlib.nullcontext()


def _misplaced_while(condition: Any) -> None:
    raise error("T.While must stand alone in its statement, as in `with T.While(condition):`")


def _storage_sync(scope: str) -> None:
    if scope not in ("shared", "shared.dyn", "warp"):
        raise error(f'T.tvm_storage_sync takes "shared" or "warp", not {scope!r}')
    sync_warp() if scope == "warp" else sync_threads()


def _mask_first(shuffle: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda mask, value, lane, width=32, warp_size=32: shuffle(value, lane, width, mask)


def _create_barrier_table(*counts: Any) -> None:
    barriers = alloc_barrier(counts[0] if len(counts) == 1 else counts)
    builder().name(barriers._buffer, "mbarriers")
    tracer().barrier_table = barriers


def _get_mbarrier(index: Any) -> Any:
    if tracer().barrier_table is None:
        raise error("T.get_mbarrier needs an earlier T.create_list_of_mbarrier")
    return tracer().barrier_table[index]


_SPELLINGS: dict[str, Any] = {
    **_TVM_SCRIPT,
    "Buffer": Tensor,
    "Var": Var,
    "While": _misplaced_while,
    "alloc_tcgen05_instruction_desc": alloc_tcgen05_instr_desc,
    "c2d_im2col": im2col,
    "cdiv": ceildiv,
    "create_list_of_mbarrier": _create_barrier_table,
    "disable_warp_group_reg_alloc": no_set_max_nreg,
    "gemm_sp_v2": gemm_sp,
    "gemm_v1": gemm,
    "gemm_v2": gemm,
    "get_mbarrier": _get_mbarrier,
    "let": _let,
    "ptx_arrive_barrier": mbarrier_arrive,
    "ptx_arrive_barrier_expect_tx": mbarrier_arrive_expect_tx,
    "ptx_arrive_cluster_barrier": mbarrier_arrive,
    "pull_warp": get_warp,
    "push_warp": put_warp,
    "sm_specialize_scope": _sm_specialize_scope,
    "symbolic": dynamic,
    "sync_blocks": barrier_blocks,
    "tvm_storage_sync": _storage_sync,
    "tvm_warp_shuffle": _mask_first(shfl_sync),
    "tvm_warp_shuffle_down": _mask_first(shfl_down),
    "tvm_warp_shuffle_up": _mask_first(shfl_up),
    "warp_all": all_sync,
    "warp_any": any_sync,
    "wgmma_mma": wgmma_gemm,
}


def look_up(name: str, defined: Mapping[str, Any]) -> Any:
    """`T.<name>`, for a name that is not among those `defined` there."""
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    if name.isascii() and _core.dtype_name(name):
        return DType(name)
    # Inside a class, Python turns `T.__exp` into `T._Class__exp`.
    mangled = re.fullmatch(r"_\w+?(__[a-z0-9]+)", name)
    if mangled and mangled[1] in defined:
        return defined[mangled[1]]
    for feature, names in MISSING.items():
        if name in names.split():
            raise MissingNameError(f"tileweave does not have TileLang's T.{name} ({feature})")
    raise AttributeError(f"module 'tileweave.language' has no attribute {name!r}")
