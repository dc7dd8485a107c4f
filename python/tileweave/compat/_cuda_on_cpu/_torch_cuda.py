"""`torch.cuda`."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from .. import _nccl_on_gloo
from . import _gpus, _placement

_UNPATCHED = ("torch", "triton", "tvm_ffi", "tileweave")  # Calls from these packages get the real answers.
_ON_BEHALF_OF_PROGRAM = ("tvm_ffi.stream", "torch.random")  # But not from these modules.


def _for_program(fake: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    def answer(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        is_real = caller.partition(".")[0] in _UNPATCHED and caller not in _ON_BEHALF_OF_PROGRAM
        return (real if is_real else fake)(*args, **kwargs)

    return functools.wraps(real)(answer)


def _always(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def redirect(_: Any) -> None:
    _placement.install()
    torch.Tensor.record_stream = _always(None)
    torch.Tensor.is_cuda = property(_for_program(_always(True), torch._C.TensorBase.is_cuda.__get__))
    torch.Generator = _generator_class(torch.Generator)
    for name, fake in _cuda_calls().items():
        setattr(torch.cuda, name, _for_program(fake, getattr(torch.cuda, name)))
    torch.cuda.device.__init__ = torch.cuda.device.__enter__ = torch.cuda.device.__exit__ = _always(None)
    torch.cuda.Stream, torch.cuda.ExternalStream, torch.cuda.Event = _Stream, _Stream, _gpus.Event
    for owner, names in ((torch.cuda.nvtx, "range_push range_pop mark"), (torch.cuda.profiler, "start stop")):
        for name in names.split():
            setattr(owner, name, _always(None))
    if torch.distributed.is_available():
        _nccl_on_gloo.replace_nccl()
        _put_meshes_on_cpu()


def _put_meshes_on_cpu() -> None:
    from torch.distributed.device_mesh import DeviceMesh

    original = DeviceMesh.__init__

    @functools.wraps(original)
    def on_cpu(self: DeviceMesh, device_type: str, *args: Any, **kwargs: Any) -> None:
        original(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    DeviceMesh.__init__ = on_cpu


def _generator_class(original: Any) -> type:
    class LikeOriginal(type(original)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return original(_placement.on_cpu(device))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, original)

    return LikeOriginal("Generator", (original,), {})


def _set_device(device: Any) -> None:
    index = device if isinstance(device, int) else torch.device(device).index
    if index is not None and index >= 0:
        _gpus.select(index)


def _cuda_calls() -> dict[str, Callable[..., Any]]:
    idle = ("_sleep", "empty_cache", "init", "ipc_collect", "reset_peak_memory_stats", "set_stream")
    zero = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
    return {
        **dict.fromkeys(idle, _always(None)),
        **dict.fromkeys(zero, _always(0)),
        **dict.fromkeys(("is_available", "is_bf16_supported", "can_device_access_peer"), _always(True)),
        **dict.fromkeys(("current_stream", "default_stream"), _always(_Stream())),
        "stream": _always(contextlib.nullcontext()),
        "synchronize": lambda device=None: _gpus.synchronize(),
        "device_count": _gpus.count,
        "current_device": _gpus.current,
        "set_device": _set_device,
        "get_rng_state": lambda device="cuda": torch.get_rng_state(),
        "set_rng_state": lambda new_state, device="cuda": torch.set_rng_state(new_state),
        "get_device_name": lambda device=None: _gpus.properties().name,
        "get_device_properties": _gpus.properties,
        "get_device_capability": lambda device=None: (_gpus.properties().major, _gpus.properties().minor),
        "mem_get_info": lambda device=None: (_gpus.properties().total_memory,) * 2,
        "is_current_stream_capturing": _always(False),
    }


class _Stream(contextlib.nullcontext[None]):
    cuda_stream = priority = device_index = 0
    device = torch.device("cpu")
    priority_range = staticmethod(_always((0, 0)))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def record_event(self, event: _gpus.Event | None = None) -> _gpus.Event:
        event = event or _gpus.Event()
        event.record()
        return event

    query = _always(True)
    synchronize = wait_event = wait_stream = _always(None)
