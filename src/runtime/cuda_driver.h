#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>

/// The part of the CUDA driver's C interface that the runtime uses. It is declared here, and the library is opened at
/// first use, so that tileweave builds without CUDA and loads without a driver. A test holds it to the vendor's header.
namespace tileweave::runtime::cuda {

/// The driver is missing, or refused a call.
class DriverError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Result = int;
using Handle = void*;  // Of a context, module, function, stream or event.
using Address = uint64_t;

inline constexpr Result kSuccess = 0;
inline constexpr unsigned kPortableAndMapped = 3;
inline constexpr unsigned kEventWithoutTiming = 2;
inline constexpr unsigned kEventAsNode = 1;  // In a capture, a record or a wait is a node that each replay runs.

enum class DeviceAttribute : int {
  Multiprocessors = 16,
  Major = 75,
  Minor = 76,
  SharedBytesPerBlock = 97,
  CanFlushRemoteWrites = 98,
  LargestPersistingL2 = 108,
  LargestL2Window = 109,
};
enum class FunctionAttribute : int {
  StaticSharedBytes = 1,
  LocalBytes = 3,
  MaxDynamicSharedBytes = 8,
  NonPortableCluster = 14,
};
enum class JitOption : int { OptimizationLevel = 7 };
enum class Limit : int { PersistingL2 = 6 };
enum class CaptureMode : int { Relaxed = 2 };
enum class CaptureStatus : int { None = 0 };
enum class AccessProperty : int { Streaming = 1, Persisting = 2 };

enum class MapType : int {
  UInt8 = 0,
  UInt16,
  UInt32,
  Int32,
  UInt64,
  Int64,
  Float16,
  Float32,
  Float64,
  BFloat16,
  UnpackedNibbles = 14,
  UnpackedSixBits
};
enum class MapInterleave : int { None = 0 };
enum class MapSwizzle : int { None = 0, Bytes32, Bytes64, Bytes128 };
enum class MapPromotion : int { Bytes128 = 2 };
enum class MapFill : int { Zero = 0 };

struct AccessWindow {
  void* base;
  size_t bytes;
  float hit_ratio;
  AccessProperty hit, miss;
};

struct LaunchAttribute {
  enum class Id : int { Ignored = 0, AccessWindow = 1, Cooperative = 2, Cluster = 4, Programmatic = 6 };
  Id id;
  union Value {
    std::array<char, 64> padding;
    AccessWindow window;
    int flag;
    std::array<unsigned, 3> cluster;
  } value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// The member, the library's symbol, and the parameters.
#define TW_CUDA_FUNCTIONS(X)                                                                                       \
  X(init, cuInit, unsigned)                                                                                        \
  X(error_name, cuGetErrorName, Result, const char**)                                                              \
  X(error_text, cuGetErrorString, Result, const char**)                                                            \
  X(get_device, cuDeviceGet, int*, int)                                                                            \
  X(device_name, cuDeviceGetName, char*, int, int)                                                                 \
  X(device_attribute, cuDeviceGetAttribute, int*, DeviceAttribute, int)                                            \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, Handle*, int)                                                \
  X(current_context, cuCtxGetCurrent, Handle*)                                                                     \
  X(current_device, cuCtxGetDevice, int*)                                                                          \
  X(push_context, cuCtxPushCurrent_v2, Handle)                                                                     \
  X(pop_context, cuCtxPopCurrent_v2, Handle*)                                                                      \
  X(get_limit, cuCtxGetLimit, size_t*, Limit)                                                                      \
  X(set_limit, cuCtxSetLimit, Limit, size_t)                                                                       \
  X(reset_persisting_l2, cuCtxResetPersistingL2Cache, void)                                                        \
  X(load_module, cuModuleLoadDataEx, Handle*, const void*, unsigned, JitOption*, void**)                           \
  X(unload_module, cuModuleUnload, Handle)                                                                         \
  X(get_function, cuModuleGetFunction, Handle*, Handle, const char*)                                               \
  X(function_attribute, cuFuncGetAttribute, int*, FunctionAttribute, Handle)                                       \
  X(set_function_attribute, cuFuncSetAttribute, Handle, FunctionAttribute, int)                                    \
  X(blocks_per_multiprocessor, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, Handle, int, size_t)             \
  X(launch, cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                         \
  X(encode_map, cuTensorMapEncodeTiled, void*, MapType, uint32_t, void*, const uint64_t*, const uint64_t*,         \
    const uint32_t*, const uint32_t*, MapInterleave, MapSwizzle, MapPromotion, MapFill)                            \
  X(encode_im2col_map, cuTensorMapEncodeIm2col, void*, MapType, uint32_t, void*, const uint64_t*, const uint64_t*, \
    const int*, const int*, uint32_t, uint32_t, const uint32_t*, MapInterleave, MapSwizzle, MapPromotion, MapFill) \
  X(allocate, cuMemAlloc_v2, Address*, size_t)                                                                     \
  X(release, cuMemFree_v2, Address)                                                                                \
  X(allocate_in_order, cuMemAllocAsync, Address*, size_t, Handle)                                                  \
  X(release_in_order, cuMemFreeAsync, Address, Handle)                                                             \
  X(allocate_host, cuMemHostAlloc, void**, size_t, unsigned)                                                       \
  X(release_host, cuMemFreeHost, void*)                                                                            \
  X(map_host, cuMemHostGetDevicePointer_v2, Address*, void*, unsigned)                                             \
  X(fill, cuMemsetD8Async, Address, unsigned char, size_t, Handle)                                                 \
  X(copy, cuMemcpyAsync, Address, Address, size_t, Handle)                                                         \
  X(synchronize, cuStreamSynchronize, Handle)                                                                      \
  X(create_event, cuEventCreate, Handle*, unsigned)                                                                \
  X(record_event, cuEventRecord, Handle, Handle)                                                                   \
  X(record_event_with_flags, cuEventRecordWithFlags, Handle, Handle, unsigned)                                     \
  X(wait_for_event, cuStreamWaitEvent, Handle, Handle, unsigned)                                                   \
  X(destroy_event, cuEventDestroy_v2, Handle)                                                                      \
  X(capture_status, cuStreamIsCapturing, Handle, CaptureStatus*)                                                   \
  X(capture_info, cuStreamGetCaptureInfo_v2, Handle, CaptureStatus*, uint64_t*, Handle*, const Handle**, size_t*)  \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, CaptureMode*)

struct Driver {
#define TW_DECLARE(member, symbol, ...) Result (*member)(__VA_ARGS__) = nullptr;
  TW_CUDA_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE

  /// Throws `DriverError` unless `result` is success. `doing` completes "while ...".
  void check(Result result, std::string_view doing) const;
};

/// The driver, initialised. Throws `DriverError` if there is none, or it has no GPU.
const Driver& driver();

}  // namespace tileweave::runtime::cuda
