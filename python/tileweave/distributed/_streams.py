"""Signals, waits and copies that a stream carries out by itself."""

from __future__ import annotations

import operator
import sys
from typing import Any

from .._base._target import resolve_target
from ._engines import Engine, Flag, engine_of_streams
from ._world import current_world


def call_site() -> str:
    """The innermost line of the user's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "tileweave":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def current_engine() -> Engine:
    world = current_world()
    return engine_of_streams() if world is None else world._engine


def _engine_for(*tensors: Any) -> Engine:
    world = current_world()
    kind = "cpu" if (resolve_target().simulated if world is None else world._engine.gpu is None) else "cuda"
    for tensor in tensors:
        if not hasattr(tensor, "data_ptr"):
            raise TypeError(f"expected a torch tensor, but got {type(tensor).__name__}")
        if tensor.device.type != kind:
            raise ValueError(f"a stream on {kind} cannot use a tensor on {tensor.device}")
    return current_engine()


def _use_flag(waits: bool, tensor: Any, value: int, stream: Any) -> None:
    engine, dtype = _engine_for(tensor), tensor.dtype
    if dtype.is_floating_point or dtype.is_complex or dtype.itemsize < 4:
        raise TypeError(f"a flag is an integer of 32 or 64 bits, not {dtype}")
    if tensor.numel() == 0:
        raise ValueError("the flag is the tensor's first element, and it has none")
    bits, value = dtype.itemsize * 8, operator.index(value)
    if not -(2 ** (bits - 1)) <= value < 2**bits:
        raise ValueError(f"{value} does not fit a flag of {bits} bits")
    engine.use_flag(waits, Flag(tensor.data_ptr(), dtype.itemsize, value % 2**bits, tensor), stream, call_site())


def set_signal(signal_tensor: Any, signal: int, stream: Any = None) -> None:
    """Stores `signal` in the tensor's first element, after the earlier work on `stream` or the current stream."""
    _use_flag(False, signal_tensor, signal, stream)


def wait_eq(signal_tensor: Any, signal: int, stream: Any = None, require_i64: bool = False) -> None:
    """Stalls the stream until the tensor's first element equals `signal`. On a GPU this takes no SM."""
    _use_flag(True, signal_tensor, signal, stream)


def copy(src: Any, dst: Any) -> None:
    """Copies one contiguous tensor to another on the current stream. Either may be a peer's.

    Unlike `dst.copy_(src)`, the simulator queues this and checks it for races.
    """
    engine = _engine_for(src, dst)
    if src.shape != dst.shape or src.dtype != dst.dtype:
        raise ValueError(f"cannot copy {src.dtype} {tuple(src.shape)} to {dst.dtype} {tuple(dst.shape)}")
    if not (src.is_contiguous() and dst.is_contiguous()):
        raise ValueError("a stream copies only contiguous tensors")
    if dst.numel() > 0:
        engine.copy(src, dst, call_site())
