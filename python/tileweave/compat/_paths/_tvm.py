"""The TVM that TileLang ships."""

from __future__ import annotations

from ._listing import Modules, names_in

_TVM = "tileweave.compat._tvm"
_CONTEXT = names_in(_TVM, "PassContext")
_TIR = {**names_in(_TVM, "PrimExpr", "PrimFunc", "const", "reinterpret"), "*": "tileweave.language"}

MODULES: Modules = {
    "tvm": {"DataType": "tileweave.language:dtype"},
    # TileLang reports an invalid kernel as this.
    "tvm.error": {"InternalError": "tileweave:CompileError"},
    "tvm.target": names_in(_TVM, "Target"),
    "tvm.testing": {"*": "tileweave.testing"},
    "tvm.tir": _TIR,
    "tvm.tirx": _TIR,
    "tvm.transform": _CONTEXT,
}
