"""The import hook behind `install`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from ._paths import MODULES
from ._paths._listing import ABSENT


def _real_name(name: str) -> str | None:
    """The module for which `name` is another name, if there is one."""
    package, _, rest = name.partition(".")
    if package != "tilelang" or not rest:
        return None
    if rest.partition(".")[0] == "tvm":
        return rest if rest in MODULES else None
    try:
        return f"tileweave.{rest}" if importlib.util.find_spec(f"tileweave.{rest}") else None
    except ModuleNotFoundError:
        return None


def _absent(module: str, name: str) -> type:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"tileweave does not provide {module}.{name}")

    class Refusing(type):
        def __getattr__(cls, attribute: str) -> Any:
            if attribute.startswith("_"):
                raise AttributeError(attribute)
            return refuse

    return Refusing(name, (), {"__new__": refuse, "__module__": module})


class _ListedModule(ModuleType):
    """One of `MODULES`. Its names are looked up at first use."""

    def __getattr__(self, name: str) -> Any:
        names = MODULES[self.__name__]
        fallback = importlib.import_module(names["*"]) if "*" in names else None
        child = f"{self.__name__}.{name}"
        if name == "__all__":
            return [*(listed for listed in names if listed.isidentifier()), *getattr(fallback, "__all__", ())]
        if names.get(name) == ABSENT:
            value: Any = _absent(self.__name__, name)
        elif name in names:
            module, _, attribute = names[name].partition(":")
            value = (
                getattr(importlib.import_module(module), attribute) if attribute else importlib.import_module(module)
            )
        elif hasattr(fallback, name) and fallback and not isinstance(getattr(fallback, name), ModuleType):
            value = getattr(fallback, name)
        elif not name.startswith("__") and (child in MODULES or _real_name(child)):
            value = importlib.import_module(child)
        else:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r} in tileweave")
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule stores it here, but `tilelang.jit` must stay the decorator.
        if not isinstance(value, ModuleType):
            super().__setattr__(name, value)


class AliasFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        # A TVM that was imported before keeps its own submodules.
        if name.startswith("tvm.") and not isinstance(sys.modules.get("tvm"), _ListedModule):
            return None
        if name in MODULES or _real_name(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _ListedModule(spec.name) if spec.name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        real_name = None if isinstance(module, _ListedModule) else _real_name(module.__name__)
        if real_name is not None:
            sys.modules[module.__name__] = importlib.import_module(real_name)
