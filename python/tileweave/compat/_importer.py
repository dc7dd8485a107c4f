"""The import hook behind `install`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

from ._paths import MODULES
from ._paths._host import OTHER_BACKENDS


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


def _other_backend(name: str) -> str | None:
    package, _, rest = name.partition(".")
    return OTHER_BACKENDS.get(rest.partition(".")[0]) if package == "tilelang" and name not in MODULES else None


def _supplies(module: ModuleType, name: str) -> bool:
    return hasattr(module, name) and not isinstance(getattr(module, name), ModuleType)


class _ListedModule(ModuleType):
    """One of `MODULES`. Its names are looked up at first use."""

    def __getattr__(self, name: str) -> Any:
        names = MODULES[self.__name__]
        suppliers = map(importlib.import_module, names.get("*", "").split())
        child = f"{self.__name__}.{name}"
        if name == "__all__":
            return [*filter(str.isidentifier, names), *(n for each in suppliers for n in getattr(each, "__all__", ()))]
        if name in names:
            module, _, attribute = names[name].partition(":")
            value = importlib.import_module(module)
            value = getattr(value, attribute) if attribute else value
        elif supplier := next((each for each in suppliers if _supplies(each, name)), None):
            value = getattr(supplier, name)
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
        if name in MODULES or _other_backend(name) or _real_name(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        package, _, last = name.rpartition(".")
        if last == "__main__" and "cli_main" in MODULES.get(package, ()):
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def get_code(self, name: str) -> CodeType:
        """What `python -m` runs."""
        return compile(f"from {name.rpartition('.')[0]} import cli_main; raise SystemExit(cli_main())", name, "exec")

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Answers `importlib.metadata.version("tilelang")`, and stays out of lists of what is installed."""
        from ._distribution import Distribution

        return [Distribution()] if getattr(context, "name", None) == "tilelang" else []

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _ListedModule(spec.name) if spec.name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        if hardware := _other_backend(module.__name__):
            raise ImportError(f"{module.__name__} is for {hardware}, and tileweave compiles only for NVIDIA's GPUs")
        if module.__name__ == "tilelang":
            importlib.import_module("._objects", __package__)
        real_name = None if isinstance(module, _ListedModule) else _real_name(module.__name__)
        if real_name is not None:
            sys.modules[module.__name__] = importlib.import_module(real_name)
            # `from ... import` would look for these under the real name.
            for child in (name for name in MODULES if name.rpartition(".")[0] == module.__name__):
                importlib.import_module(child)
