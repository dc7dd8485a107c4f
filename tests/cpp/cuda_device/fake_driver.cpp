#include "fake_driver.h"

#include <cstdlib>
#include <cstring>
#include <set>

FakeDriver& fake_driver() {
  static FakeDriver state;
  return state;
}

namespace {

FakeDriver& state = fake_driver();

CUcontext context_of(int device) { return reinterpret_cast<CUcontext>(intptr_t{device} + 1); }

template <class Work>
CUresult in_context(Work work) {
  if (state.contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  work();
  return CUDA_SUCCESS;
}

template <class Work>
CUresult unsafe_in_capture(Work work) {
  const bool forbidden = state.capturing != nullptr && state.capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return forbidden ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : in_context(work);
}

template <class T, class U>
CUresult give(T* out, U value) {
  *out = value;
  return CUDA_SUCCESS;
}

void* allocate(size_t bytes) {
  ++state.allocations;
  return std::malloc(bytes);
}

void release(CUdeviceptr memory) {
  --state.allocations;
  std::free(reinterpret_cast<void*>(memory));
}

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "CUDA_ERROR_FAKE"); }
CUresult cuGetErrorString(CUresult, const char** text) { return give(text, "the fake refused"); }
CUresult cuDeviceGet(CUdevice* device, int index) {
  return index < 2 ? give(device, index) : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Fake H100", size);
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return give(value, 232448);
    case CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE: return give(value, 1 << 20);
    case CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE: return give(value, 4 << 20);
    case CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES: return give(value, state.can_flush ? 1 : 0);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuStreamWaitValue64(CUstream, CUdeviceptr, cuuint64_t, unsigned mode) {
  state.flag_wait_modes.push_back(mode);
  return (mode & CU_STREAM_WAIT_VALUE_FLUSH) != 0 && !state.can_flush ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return give(context, context_of(device)); }
CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, state.contexts.empty() ? nullptr : context_of(state.contexts.back()));
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return in_context([&] { *device = state.contexts.back(); });
}
CUresult cuCtxPushCurrent(CUcontext context) {
  state.contexts.push_back(context == context_of(0) ? 0 : 1);
  return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext*) {
  return in_context([] { state.contexts.pop_back(); });
}
CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  if (limit != CU_LIMIT_PERSISTING_L2_CACHE_SIZE) return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] { *value = state.persisting_l2; });
}
CUresult cuCtxSetLimit(CUlimit, size_t value) {
  return unsafe_in_capture([&] { state.persisting_l2 = value; });
}
CUresult cuCtxResetPersistingL2Cache() {
  return unsafe_in_capture([] {});
}

CUresult cuModuleLoadDataEx(CUmodule*, const void* code, unsigned count, CUjit_option* options, void** values) {
  return unsafe_in_capture([&] {
    const bool has_level = count == 1 && options[0] == CU_JIT_OPTIMIZATION_LEVEL;
    state.optimization_level = has_level ? reinterpret_cast<uintptr_t>(values[0]) : 4;
    ++state.modules;
    state.loaded_code.emplace_back(static_cast<const char*>(code));
  });
}
CUresult cuModuleUnload(CUmodule) {
  return unsafe_in_capture([] { --state.modules; });
}
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  static std::set<std::string> names;
  return in_context(
      [&] { *function = reinterpret_cast<CUfunction>(const_cast<char*>(names.insert(name).first->c_str())); });
}
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction) {
  if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) return give(value, state.local_bytes);
  return attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES ? give(value, 48) : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction, int threads, size_t) {
  return in_context([&] { *blocks = 2048 / threads; });
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute attribute, int value) {
  return in_context([&] { state.function_attributes[attribute] = value; });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  if (state.launch_result != CUDA_SUCCESS) return state.launch_result;
  return in_context([&] {
    FakeDriver::Launch launch{
        *config, {}, reinterpret_cast<char*>(function), state.contexts.back(), state.persisting_l2};
    for (unsigned i = 0; i < config->numAttrs; ++i) launch.attributes[config->attrs[i].id] = config->attrs[i].value;
    state.launches.push_back(launch);
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void*,
                                const cuuint64_t* dims, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % alignof(CUtensorMap) != 0 || steps[rank - 1] != 1 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return in_context([&] {
    state.maps.push_back({type, {dims, dims + rank}, {strides, strides + rank - 1}, {box, box + rank}, swizzle});
  });
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType type, cuuint32_t rank, void*, const cuuint64_t* dims,
                                 const cuuint64_t* strides, const int*, const int*, cuuint32_t channels,
                                 cuuint32_t pixels, const cuuint32_t*, CUtensorMapInterleave,
                                 CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return in_context([&] {
    state.maps.push_back({type, {dims, dims + rank}, {strides, strides + rank - 1}, {channels, pixels}, swizzle});
  });
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t bytes) {
  return unsafe_in_capture([&] { *memory = reinterpret_cast<CUdeviceptr>(allocate(bytes)); });
}
CUresult cuMemFree(CUdeviceptr memory) {
  return unsafe_in_capture([&] { release(memory); });
}
CUresult cuMemAllocAsync(CUdeviceptr* memory, size_t bytes, CUstream) {
  return in_context([&] { *memory = reinterpret_cast<CUdeviceptr>(allocate(bytes)); });
}
CUresult cuMemFreeAsync(CUdeviceptr memory, CUstream) {
  return in_context([&] { release(memory); });
}
CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
  if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) return CUDA_ERROR_INVALID_VALUE;
  return unsafe_in_capture([&] { *memory = allocate(bytes); });
}
CUresult cuMemFreeHost(void* memory) { return cuMemFree(reinterpret_cast<CUdeviceptr>(memory)); }
CUresult cuMemHostGetDevicePointer(CUdeviceptr* mapped, void* host, unsigned flags) {
  const auto address = reinterpret_cast<uintptr_t>(host);
  if (flags != 0 || address < state.pinned_begin || address >= state.pinned_end) return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] { *mapped = address; });
}
CUresult cuMemsetD8Async(CUdeviceptr memory, unsigned char byte, size_t bytes, CUstream) {
  return in_context([&] { std::memset(reinterpret_cast<void*>(memory), byte, bytes); });
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream) {
  return in_context([&] { std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes); });
}
CUresult cuStreamSynchronize(CUstream) {
  return in_context([] {});
}
// An event is the place where its stream is noted.
CUresult cuEventCreate(CUevent* event, unsigned flags) {
  if (flags != CU_EVENT_DISABLE_TIMING) return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] {
    ++state.events;
    *event = reinterpret_cast<CUevent>(new CUstream{});
  });
}
CUresult cuEventRecord(CUevent event, CUstream stream) {
  return in_context([&] { *reinterpret_cast<CUstream*>(event) = stream; });
}
CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  if (flags != CU_EVENT_RECORD_EXTERNAL || stream == nullptr || stream != state.capturing)
    return CUDA_ERROR_INVALID_VALUE;
  return in_context([&] { state.event_nodes.emplace_back("record", event); });
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  if (flags == CU_EVENT_WAIT_EXTERNAL) {
    if (stream == nullptr || stream != state.capturing) return CUDA_ERROR_INVALID_VALUE;
    return in_context([&] { state.event_nodes.emplace_back("wait", event); });
  }
  state.last_awaited = event;
  return in_context([&] { state.waits.emplace_back(*reinterpret_cast<CUstream*>(event), stream); });
}
CUresult cuEventDestroy(CUevent event) {
  return in_context([&] {
    --state.events;
    delete reinterpret_cast<CUstream*>(event);
  });
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, stream == state.capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
// Drivers still export this version, which CUDA 13's header leaves out.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph*,
                                              const CUgraphNode**, size_t*) {
  *id = state.capture_id;
  return cuStreamIsCapturing(stream, status);
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, state.capture_mode);
  return CUDA_SUCCESS;
}
