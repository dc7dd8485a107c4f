"""Tile recommendations, analysis, plots and quantised formats."""

from __future__ import annotations

from ._listing import Modules, all_of, names_in

_TOOLS = "tileweave.compat._tools"
_ARCH, _TEMPLATES = f"{_TOOLS}._arch", f"{_TOOLS}._templates"
_ROLLER = names_in(f"{_TOOLS}._tilings", "Hint NoRasterization Rasterization Rasterization2DColumn Rasterization2DRow")
_QUANTIZE = all_of(*(f"tileweave.compat._quantize.{part}" for part in ("_decoders", "_packing", "_scalars")))

MODULES: Modules = {
    "tilelang.carver": {**all_of(_ARCH, _TEMPLATES), **_ROLLER},
    **{f"tilelang.carver.arch{part}": all_of(_ARCH) for part in ("", ".cuda", ".driver", ".driver.cuda_driver")},
    **{f"tilelang.carver.roller{part}": _ROLLER for part in ("", ".hint", ".rasterization")},
    "tilelang.carver.template": all_of(_TEMPLATES),
    **{f"tilelang.quantize{part}": _QUANTIZE for part in ("", ".lop3", ".mxfp", ".quantization", ".utils")},
    "tilelang.tools": {
        **names_in(f"{_TOOLS}._analyzer", "AnalysisResult Analyzer"),
        **names_in(f"{_TOOLS}._plots", "plot_layout"),
    },
}
