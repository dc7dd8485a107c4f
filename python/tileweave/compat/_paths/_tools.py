"""Tile recommendations, analysis, plots and quantised formats."""

from __future__ import annotations

from ._listing import Modules, absent, names_in

_SHIMS = "tileweave.compat._shims"
_DRIVER = {**names_in("tileweave.utils.device", "get_num_sms"), **names_in(_SHIMS, "get_device_name")}

MODULES: Modules = {
    "tilelang.carver": absent("MatmulTemplate"),
    "tilelang.carver.arch": absent("CUDA", "CDNA", "auto_infer_current_arch"),
    "tilelang.carver.arch.driver": _DRIVER,
    "tilelang.carver.arch.driver.cuda_driver": _DRIVER,
    "tilelang.carver.roller": {},
    "tilelang.carver.roller.rasterization": absent("NoRasterization"),
    "tilelang.carver.template": absent("MatmulTemplate"),
    "tilelang.quantize": absent("get_mxfp_intrin_group", "_tir_u8_to_f4_to_bf16"),
    "tilelang.tools": absent("Analyzer"),
}
