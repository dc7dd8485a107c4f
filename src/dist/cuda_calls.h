#pragma once

#include <array>
#include <vector>

#include "runtime/cuda_driver.h"

/// What ranks need of the CUDA driver beyond launching: shared memory, flags in streams, and partitions of a GPU.
namespace tileweave::dist::cuda {

using runtime::cuda::Address;
using runtime::cuda::Handle;
using runtime::cuda::Result;

inline constexpr unsigned kEnablePeerAccess = 1;

struct IpcHandle {
  std::array<char, 64> bytes;
};

/// A set of multiprocessors.
struct alignas(8) Resource {
  int type;
  std::array<unsigned char, 92> internal;
  unsigned multiprocessors;
  std::array<unsigned char, 44> rest;
};

// The member, the library's symbol, and the parameters.
#define TW_DIST_FUNCTIONS(X)                                                                                           \
  X(export_memory, cuIpcGetMemHandle, IpcHandle*, Address)                                                             \
  X(import_memory, cuIpcOpenMemHandle_v2, Address*, IpcHandle, unsigned)                                               \
  X(unmap_memory, cuIpcCloseMemHandle, Address)                                                                        \
  X(pointer_attribute, cuPointerGetAttribute, void*, int, Address)                                                     \
  X(peer_attribute, cuDeviceGetP2PAttribute, int*, int, int, int)                                                      \
  X(write_32, cuStreamWriteValue32_v2, Handle, Address, uint32_t, unsigned)                                            \
  X(write_64, cuStreamWriteValue64_v2, Handle, Address, uint64_t, unsigned)                                            \
  X(wait_32, cuStreamWaitValue32_v2, Handle, Address, uint32_t, unsigned)                                              \
  X(wait_64, cuStreamWaitValue64_v2, Handle, Address, uint64_t, unsigned)                                              \
  X(get_resource, cuDeviceGetDevResource, int, Resource*, int)                                                         \
  X(split_resource, cuDevSmResourceSplitByCount, Resource*, unsigned*, const Resource*, Resource*, unsigned, unsigned) \
  X(describe_resource, cuDevResourceGenerateDesc, Handle*, Resource*, unsigned)                                        \
  X(create_green_context, cuGreenCtxCreate, Handle*, Handle, int, unsigned)                                            \
  X(create_green_stream, cuGreenCtxStreamCreate, Handle*, Handle, unsigned, int)

/// Those that the driver lacks are null.
struct Calls {
#define TW_DECLARE(member, symbol, ...) Result (*member)(__VA_ARGS__) = nullptr;
  TW_DIST_FUNCTIONS(TW_DECLARE)
#undef TW_DECLARE
};

const Calls& calls();
Handle primary_context(int gpu);

/// Makes a GPU's primary context current for a scope.
class OnGpu {
 public:
  explicit OnGpu(int gpu) : OnGpu(primary_context(gpu)) {}
  explicit OnGpu(Handle context);
  OnGpu(const OnGpu&) = delete;
  OnGpu& operator=(const OnGpu&) = delete;
  ~OnGpu();

 private:
  bool pushed_;
};

/// Queues a store to a flag of 4 or 8 bytes, or stalls the stream until the flag equals `value`. Neither takes an SM.
void use_flag(bool waits, int gpu, void* flag, int bytes, uint64_t value, Handle stream);

bool has_peer_atomics(int gpu, int other);

/// Some of a GPU's multiprocessors, and streams whose kernels run only on those.
struct Partition {
  int multiprocessors = 0;
  Handle main_stream = nullptr, side_stream = nullptr;
};

/// `count` equal and disjoint partitions. They last as long as the process, because frameworks remember streams.
std::vector<Partition> partitions_of(int gpu, int count);

}  // namespace tileweave::dist::cuda
