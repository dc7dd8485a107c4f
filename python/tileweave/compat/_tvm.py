"""TVM's targets and pass contexts, which programs enter around `lower`."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from .._base._target import resolve_target
from .._jit import _compile
from ..language import PrimFunc
from ._modules import IRModule, retrieve_func_from_module


class _Entered(threading.local):
    def __init__(self) -> None:
        self.targets: list[Target] = []
        self.pass_contexts: list[PassContext] = []


_entered = _Entered()


class Target:
    """One that has been entered is the default of `lower` and `determine_target`."""

    keys = ("cuda", "gpu")
    max_num_threads = 1024
    thread_warp_size = 32

    def __init__(self, target: object, host: object = None) -> None:
        resolved = resolve_target(target)
        self.kind = resolved.kind
        self.arch = resolved.arch
        self.attrs = {
            "arch": self.arch,
            "max_num_threads": self.max_num_threads,
            "thread_warp_size": self.thread_warp_size,
        }

    def __str__(self) -> str:
        return f"{self.kind} -arch={self.arch}"

    def __enter__(self) -> Target:
        _entered.targets.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.targets.pop()

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.targets and not allow_none:
            raise ValueError("no target has been entered")
        return _entered.targets[-1] if _entered.targets else None


class PassContext:
    """The `config` of one that has been entered is the `pass_configs` of `lower`."""

    def __init__(self, opt_level: int = 2, *, config: Mapping[Any, Any] | None = None) -> None:
        self.opt_level = opt_level
        self.config = dict(config or {})

    def __enter__(self) -> PassContext:
        _entered.pass_contexts.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.pass_contexts.pop()

    @staticmethod
    def current() -> PassContext:
        return _entered.pass_contexts[-1] if _entered.pass_contexts else PassContext()


def _or_entered(target: object) -> object:
    return Target.current() if target is None or target == "auto" else target


def determine_target(target: object = "auto", return_object: bool = False) -> Target | str:
    resolved = Target(_or_entered(target))
    return resolved if return_object else str(resolved)


def lower(func_or_mod: PrimFunc | IRModule, target: object = "auto", *args: Any, **options: Any) -> _compile.Lowered:
    func = retrieve_func_from_module(func_or_mod) if isinstance(func_or_mod, IRModule) else func_or_mod
    pass_configs = {**PassContext.current().config, **(options.pop("pass_configs", None) or {})}
    return _compile.lower(func, _or_entered(target), *args, pass_configs=pass_configs, **options)
