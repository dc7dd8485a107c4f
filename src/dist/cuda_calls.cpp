#include "dist/cuda_calls.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "support/text.h"

namespace tileweave::dist::cuda {
namespace {

using runtime::cuda::driver;
using runtime::cuda::DriverError;

constexpr int kMultiprocessorResource = 1;
constexpr unsigned kDefaultStream = 1, kNonBlocking = 1, kWaitUntilEqual = 1, kFlushRemoteWrites = 1U << 30;
constexpr int kUrgent = -1;
/// Hopper splits its multiprocessors in eights, and earlier GPUs more finely.
constexpr unsigned kSplitStep = 8;

int device_of(int gpu) {
  int device = 0;
  driver().check(driver().get_device(&device, gpu), format("opening GPU {}", gpu));
  return device;
}

/// A GPU may reorder the writes that reach it from outside, so data can arrive after its flag unless the wait flushes.
unsigned wait_mode(int gpu) {
  int can_flush = 0;
  driver().check(
      driver().device_attribute(&can_flush, runtime::cuda::DeviceAttribute::CanFlushRemoteWrites, device_of(gpu)),
      "asking whether a GPU can flush remote writes");
  return kWaitUntilEqual | (can_flush != 0 ? kFlushRemoteWrites : 0);
}

std::vector<Resource> split(int device, unsigned count) {
  Resource whole{};
  driver().check(calls().get_resource(device, &whole, kMultiprocessorResource), "counting a GPU's multiprocessors");
  // Not all multiprocessors can be grouped, so an even share may give too few groups.
  for (unsigned share = whole.multiprocessors / count / kSplitStep * kSplitStep; share > 0; share -= kSplitStep) {
    std::vector<Resource> parts(count);
    Resource remainder{};
    unsigned made = count;
    driver().check(calls().split_resource(parts.data(), &made, &whole, &remainder, 0, share), "partitioning a GPU");
    if (made == count) return parts;
  }
  throw DriverError(format("a GPU with {} multiprocessors cannot be split into {} partitions of at least {}",
                           whole.multiprocessors, count, kSplitStep));
}

Partition make_partition(int device, Resource& resource) {
  constexpr std::string_view kDoing = "creating a partition of a GPU";
  Handle description = nullptr;
  Handle context = nullptr;
  Partition partition{.multiprocessors = static_cast<int>(resource.multiprocessors)};
  driver().check(calls().describe_resource(&description, &resource, 1), kDoing);
  driver().check(calls().create_green_context(&context, description, device, kDefaultStream), kDoing);
  driver().check(calls().create_green_stream(&partition.main_stream, context, kNonBlocking, 0), kDoing);
  driver().check(calls().create_green_stream(&partition.side_stream, context, kNonBlocking, kUrgent), kDoing);
  return partition;
}

}  // namespace

const Calls& calls() {
  static const Calls opened = [] {
    driver();  // It reports a missing library.
    void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    Calls found;
#define TW_LOOK_UP(member, symbol, ...) \
  found.member = reinterpret_cast<decltype(found.member)>(dlsym(library, #symbol));
    TW_DIST_FUNCTIONS(TW_LOOK_UP)
#undef TW_LOOK_UP
    if (found.wait_64 == nullptr) throw DriverError("ranks need a driver for CUDA 12 or later");
    return found;
  }();
  return opened;
}

Handle primary_context(int gpu) {
  static std::mutex mutex;
  static auto* const contexts = new std::map<int, Handle>;
  const std::scoped_lock lock(mutex);
  Handle& context = (*contexts)[gpu];
  if (context == nullptr)
    driver().check(driver().retain_primary_context(&context, device_of(gpu)), "creating a context");
  return context;
}

OnGpu::OnGpu(Handle context) : pushed_(driver().push_context(context) == runtime::cuda::kSuccess) {}

OnGpu::~OnGpu() {
  Handle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

void use_flag(bool waits, int gpu, void* flag, int bytes, uint64_t value, Handle stream) {
  const OnGpu scope(gpu);
  const auto address = reinterpret_cast<Address>(flag);
  const unsigned mode = waits ? wait_mode(gpu) : 0;
  const Result result = bytes == 8 ? (waits ? calls().wait_64 : calls().write_64)(stream, address, value, mode)
                                   : (waits ? calls().wait_32 : calls().write_32)(stream, address, value, mode);
  driver().check(result, waits ? "queueing a wait for a flag" : "queueing a store to a flag");
}

bool has_peer_atomics(int gpu, int other) {
  constexpr int kNativeAtomics = 3;
  int supported = 0;
  driver().check(calls().peer_attribute(&supported, kNativeAtomics, device_of(gpu), device_of(other)),
                 "asking how two GPUs are linked");
  return supported != 0;
}

std::vector<Partition> partitions_of(int gpu, int count) {
  if (calls().create_green_stream == nullptr) {
    throw DriverError("ranks that share a GPU need a driver for CUDA 12.5 or later; or pass processes=True");
  }
  static std::mutex mutex;
  static auto* const made = new std::map<std::pair<int, int>, std::vector<Partition>>;
  const OnGpu scope(gpu);
  const std::scoped_lock lock(mutex);
  if (const auto found = made->find({gpu, count}); found != made->end()) return found->second;
  const int device = device_of(gpu);
  std::vector<Partition> partitions;
  for (Resource& resource : split(device, count)) partitions.push_back(make_partition(device, resource));
  return (*made)[{gpu, count}] = partitions;
}

}  // namespace tileweave::dist::cuda
