"""The TVM that TileLang ships."""

from __future__ import annotations

from ._listing import Modules, names_in

_EXPRESSIONS = "tileweave.compat._expressions"
_STATEMENTS = "tileweave.compat._objects._statements"
_TVM = "tileweave.compat._tvm"
_VALUES = "tileweave.language._values"

_MODULE = names_in("tileweave.compat._modules", "GlobalVar IRModule")
_FRAMES = names_in(_EXPRESSIONS, "IRBuilderFrame")
_CONTEXT = names_in(_TVM, "PassContext")
_CONSTANTS = {"DataType": "tileweave.language:dtype", **names_in(_EXPRESSIONS, "const convert")}
_REGISTRY = {
    "register_func": "tvm_ffi:register_global_func",
    **names_in("tvm_ffi", "get_global_func register_global_func"),
}
_VISITORS = names_in(_STATEMENTS, "ir_transform post_order_visit")
_PRIM_EXPR = names_in("tileweave.language", "PrimExpr")
_TIR = {
    "*": "tileweave.language",
    "Buffer": f"{_VALUES}:Buffer",
    "BufferRegion": f"{_VALUES}:Region",
    "all": f"{_EXPRESSIONS}:all_of",
    "any": f"{_EXPRESSIONS}:any_of",
    **names_in(_EXPRESSIONS, "IndexMap const decl_buffer reinterpret"),
    **names_in(_STATEMENTS, "Call Evaluate Stmt StringImm"),
    **names_in("tileweave.compat._objects._prim_funcs", "PrimFunc"),
}
_ERROR = "tileweave:CompileError"  # TileLang reports an invalid kernel as one of TVM's errors.

MODULES: Modules = {
    "tvm": {"DataType": "tileweave.language:dtype", "IRModule": _MODULE["IRModule"], "TVMError": _ERROR, **_REGISTRY},
    "tvm.arith": names_in("tileweave.compat._arithmetic", "Analyzer"),
    "tvm.error": {"InternalError": _ERROR, "TVMError": _ERROR},
    "tvm.ffi": {"*": "tvm_ffi", **_REGISTRY},
    "tvm.ir": {**_MODULE, **_PRIM_EXPR, **names_in(_STATEMENTS, "Op")},
    "tvm.ir.expr": _PRIM_EXPR,
    "tvm.ir.module": _MODULE,
    "tvm.ir.transform": _CONTEXT,
    "tvm.runtime": _CONSTANTS,
    "tvm.script": {},
    "tvm.script.ir_builder": _FRAMES,
    "tvm.script.ir_builder.base": _FRAMES,
    "tvm.target": names_in(_TVM, "Target"),
    "tvm.testing": {"*": "tileweave.testing"},
    "tvm.transform": _CONTEXT,
    **{f"tvm.{tir}{part}": _TIR for tir in ("tir", "tirx") for part in ("", ".expr", ".op", ".stmt")},
    **{f"tvm.{tir}.stmt_functor": _VISITORS for tir in ("tir", "tirx")},
}
