"""The language and its dialects."""

from __future__ import annotations

from ._listing import Modules, names_in

MODULES: Modules = {
    "tilelang.cuda": {},
    "tilelang.primitives": {},
    "tilelang.primitives.gemm": {},
    "tilelang.primitives.gemm.base": names_in("tileweave.language", "GemmWarpPolicy"),
    "tilelang.tileop": {},
    "tilelang.tileop.base": names_in("tileweave.language", "GemmWarpPolicy"),
}
