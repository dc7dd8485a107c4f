"""For `tileweave run --sim`: what a program puts on torch's "cuda" device goes to the CPU.

The program is told that there is a GPU. torch itself is not, or it would take its CUDA paths with CPU tensors.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .._base._imports import when_imported

_NAME = "tileweave simulator"
_UNPATCHED = ("torch", "triton", "tvm_ffi", "tileweave")  # Calls from these packages get the real answers.


def redirect_when_imported() -> None:
    when_imported("torch", _redirect)


def _for_program(fake: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        return (real if package in _UNPATCHED else fake)(*args, **kwargs)

    return functools.wraps(real)(answer)


def _always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _redirect(torch: Any) -> None:
    from . import _placement

    _placement.install()
    torch.Tensor.record_stream = _always(None)
    torch.Tensor.is_cuda = property(_for_program(_always(True), torch._C.TensorBase.is_cuda.__get__))
    torch.Generator = _generator_class(torch.Generator, _placement.on_cpu)
    for name, fake in _cuda_calls().items():
        setattr(torch.cuda, name, _for_program(fake, getattr(torch.cuda, name)))
    torch.cuda.device.__init__ = torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = _always(None)
    torch.cuda.Stream, torch.cuda.ExternalStream, torch.cuda.Event = _Stream, _Stream, _Event
    _Stream.device = torch.device("cpu")
    for name in ("range_push", "range_pop", "mark"):
        setattr(torch.cuda.nvtx, name, _always(None))


def _generator_class(original: Any, on_cpu: Callable[[Any], Any]) -> type:
    class LikeOriginal(type(original)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return original(on_cpu(device))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return LikeOriginal("Generator", (original,), {})


def _properties(device: object = None) -> SimpleNamespace:
    from .._base import _simulation
    from .._base._target import resolve_target

    major, minor = resolve_target().capability
    return SimpleNamespace(
        name=_NAME,
        major=major,
        minor=minor,
        multi_processor_count=_simulation.current().multiprocessors,
        total_memory=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        warp_size=32,
    )


def _cuda_calls() -> dict[str, Callable[..., Any]]:
    idle = ("synchronize", "set_device", "set_stream", "empty_cache", "init", "reset_peak_memory_stats")
    zero = ("current_device", "memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
    return {
        **dict.fromkeys(idle, _always(None)),
        **dict.fromkeys(zero, _always(0)),
        **dict.fromkeys(("is_available", "is_bf16_supported", "can_device_access_peer"), _always(True)),
        **dict.fromkeys(("current_stream", "default_stream"), _always(_Stream())),
        "device_count": _always(1),
        "get_device_name": _always(_NAME),
        "get_device_properties": _properties,
        "get_device_capability": lambda device=None: (_properties().major, _properties().minor),
        "mem_get_info": lambda device=None: (_properties().total_memory,) * 2,
        "is_current_stream_capturing": _always(False),
        "stream": _always(contextlib.nullcontext()),
    }


class _Event:
    """Every call has finished when it returns, so there is nothing to wait for."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: _Event) -> float:
        from .._runtime._profiling._timing import warn_times_are_simulated

        warn_times_are_simulated()
        return (end._time - self._time) * 1e3

    query = _always(True)
    synchronize = wait = _always(None)


class _Stream(contextlib.nullcontext[None]):
    cuda_stream = priority = device_index = 0
    device: Any = None
    priority_range = staticmethod(_always((0, 0)))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def record_event(self, event: _Event | None = None) -> _Event:
        event = event or _Event()
        event.record()
        return event

    query = _always(True)
    synchronize = wait_event = wait_stream = _always(None)
