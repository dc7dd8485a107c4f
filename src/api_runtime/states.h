#pragma once

#include <tileweave/runtime.h>

#include <functional>
#include <mutex>

#include "api_runtime/errors.h"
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
  using Variant = runtime::Launcher::ArtifactPtr;

  Variant fast;
  std::function<Variant()> make_general;  // Unset if `fast` assumes nothing.

  /// Calls `make_general` once.
  Variant general();

  std::mutex mutex;
  Variant made_general;
};

}  // namespace tw::detail
