"""TVM's modules, which hold traced functions by name."""

from __future__ import annotations

from collections.abc import ItemsView, Mapping
from typing import Any

from .. import language as T


class GlobalVar(str):
    """The name of a function in a module."""

    @property
    def name_hint(self) -> str:
        return str(self)


class IRModule:
    """`lower` takes one that has a single function."""

    def __init__(self, functions: Mapping[str, T.PrimFunc] | None = None) -> None:
        self.functions: dict[GlobalVar, T.PrimFunc] = {}
        self.update(functions or {})

    @staticmethod
    def from_expr(expr: T.PrimFunc, functions: Mapping[str, T.PrimFunc] | None = None) -> IRModule:
        """A module that has `expr` under its own name."""
        return IRModule({**(functions or {}), getattr(expr, "__name__", "main"): expr})

    def __setitem__(self, name: str, function: T.PrimFunc) -> None:
        if not isinstance(function, T.PrimFunc):
            raise TypeError(f"an IRModule holds traced functions, but {name!r} is a {type(function).__name__}")
        self.functions[GlobalVar(name)] = function

    def __getitem__(self, name: str) -> T.PrimFunc:
        return self.functions[self.get_global_var(name)]

    def __delitem__(self, name: str) -> None:
        del self.functions[self.get_global_var(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.functions

    def update(self, other: IRModule | Mapping[str, T.PrimFunc]) -> None:
        for name, function in (other.functions if isinstance(other, IRModule) else other).items():
            self[name] = function

    def get_global_var(self, name: str) -> GlobalVar:
        if name not in self:
            raise ValueError(f"the module has no function {name!r}, only {self.get_global_vars()}")
        return GlobalVar(name)

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self.functions)

    def functions_items(self) -> ItemsView[GlobalVar, T.PrimFunc]:
        return self.functions.items()

    def script(self) -> str:
        return "\n".join(function.script() for function in self.functions.values())

    def show(self) -> None:
        print(self.script())

    __str__ = script


def retrieve_func_from_module(ir_module: Any) -> T.PrimFunc:
    """Its only function."""
    if not isinstance(ir_module, IRModule):
        raise ValueError(f"expected an IRModule, but got a {type(ir_module).__name__}")
    if len(ir_module.functions) != 1:
        raise ValueError(f"the module must have one function, but has {ir_module.get_global_vars()}")
    return next(iter(ir_module.functions.values()))
