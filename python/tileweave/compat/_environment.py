"""`tilelang.env`: the settings as attributes."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._base._settings import setting, switched_on
from .._build import _cache
from . import _targets


def _variable(name: str, default: Callable[[], str]) -> property:
    def assign(self: object, value: Any) -> None:
        os.environ[f"TILEWEAVE_{name}"] = str(value)

    return property(lambda self: setting(name) or default(), assign)


class Environment:
    # A kernel's needs follow from what is in it, so these change nothing.
    USE_DISTRIBUTED = USE_NVSHMEM = True
    TILELANG_PRINT_ON_COMPILATION = "0"  # Nor does this: `set_log_level` shows compiles.
    CUDA_HOME = _targets.CUDA_HOME
    ROCM_HOME = ""

    TILELANG_CACHE_DIR = _variable("CACHE_DIR", _cache.root)
    TILELANG_DISABLE_CACHE = _variable("DISABLE_CACHE", lambda: "0")
    TILELANG_AUTO_TUNING_DISABLE_CACHE = _variable("AUTO_TUNING_DISABLE_CACHE", lambda: "0")
    TILELANG_DEFAULT_TARGET = _variable("DEFAULT_TARGET", lambda: "auto")

    enable_cache = staticmethod(_cache.enable_cache)
    disable_cache = staticmethod(_cache.disable_cache)
    is_cache_enabled = staticmethod(_cache.is_cache_enabled)
    get_cache_read_dirs = staticmethod(_cache.roots)
    get_cache_write_dir = staticmethod(_cache.root)

    def is_cache_globally_disabled(self) -> bool:
        return switched_on("DISABLE_CACHE")

    def is_autotune_cache_disabled(self) -> bool:
        return switched_on("AUTO_TUNING_DISABLE_CACHE")

    def get_default_target(self) -> str:
        return str(self.TILELANG_DEFAULT_TARGET)


env = Environment()
CUDA_HOME, ROCM_HOME = env.CUDA_HOME, env.ROCM_HOME
