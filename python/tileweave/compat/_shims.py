"""Small parts of TileLang's interface that tileweave's own has no use for."""

from __future__ import annotations

import os
from typing import Any

from .. import _core, language, layout
from .._base._target import resolve_target
from .._build import _cache
from ._tvm import Target

TILELANG_VERSION = "0.1.13"


def unchanged(subject: Any, *args: Any, **kwargs: Any) -> Any:
    return subject


def determine_target(target: object = "auto", return_object: bool = False) -> Target | str:
    resolved = Target(target)
    return resolved if return_object else str(resolved)


def target_is_hopper(target: object) -> bool:
    return resolve_target(target).capability[0] == 9


def check_hip_availability() -> bool:
    return False


def get_target_compute_version(target: object = None) -> str:
    return "{}.{}".format(*resolve_target(target).capability)


def parse_compute_version(version: str) -> tuple[int, int]:
    major, minor = version.split(".")[:2]
    return int(major), int(minor)


def get_device_name(device_id: int | None = None) -> str:
    gpu = None if resolve_target().simulated else _core.find_gpu(device_id)
    return "tileweave simulator" if gpu is None else gpu.name


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any]:
    """The older form, whose panels lie side by side in the row."""
    panel, row, column = layout.get_swizzle_layout(row_idx, col_idx, row_size, dtype, swizzle_bytes)
    kind = language.dtype(dtype)
    width = swizzle_bytes or _core.IndexMap.widest_swizzle(row_size, kind)
    return row, panel * (width * 8 // kind.bits) + column


class _Environment:
    # A kernel's needs follow from what is in it, so these change nothing.
    USE_DISTRIBUTED = USE_NVSHMEM = True
    enable_cache = staticmethod(_cache.enable_cache)
    disable_cache = staticmethod(_cache.disable_cache)
    is_cache_enabled = staticmethod(_cache.is_cache_enabled)

    @property
    def TILELANG_CACHE_DIR(self) -> str:
        return _cache.root()

    @TILELANG_CACHE_DIR.setter
    def TILELANG_CACHE_DIR(self, folder: str) -> None:
        os.environ["TILEWEAVE_CACHE_DIR"] = os.fspath(folder)


env = _Environment()
