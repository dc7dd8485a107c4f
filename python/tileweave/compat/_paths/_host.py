"""Compiling, tuning and timing."""

from __future__ import annotations

from ._listing import Modules, names_in

_BUFFERS = "tileweave.compat._buffers"
_CACHE = "tileweave._build._cache"
_ENVIRONMENT = "tileweave.compat._environment"
_OBJECTS = "tileweave.compat._objects"
_SHIMS = "tileweave.compat._shims"
_TARGETS = "tileweave.compat._targets"
_TVM = "tileweave.compat._tvm"


def _never(*names: str) -> dict[str, str]:
    return dict.fromkeys(names, f"{_TARGETS}:never")


_CALLBACKS = {
    **names_in(f"{_OBJECTS}._callbacks", "register_cuda_postproc register_cuda_postproc_callback"),
    **{
        f"register_{target}_postproc{form}": f"{_OBJECTS}._callbacks:register_for_other_target"
        for target in ("c", "hip", "metal")
        for form in ("", "_callback")
    },
}
_SIMPLIFY = names_in(f"{_OBJECTS}._prim_funcs", "apply_simplify simplify_prim_func")
_LOWER = {**names_in(_TVM, "lower"), **names_in("tileweave", "KernelParam")}
_ARTIFACT = names_in(f"{_OBJECTS}._kernels", "CompiledArtifact")
_ADAPTER = {"BaseKernelAdapter": f"{_OBJECTS}._kernels:KernelAdapter"}
_SWITCHES = names_in(_CACHE, "disable_cache enable_cache is_cache_enabled")
_CLEAR = {"clear_cache": f"{_CACHE}:clear"}
_TUNER = {"*": "tileweave.autotuner", "AutoTuneImpl": "tileweave.autotuner._decorator:AutotunedFunction"}
_DEPRECATED = names_in(_SHIMS, "deprecated deprecated_warning")
_BENCH = {"*": "tileweave.profiler", **names_in(_SHIMS, "device_synchronize suppress_stdout_stderr")}
_TENSORS = {"*": "tileweave.utils.tensor", **names_in(_SHIMS, "fp8_remove_negative_zeros_ is_float8_dtype")}
_QUESTIONS = {
    **names_in(
        _BUFFERS,
        """array_reduce bits_product get_buffer_elems get_prim_func_name is_fragment is_full_region is_global is_local
        is_shared is_shared_dynamic is_tensor_memory prim_expr_equal retrieve_buffer_and_offset retrieve_dtype
        retrieve_offset retrieve_ptr retrieve_shape retrieve_stride to_buffer_region""",
    ),
    **names_in("tileweave.compat._modules", "retrieve_func_from_module"),
    "retrive_ptr_from_buffer_region": f"{_BUFFERS}:retrieve_ptr",
    "to_tile_region": f"{_BUFFERS}:to_buffer_region",
}
_TOOLKIT = names_in(
    _TARGETS,
    """CUDA_HOME find_cuda_path get_cuda_version get_nvcc_compiler get_target_arch get_target_compute_version have_bf16
    have_fp16 have_fp8 have_int8 have_mbarrier have_pdl have_tensorcore have_tma is_hopper parse_compute_version""",
)
_TARGET_KINDS = {
    **names_in(_TVM, "determine_target"),
    **names_in(_TARGETS, "check_cuda_availability target_has_async_copy target_has_bulk_copy"),
    **names_in(_TARGETS, "target_has_ldmatrix target_has_stmatrix target_is_ampere target_is_cuda"),
    **names_in(_TARGETS, "target_is_hopper target_is_sm120"),
    **_never("check_hip_availability", "check_metal_availability", "target_is_cdna", "target_is_gfx950"),
    **_never("target_is_hip", "target_is_metal", "target_is_turing", "target_is_volta"),
}

MODULES: Modules = {
    "tilelang": {
        "*": "tileweave",
        "__version__": "tileweave.compat._distribution:TILELANG_VERSION",
        "DataType": "tileweave.language:dtype",
        "lazy_jit": "tileweave:jit",
        "tvm": "tvm:",
        **_CALLBACKS,
        **_CLEAR,
        **_LOWER,
        **names_in(_ENVIRONMENT, "env"),
        **names_in(_SHIMS, "deprecated"),
        **names_in("tileweave._base._settings", "logger"),
        **names_in("tileweave.distributed", "get_allocator tensor"),
        **names_in("tileweave.layout", "Fragment Layout"),
    },
    "tilelang.autotuner": _TUNER,
    "tilelang.autotuner.capture": _TUNER,
    "tilelang.autotuner.param": _TUNER,
    "tilelang.autotuner.tuner": _TUNER,
    "tilelang.backend": {},
    "tilelang.backend.target": _TARGET_KINDS,
    "tilelang.cache": {"cached": "tileweave:compile", **_CLEAR},
    "tilelang.contrib": {},
    "tilelang.contrib.nvcc": _TOOLKIT,
    "tilelang.contrib.nvrtc": {"get_nvrtc_version": f"{_TARGETS}:get_cuda_version"},
    "tilelang.cuda.target": _TARGET_KINDS,
    "tilelang.engine": {**_CALLBACKS, **_LOWER},
    "tilelang.engine.callback": _CALLBACKS,
    "tilelang.engine.host_mapped": names_in(f"{_OBJECTS}._prim_funcs", "get_host_mapped_params"),
    "tilelang.engine.lower": {**_ARTIFACT, **_LOWER},
    "tilelang.engine.param": {**_ARTIFACT, **names_in("tileweave", "KernelParam")},
    "tilelang.env": {**_SWITCHES, **names_in(_ENVIRONMENT, "CUDA_HOME ROCM_HOME env")},
    "tilelang.jit": {
        "JITImpl": "tileweave._jit._function:JITFunction",
        **names_in("tileweave", "JITKernel compile jit par_compile"),
    },
    "tilelang.jit.adapter": _ADAPTER,
    "tilelang.jit.adapter.base": _ADAPTER,
    "tilelang.jit.adapter.nvrtc": {
        "NVRTCKernelAdapter": f"{_OBJECTS}._kernels:KernelAdapter",
        **names_in("tileweave.compat._nvrtc", "check_nvrtc_available is_nvrtc_available"),
    },
    "tilelang.jit.exceptions": {
        "EagerJITBuildError": "tileweave:CompileError",
        "JITNoBuilderError": "tileweave.language._tracer:NotTracingError",
    },
    "tilelang.jit.kernel": names_in("tileweave", "JITKernel"),
    "tilelang.profiler": {**_BENCH, **names_in("tileweave.utils.tensor", "get_tensor_supply torch_assert_close")},
    "tilelang.profiler.bench": _BENCH,
    "tilelang.rocm.target": _TARGET_KINDS,
    "tilelang.testing": {
        "*": "tileweave.testing",
        **_never("ascend_backend_compiled", "default_target_is_cutedsl"),
        **names_in(_SHIMS, "requires_ascend requires_cdna requires_cutedsl requires_gfx950"),
        **names_in("tileweave.compat._regression", "process_func regression"),
    },
    "tilelang.tools.compile_only": names_in("tileweave.compat._compile_only", "cli_main compile_kernel_source"),
    "tilelang.transform": {**_SIMPLIFY, **names_in(_TVM, "PassContext"), **names_in("tileweave", "PassConfigKey")},
    "tilelang.transform.pass_config": names_in("tileweave", "PassConfigKey"),
    "tilelang.transform.simplify": _SIMPLIFY,
    "tilelang.utils": {
        "*": "tileweave.utils",
        **_QUESTIONS,
        **names_in(_SHIMS, "deprecated"),
        **names_in("tileweave.compat._dtypes", "determine_torch_fp8_type"),
        **names_in("tileweave.language", "determine_fp8_type"),
    },
    "tilelang.utils.deprecated": _DEPRECATED,
    "tilelang.utils.device": {
        "*": "tileweave.utils.device",
        "get_available_cpu_count": "tileweave._base._settings:usable_cores",
        **names_in(_SHIMS, "device_synchronize get_max_dynamic_shared_memory"),
    },
    "tilelang.utils.language": _QUESTIONS,
    "tilelang.utils.target": _TARGET_KINDS,
    "tilelang.utils.tensor": _TENSORS,
}

# Importing what these packages do not list is an error that names the hardware.
OTHER_BACKENDS = {"ascend": "Ascend NPUs", "cpu": "CPUs", "metal": "Apple GPUs", "rocm": "AMD GPUs", "webgpu": "WebGPU"}
