"""The CUDA stream that a call runs on, and its order with the streams of the arrays' libraries."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from .. import _core
from .._base._arrays import gpu_of, is_array, is_immutable, is_torch, optional_torch
from ._ffi import ffi

# The driver takes this as well as 0 for the default stream. DLPack takes only this, and tvm-ffi has 0 for "not set".
_DEFAULT = 1


def chosen_for(args: Sequence[Any], stream: Any) -> Any:
    """A context in which a call with these arguments runs on `stream`."""
    gpu = _torch_gpu(args)
    if gpu is None:
        return _launching_on(next(map(gpu_of, _foreign_arrays(args)), 0) or 0, _handle_of(stream))
    cuda = optional_torch().cuda
    if not isinstance(stream, cuda.Stream):
        handle = _handle_of(stream)
        stream = cuda.ExternalStream(handle, gpu) if handle else cuda.default_stream(gpu)
    return cuda.stream(stream)


@contextlib.contextmanager
def ordered_with(args: Sequence[Any], must_wait: bool) -> Iterator[int | None]:
    """Gives the stream for a launch: torch's if it has a part in the call, else tvm-ffi's, else that of the arrays.

    DLPack has that stream wait for the arrays of other libraries. The way back is ours to order: they may read,
    overwrite or free them as soon as the call returns. So their streams wait for the launch, or the host does if one is
    unknown or `must_wait` is set.
    """
    foreign, gpu = _foreign_arrays(args), _torch_gpu(args)
    if not foreign and (gpu is None or any(map(is_torch, args))):
        yield None  # tvm-ffi finds the stream of torch tensors by itself.
        return
    theirs = [_library_stream(array) for array in foreign if not isinstance(array, ffi().Tensor)]
    if gpu is None:
        gpu = gpu_of(foreign[0]) or 0
        stream = ffi().get_raw_stream(ffi().device("cuda", gpu)) or next(filter(None, theirs), _DEFAULT)
    else:
        stream = optional_torch().cuda.current_stream(gpu).cuda_stream or _DEFAULT
    with _launching_on(gpu, stream):
        yield stream
    if None in theirs or (must_wait and theirs):
        _core.synchronize_stream(gpu, stream)
        return
    for other in set(filter(None, theirs)) - {stream}:
        _core.order_streams(gpu, stream, other)


def _foreign_arrays(args: Sequence[Any]) -> list[Any]:
    """The arguments that are GPU arrays of other libraries than torch."""
    return [arg for arg in args if is_array(arg) and not is_torch(arg) and gpu_of(arg) is not None]


def _torch_gpu(args: Sequence[Any]) -> int | None:
    """The GPU of the torch tensors. A call without any array uses torch's current GPU."""
    torch = optional_torch()
    if torch is not None and not any(map(is_array, args)) and torch.cuda.is_available():
        return int(torch.cuda.current_device())
    return next((arg.get_device() for arg in args if is_torch(arg) and arg.is_cuda), None)


def _library_stream(array: Any) -> int | None:
    """The stream on which the array's library works now, if it tells."""
    interface = {} if is_immutable(array) else getattr(array, "__cuda_array_interface__", {})
    stream: int | None = interface.get("stream")
    return stream


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream must be a CUDA stream or its handle, but is {type(stream).__name__}")
    return handle


def _launching_on(gpu: int, handle: int) -> Any:
    """A context in which launches without torch tensors go to this stream."""
    return ffi().use_raw_stream(ffi().device("cuda", gpu), handle or _DEFAULT)
