#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "plan/module_image.h"
#include "support/dtype.h"

namespace tileweave::runtime {

/// A device's own handle for a stream; null is its default stream.
using Stream = void*;

/// An encoded TMA descriptor. Its contents mean something only to the device that encoded it.
struct alignas(128) EncodedTensorMap {
  std::array<uint64_t, 16> opaque;
};

/// A TMA descriptor with zero fill. Axes are listed fastest first.
struct TensorMapSpec {
  void* base = nullptr;
  DType dtype;
  int rank = 0;
  std::array<uint64_t, 5> dims{};
  std::array<uint64_t, 4> byte_strides{};  // Of every axis but the first.
  std::array<uint32_t, 5> box{};
  int swizzle_bytes = 0;                                // 0, 32, 64 or 128.
  int pixel_step = 0, first_pixel = 0, last_pixel = 0;  // For im2col mode; see `plan::TensorMap`.
};

/// Global memory that a launch may touch. The simulator checks bounds against these, and names them in reports.
struct MemorySpan {
  std::string_view name;
  void* base = nullptr;
  size_t bytes = 0;
};

/// Memory of which a share should stay in the L2 cache during a launch.
struct CacheWindow {
  void* base = nullptr;
  size_t bytes = 0;  // 0 asks for nothing.
  float hit_ratio = 0;
};

struct LaunchRequest {
  int kernel = 0;  // Index into `ModuleImage::kernels`.
  std::array<uint32_t, 3> grid{1, 1, 1}, block{1, 1, 1}, cluster{1, 1, 1};
  uint32_t shared_bytes = 0;
  bool cooperative = false;
  bool programmatic = false;
  std::span<void* const> arguments;  // The address of each kernel argument's value.
  std::span<const MemorySpan> memory;
  Stream stream = nullptr;
  CacheWindow l2_window;
  /// If positive, the blocks wait for each other, and the launch is refused unless so many multiprocessors hold them.
  int resident_on = 0;
};

/// Device code, loaded. It may be launched from many threads at once.
class Module {
 public:
  virtual ~Module() = default;
  virtual void launch(const LaunchRequest& request) = 0;
  /// The driver's own handle, if there is one.
  virtual void* native_handle() const { return nullptr; }
};

/// One GPU, real or simulated.
class Device {
 public:
  virtual ~Device() = default;

  virtual int multiprocessor_count() const = 0;
  virtual std::unique_ptr<Module> load(const plan::ModuleImage& image) = 0;
  virtual void encode(const TensorMapSpec& spec, EncodedTensorMap& map) = 0;

  virtual void* allocate(size_t bytes) = 0;
  virtual void release(void* memory) = 0;
  /// Memory for the work queued on `stream` between the two calls. Neither waits for the device.
  virtual void* allocate_in_order(size_t bytes, Stream /*stream*/) { return allocate(bytes); }
  virtual void release_in_order(void* memory, Stream /*stream*/) { release(memory); }
  /// Memory that kernels and the host reach at one address, and that the host can still read after a trap.
  virtual void* allocate_host_visible(size_t bytes) { return allocate(bytes); }
  virtual void release_host_visible(void* memory) { release(memory); }
  /// Where kernels reach these bytes of the host's memory; null if they cannot.
  virtual void* mapped_address(void* host, size_t /*bytes*/) { return host; }

  virtual void fill(void* memory, uint8_t byte, size_t bytes, Stream stream) = 0;
  /// Either side may be host memory.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  /// Whether work queued on `stream` goes into a graph, to be replayed later.
  virtual bool is_capturing(Stream /*stream*/) { return false; }

  /// Says that `span` holds nothing yet. The simulator poisons it.
  virtual void mark_uninitialized(const MemorySpan& /*span*/) {}
};

}  // namespace tileweave::runtime
