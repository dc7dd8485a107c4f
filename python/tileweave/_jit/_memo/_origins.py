"""Which code is the user's, and so may read what the user changes."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Container
from types import FunctionType, ModuleType
from typing import Any, NamedTuple


class Origin(NamedTuple):
    package: str
    is_core: bool  # Python's or tileweave's own.
    is_installed: bool

    def is_users(self, kernel_packages: Container[str]) -> bool:
        """An installed package is the user's code if it defines kernels."""
        return not self.is_core and (not self.is_installed or self.package in kernel_packages)


def origin_of(subject: FunctionType | ModuleType | type) -> Origin:
    namespace: dict[str, Any]
    if isinstance(subject, type):
        namespace = getattr(sys.modules.get(subject.__module__), "__dict__", {"__name__": subject.__module__})
    else:
        namespace = subject.__globals__ if isinstance(subject, FunctionType) else vars(subject)
    return _origin(str(namespace.get("__name__")), str(namespace.get("__file__") or ""))


@functools.cache
def _origin(module: str, file: str) -> Origin:
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and (not file or file.startswith(os.path.dirname(os.__file__)))
    is_installed = module != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(file.split("/"))
    return Origin(package, is_standard or package == "tileweave", is_installed or package == "torch")
