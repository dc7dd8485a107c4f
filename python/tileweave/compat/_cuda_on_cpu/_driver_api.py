"""cuda-python's `cu*` calls for memory, streams, events and devices. The others still need a driver."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._core import FlagUse
from . import _calls, _gpus
from ._calls import Failure, Status

# By their numbers in `CUstreamWaitValue_flags`.
_WAITS = (FlagUse.AWAIT_AT_LEAST, FlagUse.AWAIT_EQUAL, FlagUse.AWAIT_AND, FlagUse.AWAIT_NOR)
_FLUSH = 1 << 30


def redirect(cuda: Any) -> None:
    replace = partial(_calls.replace, cuda, cuda.CUresult)
    replace(0, _without_result())
    replace(1, _with_result(cuda))
    replace(2, {"cuMemGetInfo": _calls.memory_info, "cuCtxGetStreamPriorityRange": lambda: (0, 0)})


def _without_result() -> dict[str, _calls.Call]:
    sizes = {8: 1, 16: 2, 32: 4}
    return {
        "cuMemcpy cuMemcpyDtoD cuMemcpyDtoH cuMemcpyHtoD": _calls.copy,
        "cuMemcpyAsync cuMemcpyDtoDAsync cuMemcpyDtoHAsync cuMemcpyHtoDAsync": _calls.copy,
        "cuMemcpyPeer cuMemcpyPeerAsync": lambda dst, _, src, __, count, *stream: _calls.copy(dst, src, count),
        "cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned": _copy_rows,
        "cuMemcpyBatchAsync": _calls.copy_batch,
        **{f"cuMemsetD{bits} cuMemsetD{bits}Async": partial(_calls.fill, size) for bits, size in sizes.items()},
        **{f"cuMemsetD2D{n} cuMemsetD2D{n}Async": partial(_calls.fill_rows, size) for n, size in sizes.items()},
        "cuMemFree cuMemFreeAsync cuMemFreeHost": _calls.free,
        "cuStreamWriteValue32": partial(_write, 4),
        "cuStreamWriteValue64": partial(_write, 8),
        "cuStreamWaitValue32": partial(_wait, 4),
        "cuStreamWaitValue64": partial(_wait, 8),
        "cuStreamBatchMemOp": _use_flags,
        "cuStreamDestroy cuStreamQuery cuStreamSynchronize cuStreamWaitEvent": _calls.nothing,
        "cuEventRecord cuEventRecordWithFlags": _calls.record_event,
        "cuEventQuery cuEventSynchronize": _calls.event_at,
        "cuEventDestroy": _calls.destroy_event,
        "cuCtxSynchronize": _gpus.synchronize,
        "cuInit cuCtxSetCurrent cuCtxEnablePeerAccess cuCtxDisablePeerAccess cuDevicePrimaryCtxRelease": _calls.nothing,
        "cuMemHostRegister cuMemHostUnregister cuProfilerStart cuProfilerStop": _calls.nothing,
    }


def _with_result(cuda: Any) -> dict[str, _calls.Call]:
    return {
        "cuMemAlloc cuMemAllocAsync cuMemAllocManaged": lambda *args: cuda.CUdeviceptr(_calls.allocate(*args)),
        "cuMemAllocHost cuMemHostAlloc": _calls.allocate,
        "cuMemHostGetDevicePointer": lambda pointer, flags: cuda.CUdeviceptr(_calls.address_of(pointer)),
        "cuStreamCreate cuStreamCreateWithPriority": lambda *args: cuda.CUstream(next(_calls.handles)),
        "cuEventCreate": lambda flags: cuda.CUevent(_calls.create_event()),
        "cuEventElapsedTime": _calls.elapsed_time,
        "cuDeviceGetCount": _gpus.count,
        "cuDeviceGet": lambda index: cuda.CUdevice(_calls.device_at(index)),
        "cuCtxGetDevice": lambda: cuda.CUdevice(_gpus.current()),
        "cuCtxGetCurrent cuDevicePrimaryCtxRetain": lambda *device: cuda.CUcontext(1),
        "cuDeviceGetAttribute": _calls.attribute,
        "cuDeviceGetP2PAttribute": _calls.peer_attribute,
        "cuDeviceCanAccessPeer": lambda device, peer: 1,
        "cuGetErrorName": lambda status: status.name.encode(),
        "cuGetErrorString": lambda status: status.name.removeprefix("CUDA_ERROR_").replace("_", " ").lower().encode(),
    }


def _write(size: int, stream: Any, address: Any, value: int, flags: Any) -> None:
    _calls.use_flag(FlagUse.STORE, address, size, value)


def _wait(size: int, stream: Any, address: Any, value: int, flags: Any) -> None:
    kind = int(flags) & ~_FLUSH
    if kind not in range(len(_WAITS)):
        raise Failure(Status.INVALID_VALUE)
    _calls.use_flag(_WAITS[kind], address, size, value)


def _use_flags(stream: Any, count: int, operations: Any, flags: int) -> None:
    for each in operations[:count]:
        kind = each.operation.name.removeprefix("CU_STREAM_MEM_OP_")
        if kind.startswith(("WAIT_VALUE", "WRITE_VALUE")):
            use, given = (_wait, each.waitValue) if kind.startswith("WAIT") else (_write, each.writeValue)
            size, value = (8, given.value64) if kind.endswith("64") else (4, given.value)
            use(size, stream, given.address, value, given.flags)
        elif kind not in ("BARRIER", "FLUSH_REMOTE_WRITES"):
            raise Failure(Status.NOT_SUPPORTED)


def _copy_rows(copy: Any, *stream: Any) -> None:
    def corner(side: str) -> int:
        kind, x, y, pitch = (getattr(copy, side + field) for field in ("MemoryType", "XInBytes", "Y", "Pitch"))
        if kind.name.endswith("ARRAY"):
            raise Failure(Status.NOT_SUPPORTED)
        base = getattr(copy, side + ("Host" if kind.name.endswith("HOST") else "Device"))
        return _calls.address_of(base) + int(y * pitch + x)

    _calls.copy_rows(corner("dst"), copy.dstPitch, corner("src"), copy.srcPitch, copy.WidthInBytes, copy.Height)
