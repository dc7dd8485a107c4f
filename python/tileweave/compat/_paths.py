"""TileLang's import paths, where they differ from tileweave's.

Each module lists its names as "module:attribute" in tileweave. "*" is a module that supplies all other names. Any other
`tilelang.x` is `tileweave.x` itself.
"""

from __future__ import annotations

_SHIMS = "tileweave.compat._shims"
_SPARSE = "tileweave.compat._sparse"
_TILESCALE = "tileweave.compat._tilescale"
_TVM = "tileweave.compat._tvm"

# The import works, so that the rest of a program can run; using the name raises NotImplementedError.
ABSENT = "absent"


def _from(module: str, *names: str) -> dict[str, str]:
    return {name: f"{module}:{name}" for name in names}


def _absent(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, ABSENT)


_CALLBACKS = _from("tileweave", "register_cuda_postproc", "register_cuda_postproc_callback")
_CALLBACKS["register_hip_postproc_callback"] = f"{_SHIMS}:unchanged"
_SIMPLIFY = {"simplify_prim_func": f"{_SHIMS}:unchanged", "apply_simplify": f"{_SHIMS}:unchanged"}
_TARGETS = _from(_SHIMS, "determine_target", "target_is_hopper", "check_hip_availability")
_DRIVER = {**_from("tileweave.utils.device", "get_num_sms"), **_from(_SHIMS, "get_device_name")}
_CONTEXT = _from(_TVM, "PassContext")
_EMITTERS = _absent(
    "TensorCoreIntrinEmitter",
    "TensorCoreIntrinEmitterWithLadderTransform",
    "INT4TensorCoreIntrinEmitter",
    "INT4TensorCoreIntrinEmitterWithLadderTransform",
    "SparseTensorCoreIntrinEmitter",
)
_MMA_LAYOUTS = _from("tileweave.layout", "get_swizzle_layout", "make_mma_swizzle_layout")
_OLD_MMA_LAYOUTS = {**_MMA_LAYOUTS, **_from(_SHIMS, "get_swizzle_layout")}
_TIR = {**_from(_TVM, "PrimExpr", "PrimFunc", "const", "reinterpret"), "*": "tileweave.language"}

_DISTRIBUTED = {"*": _TILESCALE}
_ALLOCATOR = _from(_TILESCALE, "BaseAllocator", "get_allocator")

MODULES: dict[str, dict[str, str]] = {
    "pynvshmem": {"*": "tileweave.compat._pynvshmem"},
    "tilelang": {
        "*": "tileweave",
        "__version__": f"{_SHIMS}:TILELANG_VERSION",
        "DataType": "tileweave.language:dtype",
        "env": f"{_SHIMS}:env",
        **_from("tileweave.distributed", "get_allocator", "tensor"),
        "lazy_jit": "tileweave:jit",
        "tvm": "tvm:",
    },
    "tilelang.autotuner": {"*": "tileweave.autotuner"},
    "tilelang.autotuner.capture": {"*": "tileweave.autotuner"},
    "tilelang.autotuner.param": {"*": "tileweave.autotuner"},
    "tilelang.autotuner.tuner": {"*": "tileweave.autotuner"},
    "tilelang.backend": {},
    "tilelang.backend.target": _TARGETS,
    "tilelang.cache": {"cached": "tileweave:compile"},
    "tilelang.carver": _absent("MatmulTemplate"),
    "tilelang.carver.arch": _absent("CUDA", "CDNA", "auto_infer_current_arch"),
    "tilelang.carver.arch.driver": _DRIVER,
    "tilelang.carver.arch.driver.cuda_driver": _DRIVER,
    "tilelang.carver.roller": {},
    "tilelang.carver.roller.rasterization": _absent("NoRasterization"),
    "tilelang.carver.template": _absent("MatmulTemplate"),
    "tilelang.contrib": {},
    "tilelang.contrib.nvcc": _from(_SHIMS, "get_target_compute_version", "parse_compute_version"),
    "tilelang.cuda": {},
    "tilelang.cuda.intrinsics": {**_EMITTERS, **_MMA_LAYOUTS},
    "tilelang.cuda.intrinsics.layout": {},
    "tilelang.cuda.intrinsics.layout.mma_layout": _MMA_LAYOUTS,
    "tilelang.cuda.intrinsics.macro": {},
    "tilelang.cuda.intrinsics.macro.mma_macro_generator": _EMITTERS,
    "tilelang.cuda.intrinsics.macro.mma_sp_macro_generator": _EMITTERS,
    "tilelang.cuda.intrinsics.macro.wgmma_macro_generator": _absent("select_wgmma_inst_n"),
    "tilelang.distributed": _DISTRIBUTED,
    "tilelang.distributed.allocator": _DISTRIBUTED,
    "tilelang.distributed.bench": _DISTRIBUTED,
    "tilelang.distributed.host": _DISTRIBUTED,
    "tilelang.distributed.tensor": _DISTRIBUTED,
    "tilelang.distributed.topology": _DISTRIBUTED,
    "tilelang.distributed.utils": _DISTRIBUTED,
    "tilelang.engine": {**_CALLBACKS, **_from("tileweave", "KernelParam", "lower")},
    "tilelang.engine.callback": _CALLBACKS,
    "tilelang.engine.lower": _from("tileweave", "lower"),
    "tilelang.engine.param": _from("tileweave", "KernelParam"),
    "tilelang.env": _from(_SHIMS, "env"),
    "tilelang.intrinsics": {**_EMITTERS, **_OLD_MMA_LAYOUTS},
    "tilelang.intrinsics.mma_layout": _OLD_MMA_LAYOUTS,
    "tilelang.intrinsics.mma_macro_generator": _EMITTERS,
    "tilelang.intrinsics.mma_sp_macro_generator": _EMITTERS,
    "tilelang.jit": _from("tileweave", "JITKernel", "compile", "jit", "par_compile"),
    "tilelang.jit.kernel": _from("tileweave", "JITKernel"),
    "tilelang.layout": {"*": "tileweave.layout", **_from(_SPARSE, "make_cutlass_metadata_layout")},
    "tilelang.layout.fragment": _from("tileweave.layout", "Fragment"),
    "tilelang.layout.layout": _from("tileweave.layout", "Layout"),
    "tilelang.layout.swizzle": {"*": "tileweave.layout"},
    "tilelang.primitives": {},
    "tilelang.primitives.gemm": {},
    "tilelang.primitives.gemm.base": _from("tileweave.language", "GemmWarpPolicy"),
    "tilelang.tileop": {},
    "tilelang.tileop.base": _from("tileweave.language", "GemmWarpPolicy"),
    "tilelang.profiler": {"*": "tileweave.profiler"},
    "tilelang.profiler.bench": _from("tileweave.profiler", "do_bench"),
    "tilelang.quantize": _absent("get_mxfp_intrin_group", "_tir_u8_to_f4_to_bf16"),
    "tilelang.tools": _absent("Analyzer"),
    "tilelang.transform": {**_SIMPLIFY, **_CONTEXT, **_from("tileweave", "PassConfigKey")},
    "tilelang.transform.pass_config": _from("tileweave", "PassConfigKey"),
    "tilelang.transform.simplify": _SIMPLIFY,
    "tilelang.utils": {"*": "tileweave.utils"},
    "tilelang.utils.allocator": _ALLOCATOR,
    "tilelang.utils.sparse": _from(_SPARSE, "compress", "compress_sm90", "randint_semi_sparse", "randn_semi_sparse"),
    "tilelang.utils.target": _TARGETS,
    "tvm": {"DataType": "tileweave.language:dtype"},
    # TileLang reports an invalid kernel as this.
    "tvm.error": {"InternalError": "tileweave:CompileError"},
    "tvm.target": _from(_TVM, "Target"),
    "tvm.testing": {"*": "tileweave.testing"},
    "tvm.tir": _TIR,
    "tvm.tirx": _TIR,
    "tvm.transform": _CONTEXT,
}
