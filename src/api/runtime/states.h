#pragma once

#include <tileweave/runtime.h>

#include <functional>
#include <mutex>
#include <vector>

#include "api/runtime/errors.h"
#include "runtime/launcher.h"
#include "runtime/loaded_module.h"

/// What the handles of <tileweave/runtime.h> refer to.
namespace tw::detail {

namespace plan = tileweave::plan;
namespace runtime = tileweave::runtime;

struct DeviceState {
  std::shared_ptr<runtime::Device> device;
  runtime::Place place;
  std::string name, arch;

  /// Runs `work`, which waits for the device. A trap makes that fail, and the failed assertion is the better story.
  void waiting(Where at, const std::function<void(runtime::Device&)>& work) const;
};

struct TensorState {
  std::shared_ptr<DeviceState> device;
  DType dtype;
  std::vector<int64_t> shape, strides;
  int64_t size = 0;
  void* data = nullptr;
  std::shared_ptr<void> owner;  // Null if the memory is borrowed.
};

/// A tensor that owns `bytes` of new memory.
Tensor allocate(TensorState layout, size_t bytes);

struct ArtifactState {
  /// Null if the artifact was loaded, and has no such variant.
  plan::ArtifactPtr variant(const plan::Variant& wanted);
  /// Enough of them for any call.
  std::vector<plan::ArtifactPtr> variants_to_store();

  plan::ArtifactPtr fast;
  std::vector<plan::ArtifactPtr> stored;  // All that were loaded. Empty if there is a `compile`.
  std::function<plan::ArtifactPtr(const plan::Variant&)> compile;

  std::mutex mutex;
  std::vector<plan::ArtifactPtr> compiled;
};

}  // namespace tw::detail
