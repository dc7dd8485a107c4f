"""The language and its dialects."""

from __future__ import annotations

from ._listing import Modules, all_of, names_in

_DTYPES = "tileweave.compat._dtypes"
_LANGUAGE = all_of("tileweave.language")
_POLICY = names_in("tileweave.language", "GemmWarpPolicy")

MODULES: Modules = {
    "tilelang.cuda": {},
    "tilelang.cuda.language": _LANGUAGE,
    "tilelang.cuda.language.tir": _LANGUAGE,
    **{f"tilelang.language.{part}": _LANGUAGE for part in ("common", "eager", "tir", "tir.ir", "tir.op", "v2")},
    "tilelang.language.dtypes": {
        **_LANGUAGE,
        **names_in(_DTYPES, "is_float4"),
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
