"""The keys of `pass_configs`, and what each does to the compiler's options."""

from __future__ import annotations

import difflib
import enum
import fnmatch
import shlex
from collections.abc import Iterable, Mapping
from typing import Any


class PassConfigKey(str, enum.Enum):
    """A key of `pass_configs`. Its string does as well."""

    TL_ENABLE_FAST_MATH = "tl.enable_fast_math"
    TL_DISABLE_FAST_MATH = "tl.disable_fast_math"
    TL_DISABLE_SAFE_MEMORY_ACCESS = "tl.disable_safe_memory_legalize"
    TL_DISABLE_THREAD_STORAGE_SYNC = "tl.disable_thread_storage_sync"
    TL_CONFIG_INDEX_BITWIDTH = "tl.config_index_bitwidth"
    TL_DEVICE_COMPILE_FLAGS = "tl.device_compile_flags"
    TL_DISABLE_WARP_SPECIALIZED = "tl.disable_warp_specialized"
    TL_DISABLE_TMA_LOWER = "tl.disable_tma_lower"
    TL_DISABLE_WGMMA = "tl.disable_wgmma"
    TL_ENABLE_ASYNC_COPY = "tl.enable_async_copy"
    TL_DISABLE_SHARED_MEMORY_REUSE = "tl.disable_shared_memory_reuse"
    TL_PTXAS_REGISTER_USAGE_LEVEL = "tl.ptxas_register_usage_level"
    TIRX_DISABLE_VECTORIZE = "tirx.disable_vectorize"
    TIR_DISABLE_VECTORIZE = "tir.disable_vectorize"
    TW_BLOCKS_PER_TILE = "tw.blocks_per_tile"
    TW_DEPENDENT_LAUNCH = "tw.dependent_launch"
    TW_MULTIMEM_INSTRUCTIONS = "tw.multimem_instructions"
    TIR_NOALIAS = "tir.noalias"
    TIR_ADD_LOWER_PASS = "tirx.add_lower_pass"  # Refused, unless it is empty.

    # These steer or debug passes that tileweave does not have. They are accepted and change nothing.
    ARITH_Z3_RLIMIT = "arith.z3_rlimit"
    CUDA_KERNELS_OUTPUT_DIR = "cuda.kernels_output_dir"
    TIR_DISABLE_CSE = "tirx.disable_cse_tir"
    TIR_DISABLE_STORAGE_REWRITE = "tirx.disable_storage_rewrite"
    TIR_ENABLE_DEBUG = "tirx.enable_debug"
    TIR_ENABLE_EQUIV_TERMS_IN_CSE = "tir.enable_equiv_terms_in_cse_tir"
    TIR_MERGE_STATIC_SMEM = "tirx.merge_static_smem"
    TIR_SIMPLIFY = "tirx.Simplify"
    TIR_USE_ASYNC_COPY = "tirx.use_async_copy"
    TL_AST_PRINT_ENABLE = "tl.ast_print_enable"
    TL_CPU_PARALLEL = "tl.cpu_parallel"
    TL_CPU_PARALLEL_MIN_TRIP = "tl.cpu_parallel_min_trip"
    TL_CUDA_COMPILER = "tl.cuda_compiler"
    TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS = "tl.debug_merge_shared_memory_allocations"
    TL_DISABLE_BUFFER_INIT_CHECK = "tl.disable_buffer_init_check"
    TL_DISABLE_DATA_RACE_CHECK = "tl.disable_data_race_check"
    TL_DISABLE_LOOP_UNSWITCHING = "tl.disable_loop_unswitching"
    TL_DISABLE_OUT_OF_BOUND_WARNING = "tl.disable_out_of_bound_warning"
    TL_DISABLE_PRELOWER_SEMANTIC_CHECK = "tl.disable_prelower_semantic_check"
    TL_DISABLE_RDC = "tl.disable_rdc"
    TL_DISABLE_SHUFFLE_ELECT = "tl.disable_shuffle_elect"
    TL_DISABLE_VECTORIZE_256 = "tl.disable_vectorize_256"
    TL_DUMP_IR_DIR = "tl.dump_ir_path"
    TL_EMIT_LINE_DIRECTIVES = "tl.emit_line_directives"
    TL_ENABLE_AGGRESSIVE_SHARED_MEMORY_MERGE = "tl.enable_aggressive_shared_memory_merge"
    TL_ENABLE_AUTO_SCHEDULE = "tl.enable_auto_schedule"
    TL_ENABLE_AUTO_WARP_SPECIALIZATION = "tl.enable_auto_warp_specialization"
    TL_ENABLE_DUMP_IR = "tl.enable_dump_ir"
    TL_ENABLE_FP32X2_REDUCTION = "tl.enable_fp32x2_reduction"
    TL_ENABLE_LOWER_LDGSTG = "tl.enable_lower_ldgstg"
    TL_ENABLE_LOWER_LDGSTG_PREDICATED = "tl.enable_lower_ldgstg_predicated"
    TL_ENABLE_PTXAS_VERBOSE_OUTPUT = "tl.enable_ptxas_verbose_output"
    TL_ENABLE_REDUCER_PLAN_VERBOSE = "tl.enable_reducer_plan_verbose"
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE = "tl.enable_vectorize_planner_verbose"
    TL_FORCE_LET_INLINE = "tl.force_let_inline"
    TL_IF_STMT_BINDING_INLINE_REPLAYABLE_BINDS = "tl.if_stmt_binding_inline_replayable_binds"
    TL_LAYOUT_COST_MODEL = "tl.layout_cost_model"
    TL_LAYOUT_VISUALIZATION_ENABLE = "tl.layout_visualization_enable"
    TL_LAYOUT_VISUALIZATION_FORMATS = "tl.layout_visualization_formats"
    TL_LOOP_UNSWITCHING_ALLOW_NON_TRIVIAL_ELSE = "tl.loop_unswitching_allow_non_trivial_else"
    TL_PASS_PROFILE = "tl.pass_profile"
    TL_PASS_PROFILE_THRESHOLD_MS = "tl.pass_profile_threshold_ms"
    TL_REDUCER_FORCE_BASELINE = "tl.reducer_force_baseline"
    TL_SIMPLIFY = "tl.Simplify"
    TL_SIMPLIFY_APPLY_CONSTRAINTS_TO_BOOLEAN_BRANCHES = "apply_constraints_to_boolean_branches"
    TL_SIMPLIFY_CONVERT_BOOLEAN_TO_AND_OF_ORS = "convert_boolean_to_and_of_ors"
    TL_SIMPLIFY_ENABLE_LET_INLINE = "enable_simplify_let_inline"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_PROVE_CONDITIONAL = "propagate_knowns_to_prove_conditional"
    TL_SIMPLIFY_PROPAGATE_KNOWNS_TO_SIMPLIFY_EXPRESSIONS = "propagate_knowns_to_simplify_expressions"
    TL_SIMPLIFY_TRANSITIVELY_PROVE_INEQUALITIES = "transitively_prove_inequalities"
    TL_STORAGE_REWRITE_DETECT_INPLACE = "tl.storage_rewrite_detect_inplace"


_Key = PassConfigKey

# The compiler's option that each switch sets, and the value it takes when the switch is on.
_SWITCHES = {
    _Key.TL_ENABLE_FAST_MATH: ("fast_math", True),
    _Key.TL_DISABLE_FAST_MATH: ("fast_math", False),
    _Key.TL_DISABLE_SAFE_MEMORY_ACCESS: ("guard_global_accesses", False),
    _Key.TL_DISABLE_THREAD_STORAGE_SYNC: ("insert_barriers", False),
    _Key.TL_DISABLE_WARP_SPECIALIZED: ("warp_specialization", False),
    _Key.TL_DISABLE_TMA_LOWER: ("tma", False),
    _Key.TL_DISABLE_WGMMA: ("wgmma", False),
    _Key.TL_ENABLE_ASYNC_COPY: ("async_copy", True),
    _Key.TL_DISABLE_SHARED_MEMORY_REUSE: ("reuse_shared_memory", False),
    _Key.TIRX_DISABLE_VECTORIZE: ("vectorize", False),
    _Key.TIR_DISABLE_VECTORIZE: ("vectorize", False),
    _Key.TW_DEPENDENT_LAUNCH: ("dependent_launch", True),
    _Key.TW_MULTIMEM_INSTRUCTIONS: ("multimem_instructions", True),
    _Key.TIR_NOALIAS: ("noalias", True),
}
# TVM has renamed its "tir" to "tirx", and programs use both.
_BY_NAME: dict[Any, PassConfigKey] = {
    name: key
    for key in PassConfigKey
    for name in (key, key.value, key.value.replace("tir.", "tirx.", 1), key.value.replace("tirx.", "tir.", 1))
}
_DIAGNOSTICS = ("tl.layout_visualization_*", "tl.debug_*", "*_verbose*")


def split_flags(flags: str | Iterable[str] | None) -> list[str]:
    """CUDA compiler options as a list, from a list or from one string in the shell's notation."""
    if isinstance(flags, str):
        return shlex.split(flags)
    listed = list(flags or ())
    if not all(isinstance(flag, str) for flag in listed):
        raise TypeError(f"compile flags must be strings, but are {flags!r}")
    return listed


def interpret(pass_configs: Mapping[Any, Any]) -> tuple[dict[str, int], list[str]]:
    """The compiler's switches and the CUDA compiler's flags that `pass_configs` asks for."""
    switches: dict[str, int] = {}
    flags: list[str] = []
    for name, value in pass_configs.items():
        key = _look_up(name)
        if key is None or value is None:
            continue
        if key in _SWITCHES:
            option, when_on = _SWITCHES[key]
            switches[option] = bool(_one_of(key, value, (False, True))) == when_on
        elif key is _Key.TL_CONFIG_INDEX_BITWIDTH:
            switches["wide_indices"] = _one_of(key, value, (32, 64)) == 64
        elif key is _Key.TW_BLOCKS_PER_TILE:
            switches["blocks_per_tile"] = _one_of(key, value, (1, 2, 4, 8, 16))
        elif key is _Key.TL_PTXAS_REGISTER_USAGE_LEVEL:
            flags.append(f"--ptxas-options=--register-usage-level={_one_of(key, value, tuple(range(11)))}")
        elif key is _Key.TL_DEVICE_COMPILE_FLAGS:
            flags += split_flags(value)
        elif key is _Key.TIR_ADD_LOWER_PASS and value:
            raise ValueError(f"pass config {key.value!r} adds passes of TVM, which tileweave cannot run")
    return switches, flags


def _look_up(name: Any) -> PassConfigKey | None:
    if name in _BY_NAME:
        return _BY_NAME[name]
    if any(fnmatch.fnmatchcase(str(name), pattern) for pattern in _DIAGNOSTICS):
        return None
    close = difflib.get_close_matches(str(name), [key.value for key in PassConfigKey], n=1)
    hint = f"did you mean {close[0]!r}?" if close else "see tileweave.PassConfigKey"
    raise ValueError(f"unknown pass config {name!r}; {hint}")


def _one_of(key: PassConfigKey, value: Any, allowed: tuple[int, ...]) -> int:
    if value not in allowed:
        raise ValueError(f"pass config {key.value!r} must be one of {', '.join(map(str, allowed))}, but is {value!r}")
    return int(value)
