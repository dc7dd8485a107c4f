#include "api/runtime/states.h"
#include "runtime/cuda_device.h"

namespace tw {

using namespace detail;  // NOLINT(google-build-using-namespace)

void DeviceState::waiting(Where at, const std::function<void(runtime::Device&)>& work) const {
  translating<DeviceError>(at, [&] {
    try {
      work(*device);
    } catch (const std::runtime_error&) {
      runtime::LoadedModule::throw_failed_assertion(*device);
      throw;
    }
  });
}

const std::string& Device::name() const { return state_of(*this)->name; }
const std::string& Device::arch() const { return state_of(*this)->arch; }

void Device::synchronize(Stream stream, Where at) const {
  state_of(*this)->waiting(at, [&](runtime::Device& device) { device.synchronize(stream); });
}

int gpu_count() {
  int count = 0;
  while (runtime::find_gpu(count)) ++count;
  return count;
}

Device gpu(int index, Where at) {
  return translating<DeviceError>(at, [&] {
    std::shared_ptr<runtime::Device> device = runtime::cuda_platform().device(index);
    const runtime::GpuInfo info = runtime::find_gpu(index).value();
    return Device(std::make_shared<DeviceState>(DeviceState{std::move(device),
                                                            {runtime::Place::Kind::Cuda, index},
                                                            info.name,
                                                            tileweave::format("sm_{}{}", info.major, info.minor)}));
  });
}

}  // namespace tw
