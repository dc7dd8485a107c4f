"""Layouts, and tensor-core instructions written out by hand."""

from __future__ import annotations

from ._listing import Modules, all_of, names_in

_PACKAGE = "tileweave.compat._tensor_cores"
_DESCRIPTORS = f"{_PACKAGE}._descriptors"
_SPARSE = f"{_PACKAGE}._sparse_operands"
_TCGEN05 = f"{_PACKAGE}._tcgen05_emitter"
_WGMMA = f"{_PACKAGE}._wgmma_emitter"

_EMITTERS = {
    **names_in(f"{_PACKAGE}._emitter", "TensorCoreIntrinEmitter"),
    **names_in(
        f"{_PACKAGE}._packed_emitters",
        """INT4TensorCoreIntrinEmitter INT4TensorCoreIntrinEmitterWithLadderTransform
        TensorCoreIntrinEmitterWithLadderTransform TransformKind""",
    ),
    **names_in(f"{_PACKAGE}._sparse_emitter", "SparseTensorCoreIntrinEmitter"),
    **names_in(_TCGEN05, "TCGEN05TensorCoreIntrinEmitter"),
    **names_in(_WGMMA, "WGMMATensorCoreIntrinEmitter WGSparseTensorCoreIntrinEmitter select_wgmma_inst_n"),
}
_MAPS = {**all_of(f"{_PACKAGE}._places"), **names_in("tileweave.layout", "get_swizzle_layout make_mma_swizzle_layout")}
_OLD_MAPS = {**_MAPS, **names_in("tileweave.compat._shims", "get_swizzle_layout")}
_MACROS = {
    **dict.fromkeys(("mma_macro_generator", "mma_sp_macro_generator", "wgmma_sp_macro_generator"), _EMITTERS),
    "tcgen05_macro_generator": {**_EMITTERS, "TensorCoreIntrinEmitter": f"{_TCGEN05}:TCGEN05TensorCoreIntrinEmitter"},
    "wgmma_macro_generator": {
        **_EMITTERS,
        **names_in(_DESCRIPTORS, "SwizzleMode WGMMADescriptorParams compute_gmma_descriptor"),
        "TensorCoreIntrinEmitter": f"{_WGMMA}:WGMMATensorCoreIntrinEmitter",
    },
}
_FRAGMENTS = names_in(
    "tileweave.compat._objects._layouts",
    """make_fully_replicated_layout_fragment make_fully_replicated_partial_fragment make_gemm_fragment_8x8
    make_gemm_fragment_8x8_transposed""",
)
_LAYOUTS = {
    **all_of("tileweave.layout"),
    **_FRAGMENTS,
    **names_in(_DESCRIPTORS, "SwizzleMode"),
    **names_in(_SPARSE, "make_cutlass_metadata_layout"),
    "make_tcgen05mma_swizzled_layout": "tileweave.layout:make_wgmma_swizzled_layout",
}

MODULES: Modules = {
    "tilelang.cuda.intrinsics": {**_EMITTERS, **_MAPS},
    **{f"tilelang.cuda.intrinsics.layout{part}": _MAPS for part in ("", ".mma_layout", ".utils")},
    "tilelang.cuda.intrinsics.macro": _EMITTERS,
    **{f"tilelang.cuda.intrinsics.macro.{name}": listed for name, listed in _MACROS.items()},
    "tilelang.cuda.intrinsics.sparse_layout": names_in(_SPARSE, "GROUP_CONFIG get_e_factor get_e_replicate_factor"),
    "tilelang.cuda.language": _EMITTERS,
    "tilelang.cuda.language.intrinsics": {**all_of("tileweave.language"), **_EMITTERS, **_MAPS},
    "tilelang.intrinsics": {**_EMITTERS, **_OLD_MAPS},
    **{f"tilelang.intrinsics.{name}": _OLD_MAPS for name in ("mma_layout", "utils")},
    **{f"tilelang.intrinsics.{name}": listed for name, listed in _MACROS.items()},
    **{f"tilelang.layout{part}": _LAYOUTS for part in ("", ".fragment", ".layout", ".swizzle", ".swizzle_mode")},
    "tilelang.utils.sparse": names_in(
        _SPARSE, "compress compress_sm90 get_e_factor randint_semi_sparse randn_semi_sparse"
    ),
}
