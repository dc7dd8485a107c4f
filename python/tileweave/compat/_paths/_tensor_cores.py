"""Layouts, and tensor-core instructions written out by hand."""

from __future__ import annotations

from ._listing import Modules, absent, names_in

_SHIMS = "tileweave.compat._shims"
_SPARSE = "tileweave.compat._sparse"
_EMITTERS = absent(
    "TensorCoreIntrinEmitter",
    "TensorCoreIntrinEmitterWithLadderTransform",
    "INT4TensorCoreIntrinEmitter",
    "INT4TensorCoreIntrinEmitterWithLadderTransform",
    "SparseTensorCoreIntrinEmitter",
)
_MMA_LAYOUTS = names_in("tileweave.layout", "get_swizzle_layout", "make_mma_swizzle_layout")
_OLD_MMA_LAYOUTS = {**_MMA_LAYOUTS, **names_in(_SHIMS, "get_swizzle_layout")}

MODULES: Modules = {
    "tilelang.cuda.intrinsics": {**_EMITTERS, **_MMA_LAYOUTS},
    "tilelang.cuda.intrinsics.layout": {},
    "tilelang.cuda.intrinsics.layout.mma_layout": _MMA_LAYOUTS,
    "tilelang.cuda.intrinsics.macro": {},
    "tilelang.cuda.intrinsics.macro.mma_macro_generator": _EMITTERS,
    "tilelang.cuda.intrinsics.macro.mma_sp_macro_generator": _EMITTERS,
    "tilelang.cuda.intrinsics.macro.wgmma_macro_generator": absent("select_wgmma_inst_n"),
    "tilelang.intrinsics": {**_EMITTERS, **_OLD_MMA_LAYOUTS},
    "tilelang.intrinsics.mma_layout": _OLD_MMA_LAYOUTS,
    "tilelang.intrinsics.mma_macro_generator": _EMITTERS,
    "tilelang.intrinsics.mma_sp_macro_generator": _EMITTERS,
    "tilelang.layout": {"*": "tileweave.layout", **names_in(_SPARSE, "make_cutlass_metadata_layout")},
    "tilelang.layout.fragment": names_in("tileweave.layout", "Fragment"),
    "tilelang.layout.layout": names_in("tileweave.layout", "Layout"),
    "tilelang.layout.swizzle": {"*": "tileweave.layout"},
    "tilelang.utils.sparse": names_in(_SPARSE, "compress", "compress_sm90", "randint_semi_sparse", "randn_semi_sparse"),
}
