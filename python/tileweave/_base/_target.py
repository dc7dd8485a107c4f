"""What a kernel is compiled for."""

from __future__ import annotations

import functools
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .. import _core
from ._settings import logger, setting, switched_on

_DEFAULT_ARCH = "sm_90"
_OLDEST_ARCH = 80
_ARCH = re.compile(r"sm_(\d{2,3})[af]?")


class Kind(str):
    """A kind of target. Programs also ask it for its `name`."""

    @property
    def name(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Target:
    """A `kind`, "cuda" or "sim", and an `arch` such as "sm_90"."""

    kind: str
    arch: str

    @property
    def simulated(self) -> bool:
        """Whether kernels run on the simulator, and so take CPU tensors."""
        return self.kind == "sim"

    @property
    def capability(self) -> tuple[int, int]:
        """The compute capability: (9, 0) for "sm_90"."""
        return divmod(int(self.arch[3:].rstrip("af")), 10)

    def __str__(self) -> str:
        return f"{self.kind} -arch={self.arch}"


class _RankDefault(threading.local):
    target: Target | None = None


rank_default = _RankDefault()  # In a thread that is a rank, "auto" is the rank's target.


def rank_key() -> tuple[Target, int] | None:
    """The target and SM count of this thread's rank, on which a traced function may depend. None outside a rank."""
    target = rank_default.target
    return None if target is None else (target, _core.rank_multiprocessors())


def resolve_target(target: object = None) -> Target:
    """The target that a string, a dict or an object with `kind` and `arch` stands for on this machine."""
    kind, arch = _split("auto" if target is None else target)
    # When "cuda" is simulated, the default target says which GPU there is.
    if kind == "auto" or (kind == "cuda" and switched_on("SIMULATE")):
        kind, default_arch = _split(rank_default.target or setting("DEFAULT_TARGET") or "auto")
        arch = arch or default_arch
    if kind not in ("auto", "cuda", "sim"):
        raise ValueError(f'unknown target {kind!r}: the targets are "auto", "cuda" and "sim"')
    if switched_on("SIMULATE"):
        kind = "sim"
    gpu = _core.find_gpu() if kind == "auto" or (kind == "cuda" and arch is None) else None
    if kind == "auto":
        kind = "cuda" if gpu else _fall_back_to_simulator()
    return Target(Kind(kind), _checked(arch or (f"sm_{gpu.major}{gpu.minor}" if gpu else _DEFAULT_ARCH)))


@functools.cache
def _fall_back_to_simulator() -> str:
    logger.warning('tileweave: found no GPU, so kernels run on the simulator (target="sim" says so quietly)')
    return "sim"


def _checked(arch: object) -> str:
    match = _ARCH.fullmatch(arch) if isinstance(arch, str) else None
    if match is None or int(match[1]) < _OLDEST_ARCH:
        raise ValueError(f'the architecture must be "sm_{_OLDEST_ARCH}" or later, such as "sm_90", but is {arch!r}')
    return match[0]


def _split(target: Any) -> tuple[str, str | None]:
    if isinstance(target, str):
        return _split(json.loads(target)) if target.lstrip().startswith("{") else _split_text(target)
    if isinstance(target, Mapping) and "kind" in target:
        return target["kind"], target.get("arch")
    if hasattr(target, "kind"):
        return str(getattr(target.kind, "name", target.kind)), getattr(target, "arch", None)
    raise TypeError(f'target must be a string such as "cuda -arch=sm_90", or a dict with a "kind", but is {target!r}')


def _split_text(target: str) -> tuple[str, str | None]:
    kind, *options = target.split() or [""]
    arch = None
    for option in options:
        name, _, arch = option.lstrip("-").partition("=")
        if name != "arch" or not arch:
            raise ValueError(f"unknown option {option!r} in target {target!r}: the only one is -arch=sm_NN")
    return kind, arch
