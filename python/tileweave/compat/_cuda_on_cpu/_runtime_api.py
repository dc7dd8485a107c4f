"""cuda-python's `cuda*` calls for memory, streams, events and devices. The others still need a driver."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import _calls, _gpus


def redirect(cudart: Any) -> None:
    status = cudart.cudaError_t
    replace = partial(_calls.replace, cudart, status)
    replace(0, _without_result())
    replace(1, _with_result(cudart))
    replace(2, {"cudaMemGetInfo": _calls.memory_info, "cudaDeviceGetStreamPriorityRange": lambda: (0, 0)})
    cudart.cudaGetLastError = lambda: (status(int(_calls.last_failures.pop(status, 0))),)
    cudart.cudaPeekAtLastError = lambda: (status(int(_calls.last_failures.get(status, 0))),)


def _without_result() -> dict[str, _calls.Call]:
    return {
        "cudaMemcpy cudaMemcpyAsync": _calls.copy,
        "cudaMemcpyPeer cudaMemcpyPeerAsync": lambda dst, _, src, __, count, *stream: _calls.copy(dst, src, count),
        "cudaMemcpy2D cudaMemcpy2DAsync": _calls.copy_rows,
        "cudaMemcpyBatchAsync": _calls.copy_batch,
        "cudaMemset cudaMemsetAsync": partial(_calls.fill, 1),
        "cudaMemset2D cudaMemset2DAsync": partial(_calls.fill_rows, 1),
        "cudaFree cudaFreeAsync cudaFreeHost": _calls.free,
        "cudaStreamDestroy cudaStreamQuery cudaStreamSynchronize cudaStreamWaitEvent": _calls.nothing,
        "cudaEventRecord cudaEventRecordWithFlags": _calls.record_event,
        "cudaEventQuery cudaEventSynchronize": _calls.event_at,
        "cudaEventDestroy": _calls.destroy_event,
        "cudaDeviceSynchronize": _gpus.synchronize,
        "cudaSetDevice": lambda index: _gpus.select(_calls.device_at(index)),
        "cudaDeviceEnablePeerAccess cudaDeviceDisablePeerAccess": _calls.nothing,
        "cudaHostRegister cudaHostUnregister cudaProfilerStart cudaProfilerStop": _calls.nothing,
    }


def _with_result(cudart: Any) -> dict[str, _calls.Call]:
    def create_stream(*options: Any) -> Any:
        return cudart.cudaStream_t(next(_calls.handles))

    return {
        "cudaMalloc cudaMallocAsync cudaMallocManaged cudaMallocHost cudaHostAlloc": _calls.allocate,
        "cudaHostGetDevicePointer": lambda pointer, flags: _calls.address_of(pointer),
        "cudaStreamCreate cudaStreamCreateWithFlags cudaStreamCreateWithPriority": create_stream,
        "cudaEventCreate cudaEventCreateWithFlags": lambda *flags: cudart.cudaEvent_t(_calls.create_event()),
        "cudaEventElapsedTime": _calls.elapsed_time,
        "cudaGetDeviceCount": _gpus.count,
        "cudaGetDevice": _gpus.current,
        "cudaDeviceGetAttribute": _calls.attribute,
        "cudaDeviceGetP2PAttribute": _calls.peer_attribute,
        "cudaDeviceCanAccessPeer": lambda device, peer: 1,
    }
