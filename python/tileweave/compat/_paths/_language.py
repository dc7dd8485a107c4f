"""The language and its dialects."""

from __future__ import annotations

from ._listing import Modules, all_of, names_in

_DTYPES = "tileweave.compat._dtypes"
_LANGUAGE = all_of("tileweave.language")
_POLICY = names_in("tileweave.language", "GemmWarpPolicy")
_OTHER_DIALECTS = {"cpu": {"Kernel": "tileweave.compat._dialects:cpu_kernel"}, "metal": {}, "rocm": {}, "webgpu": {}}

MODULES: Modules = {
    "tilelang.cuda": {},
    "tilelang.cuda.language": _LANGUAGE,
    "tilelang.cuda.language.tir": _LANGUAGE,
    **{f"tilelang.{dialect}": {} for dialect in _OTHER_DIALECTS},
    **{f"tilelang.{dialect}.language": {**_LANGUAGE, **own} for dialect, own in _OTHER_DIALECTS.items()},
    **{f"tilelang.language.{part}": _LANGUAGE for part in ("common", "eager", "tir", "tir.op", "v2")},
    "tilelang.language.tir.ir": {**_LANGUAGE, "_VALID_CAST_ROUNDING_MODES": "tileweave.language._math:CAST_MODES"},
    "tilelang.language.dtypes": {
        **_LANGUAGE,
        **names_in(_DTYPES, "is_f8f6f4_family is_float4 is_float4_e2m1_unpacked is_float4_e2m1fn"),
        **names_in(_DTYPES, "resolve_torch_storage_dtype"),
        "_all_dtypes": f"{_DTYPES}:TYPE_NAMES",
        "_TORCH_DTYPE_TO_STR": f"{_DTYPES}:TORCH_DTYPE_TO_STR",
        "get_tvm_dtype": "tileweave.language:dtype",
    },
    "tilelang.language.fp8": {**_LANGUAGE, **names_in(_DTYPES, "determine_torch_fp8_type")},
    "tilelang.primitives": {},
    "tilelang.primitives.gemm": {},
    "tilelang.primitives.gemm.base": _POLICY,
    "tilelang.tileop": _POLICY,
    "tilelang.tileop.base": _POLICY,
}
