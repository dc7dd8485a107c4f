"""Compiling, tuning and timing."""

from __future__ import annotations

from ._listing import Modules, names_in

_SHIMS = "tileweave.compat._shims"
_TVM = "tileweave.compat._tvm"
_CALLBACKS = names_in("tileweave", "register_cuda_postproc", "register_cuda_postproc_callback")
_CALLBACKS["register_hip_postproc_callback"] = f"{_SHIMS}:unchanged"
_SIMPLIFY = {"simplify_prim_func": f"{_SHIMS}:unchanged", "apply_simplify": f"{_SHIMS}:unchanged"}
_TARGETS = names_in(_SHIMS, "determine_target", "target_is_hopper", "check_hip_availability")
_CONTEXT = names_in(_TVM, "PassContext")

MODULES: Modules = {
    "tilelang": {
        "*": "tileweave",
        "__version__": f"{_SHIMS}:TILELANG_VERSION",
        "DataType": "tileweave.language:dtype",
        "env": f"{_SHIMS}:env",
        **names_in("tileweave.distributed", "get_allocator", "tensor"),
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
    "tilelang.contrib": {},
    "tilelang.contrib.nvcc": names_in(_SHIMS, "get_target_compute_version", "parse_compute_version"),
    "tilelang.engine": {**_CALLBACKS, **names_in("tileweave", "KernelParam", "lower")},
    "tilelang.engine.callback": _CALLBACKS,
    "tilelang.engine.lower": names_in("tileweave", "lower"),
    "tilelang.engine.param": names_in("tileweave", "KernelParam"),
    "tilelang.env": names_in(_SHIMS, "env"),
    "tilelang.jit": names_in("tileweave", "JITKernel", "compile", "jit", "par_compile"),
    "tilelang.jit.kernel": names_in("tileweave", "JITKernel"),
    "tilelang.profiler": {"*": "tileweave.profiler"},
    "tilelang.profiler.bench": names_in("tileweave.profiler", "do_bench"),
    "tilelang.transform": {**_SIMPLIFY, **_CONTEXT, **names_in("tileweave", "PassConfigKey")},
    "tilelang.transform.pass_config": names_in("tileweave", "PassConfigKey"),
    "tilelang.transform.simplify": _SIMPLIFY,
    "tilelang.utils": {"*": "tileweave.utils"},
    "tilelang.utils.target": _TARGETS,
}
