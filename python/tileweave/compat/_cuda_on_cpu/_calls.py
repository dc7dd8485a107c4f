"""What CUDA's driver and runtime have in common, and how either's module in cuda-python is given it.

These functions take cuda-python's arguments. Copies, memsets and flags go through the rank's simulated stream, so they
are checked for races and order other work as they would on a GPU. Arguments that only name a stream are ignored.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import inspect
import itertools
import mmap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ... import _core
from ...distributed._engines import Flag, SimulatedEngine
from ...distributed._streams import call_site, current_engine
from . import _gpus

Call = Callable[..., Any]


class Status(enum.IntEnum):
    """The driver and the runtime number these alike."""

    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    INVALID_DEVICE = 101
    INVALID_HANDLE = 400
    NOT_SUPPORTED = 801


class Failure(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


last_failures: dict[Any, Status] = {}  # By the type of status, of which the driver and the runtime have one each.


def replace(module: Any, status_type: Any, results: int, calls: Mapping[str, Call]) -> None:
    """Each of `calls` gives so many results, and cuda-python's form of it a tuple of a status and those."""
    for names, call in calls.items():
        for name in names.split():
            if real := getattr(module, name, None):
                setattr(module, name, _with_status(call, inspect.unwrap(real), status_type, results))


def _with_status(call: Call, real: Call, status_type: Any, results: int) -> Call:
    @functools.wraps(real)
    def call_with_status(*args: Any, **keywords: Any) -> tuple[Any, ...]:
        try:
            result = call(*inspect.signature(real).bind(*args, **keywords).args if keywords else args)
        except Failure as failure:
            last_failures[status_type] = failure.status
            return status_type(int(failure.status)), *[None] * results
        return status_type(int(Status.SUCCESS)), *([] if results == 0 else [result] if results == 1 else result)

    return call_with_status


def nothing(*args: Any) -> None:
    """For a call that waits, or that arranges what is the case anyway."""


def _engine() -> SimulatedEngine:
    engine = current_engine()
    if not isinstance(engine, SimulatedEngine):
        raise Failure(Status.NOT_SUPPORTED)
    return engine


# Memory.

_allocations: dict[int, mmap.mmap] = {}


def address_of(pointer: Any) -> int:
    """Of a number, one of cuda-python's or ctypes' pointers, or an object with a buffer."""
    import numpy

    if pointer is None or isinstance(pointer, ctypes.c_void_p):
        return getattr(pointer, "value", None) or 0
    if not isinstance(pointer, numpy.ndarray) and hasattr(pointer, "__int__"):
        return int(pointer)
    return int(numpy.frombuffer(pointer, numpy.uint8).ctypes.data)


def _checked(pointer: Any, count: int, alignment: int = 1) -> int:
    address = address_of(pointer)
    if count < 0 or address < 0 or address % alignment != 0:
        raise Failure(Status.INVALID_VALUE)
    try:
        _core.check_address(None, address, count)
    except ValueError:
        raise Failure(Status.INVALID_VALUE) from None
    return address


def allocate(count: int, *ignored: Any) -> int:
    if count == 0:
        return 0
    try:
        memory = mmap.mmap(-1, count, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise Failure(Status.OUT_OF_MEMORY) from None
    _allocations[address := address_of(memory)] = memory
    return address


def free(pointer: Any, *stream: Any) -> None:
    if (address := address_of(pointer)) and _allocations.pop(address, None) is None:
        raise Failure(Status.INVALID_VALUE)


def copy(dst: Any, src: Any, count: int, *ignored: Any) -> None:
    to, source = _checked(dst, count), _checked(src, count)
    if count in (4, 8) and to % count == 0:
        # Programs set a peer's flag this way, after the data that it announces.
        use_flag(_core.FlagUse.STORE, to, count, int.from_bytes(ctypes.string_at(source, count), "little"))
    elif count > 0:
        _engine().copy_bytes(source, to, count, call_site(), src)


def copy_rows(dst: Any, dst_pitch: int, src: Any, src_pitch: int, width: int, height: int, *ignored: Any) -> None:
    if height > 1 and width > min(dst_pitch, src_pitch):
        raise Failure(Status.INVALID_VALUE)
    for row in range(height):
        copy(address_of(dst) + row * dst_pitch, address_of(src) + row * src_pitch, width)


def copy_batch(dsts: Sequence[Any], srcs: Sequence[Any], sizes: Sequence[int], count: int, *ignored: Any) -> None:
    if count > min(len(dsts), len(srcs), len(sizes)):
        raise Failure(Status.INVALID_VALUE)
    for dst, src, size in zip(dsts[:count], srcs, sizes, strict=False):
        copy(dst, src, size)


def fill(size: int, dst: Any, value: int, count: int, *stream: Any) -> None:
    """With `count` elements of `size` bytes."""
    to = _checked(dst, count * size, size)
    copy(to, (int(value) % 2 ** (8 * size)).to_bytes(size, "little") * count, count * size)


def fill_rows(size: int, dst: Any, pitch: int, value: int, width: int, height: int, *stream: Any) -> None:
    if height > 1 and width * size > pitch:
        raise Failure(Status.INVALID_VALUE)
    for row in range(height):
        fill(size, address_of(dst) + row * pitch, value, width)


def use_flag(use: _core.FlagUse, pointer: Any, size: int, value: int) -> None:
    flag = Flag(_checked(pointer, size, size), size, int(value) % 2 ** (8 * size), None)
    _engine().use_flag_as(use, flag, call_site())


# Streams and events.

handles = itertools.count(16)  # The first few stand for the default streams.
_events: dict[int, _gpus.Event] = {}


def create_event() -> int:
    _events[handle := next(handles)] = _gpus.Event()
    return handle


def event_at(handle: Any) -> _gpus.Event:
    if int(handle) not in _events:
        raise Failure(Status.INVALID_HANDLE)
    return _events[int(handle)]


def record_event(handle: Any, *ignored: Any) -> None:
    event_at(handle).record()


def destroy_event(handle: Any) -> None:
    event_at(handle)
    del _events[int(handle)]


def elapsed_time(start: Any, end: Any) -> float:
    return event_at(start).elapsed_time(event_at(end))


# Devices.


def device_at(index: Any) -> int:
    if int(index) < 0:
        raise Failure(Status.INVALID_DEVICE)
    return int(index)


def attribute(number: Any, device: Any) -> int:
    """The driver and the runtime number these alike too."""
    gpu = _gpus.properties(device_at(device))
    threads_per_block, warp_size, multiprocessors, major, minor = 1, 10, 16, 75, 76
    unified_addressing, wide_stream_flags, waits_with_nor, multicast = 41, 122, 123, 132
    values = {
        threads_per_block: 1024,
        warp_size: gpu.warp_size,
        multiprocessors: gpu.multi_processor_count,
        major: gpu.major,
        minor: gpu.minor,
        **dict.fromkeys((unified_addressing, wide_stream_flags, waits_with_nor), 1),
        multicast: 0,
    }
    if int(number) not in values:
        raise Failure(Status.NOT_SUPPORTED)
    return int(values[int(number)])


def peer_attribute(number: Any, device: Any, peer: Any) -> int:
    """Peers reach each other's memory, atomics included, and all equally well."""
    performance_rank = 1
    return int(int(number) != performance_rank)


def memory_info() -> tuple[int, int]:
    return _gpus.properties().total_memory, _gpus.properties().total_memory
