#pragma once

#include <tileweave/common.h>

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

// Loading and launching compiled kernels: the target `tileweave::runtime`. Copies of these objects share one state, and
// may be used from many threads at once.
namespace tw {

namespace detail {
struct DeviceState;
struct TensorState;
struct ArtifactState;
struct KernelState;
}  // namespace detail

/// A `cudaStream_t`. Null is the default stream. The simulator ignores it, and has finished when a call returns.
using Stream = void*;

/// One GPU, or one simulator.
class Device : public detail::Handle<detail::DeviceState> {
 public:
  using Handle::Handle;

  const std::string& name() const;
  /// What to compile for, such as "sm_90".
  const std::string& arch() const;
  /// Waits for the work on `stream`, and throws `DeviceError` if it failed.
  void synchronize(Stream stream = nullptr, Where at = Where::current()) const;
};

/// Zero where there is no driver.
int gpu_count();
/// Uses the GPU's primary context, as the CUDA runtime does.
Device gpu(int index = 0, Where at = Where::current());

/// An array in a device's memory. Strides count elements.
class Tensor : public detail::Handle<detail::TensorState> {
 public:
  using Handle::Handle;
  /// New row-major memory with undefined contents, which lasts as long as any copy of the tensor.
  Tensor(const Device& device, DType dtype, std::vector<int64_t> shape, Where at = Where::current());
  /// Memory that the caller owns and keeps alive: host memory, if `device` is a simulator. Row-major without `strides`.
  static Tensor borrow(const Device& device, void* data, DType dtype, std::vector<int64_t> shape,
                       std::vector<int64_t> strides = {}, Where at = Where::current());

  void* data() const;
  DType dtype() const;
  const std::vector<int64_t>& shape() const;
  const std::vector<int64_t>& strides() const;
  /// The number of elements.
  int64_t size() const;

  // These move all of a row-major tensor from or to the host, after the work on `stream`, and wait for that.
  void write_bytes(std::span<const std::byte> bytes, Stream stream = nullptr, Where at = Where::current()) const;
  void read_bytes(std::span<std::byte> bytes, Stream stream = nullptr, Where at = Where::current()) const;
  /// Rounds each value to a float type. An integer type must hold it exactly.
  void write(std::span<const double> values, Stream stream = nullptr, Where at = Where::current()) const;
  std::vector<double> read(Stream stream = nullptr, Where at = Where::current()) const;
};

/// A compiled function: its device code and how to launch it. It runs on a GPU of its architecture, or on a simulator.
class Artifact : public detail::Handle<detail::ArtifactState> {
 public:
  using Handle::Handle;
  /// Reads what `save` wrote, or Python's `export_artifact`. An artifact is code, so load only those that you trust.
  static Artifact load(const std::string& path, Where at = Where::current());
  static Artifact from_bytes(std::string_view bytes, Where at = Where::current());
  /// Replaces the file all at once: if that fails, an earlier one stays as it was.
  void save(const std::string& path, Where at = Where::current()) const;
  std::string to_bytes(Where at = Where::current()) const;

  const std::string& name() const;
  const std::string& arch() const;
  /// The CUDA text.
  const std::string& source() const;
  /// For people: the parameters, checks and launches of a call.
  std::string describe() const;
};

/// A tensor or a number; or `nullptr`, for a tensor that the kernel never touches.
class Argument {
 public:
  Argument(const Tensor& tensor) : value_(tensor) {}
  Argument(std::signed_integral auto number) : value_(static_cast<int64_t>(number)) {}
  Argument(std::unsigned_integral auto number) : value_(static_cast<uint64_t>(number)) {}
  Argument(std::floating_point auto number) : value_(static_cast<double>(number)) {}
  Argument(std::nullptr_t) {}

 private:
  friend class Kernel;

  std::variant<std::monostate, Tensor, int64_t, uint64_t, double> value_;
};

/// An artifact on a device.
class Kernel : public detail::Handle<detail::KernelState> {
 public:
  Kernel(const Artifact& artifact, const Device& device);

  /// Checks the arguments, launches without waiting, and returns the outputs. If the caller passes the outputs after
  /// the inputs, they are filled instead, and nothing is returned. Tensors may overlap.
  std::vector<Tensor> operator()(const std::vector<Argument>& arguments, Stream stream = nullptr,
                                 Where at = Where::current()) const;
};

}  // namespace tw
