#include <functional>
#include <numeric>
#include <utility>

#include "api/runtime/dtypes.h"
#include "api/runtime/states.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

runtime::Platform platform_of(const std::shared_ptr<DeviceState>& own) {
  const auto device = [own](int index) {
    if (index == own->place.index) return own->device;
    throw runtime::ArgumentError(tileweave::format("the kernel is on {}, but its tensors are on {}", own->place,
                                                   runtime::Place{own->place.kind, index}));
  };
  return {own->place.kind, device, [own] { return own->place.index; }};
}

runtime::Argument to_runtime(const auto& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return *integer;
  if (const auto* natural = std::get_if<uint64_t>(&value)) {
    if (std::in_range<int64_t>(*natural)) return static_cast<int64_t>(*natural);
    return *natural;
  }
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* handle = std::get_if<Tensor>(&value)) {
    const TensorState& tensor = *state_of(*handle);
    return runtime::TensorView{tensor.data, tensor.device->place, internal(tensor.dtype), tensor.shape, tensor.strides};
  }
  return runtime::NoneArgument{};
}

/// Pairs of 4-bit floats are bytes here.
DType result_type(tileweave::DType stored) {
  if (const std::optional<DType> dtype = exposed(stored)) return *dtype;
  if (stored.bits() == 8) return DType::UInt8;
  throw runtime::ArgumentError(tileweave::format("a tw::Tensor cannot hold an output of type {}", stored));
}

class CallEnvironment final : public runtime::Environment {
 public:
  CallEnvironment(std::shared_ptr<DeviceState> device, Stream stream) : device_(std::move(device)), stream_(stream) {}

  runtime::Stream stream(runtime::Place /*place*/) override { return stream_; }

  void* allocate_result(const runtime::Storage& storage, runtime::Place /*place*/,
                        const std::shared_ptr<runtime::Device>& /*device*/) override {
    const int64_t size = std::reduce(storage.shape.begin(), storage.shape.end(), int64_t{1}, std::multiplies());
    const TensorState layout{device_, result_type(storage.dtype), storage.shape, storage.strides, size};
    return results_.emplace_back(allocate(layout, storage.bytes)).data();
  }

  const std::vector<Tensor>& results() const { return results_; }

 private:
  std::shared_ptr<DeviceState> device_;
  Stream stream_;
  std::vector<Tensor> results_;
};

}  // namespace

struct detail::KernelState {
  KernelState(const std::shared_ptr<ArtifactState>& artifact, std::shared_ptr<DeviceState> where)
      : device(std::move(where)),
        launcher(artifact->fast, platform_of(device), std::bind_front(&ArtifactState::variant, artifact)) {}

  std::shared_ptr<DeviceState> device;
  runtime::Launcher launcher;
};

Kernel::Kernel(const Artifact& artifact, const Device& device)
    : Handle(std::make_shared<KernelState>(state_of(artifact), state_of(device))) {}

std::vector<Tensor> Kernel::operator()(const std::vector<Argument>& arguments, Stream stream, Where at) const {
  KernelState& kernel = *state_of(*this);
  return translating<DeviceError>(at, [&] {
    std::vector<runtime::Argument> views;
    views.reserve(arguments.size());
    for (const Argument& argument : arguments) views.push_back(to_runtime(argument.value_));
    CallEnvironment environment(kernel.device, stream);
    kernel.launcher.call(views, environment);
    return environment.results();
  });
}

}  // namespace tw
