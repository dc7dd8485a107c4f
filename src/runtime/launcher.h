#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "plan/launch_plan.h"
#include "runtime/binding.h"
#include "runtime/device.h"
#include "runtime/loaded_module.h"

namespace tileweave::runtime {

/// The devices on which a kernel can run.
struct Platform {
  Place::Kind memory = Place::Kind::Host;
  std::function<std::shared_ptr<Device>(int index)> device;
  /// Where a call without tensors runs.
  std::function<int()> current_index = [] { return 0; };
};

/// What the caller's framework provides for one call.
class Environment {
 public:
  virtual ~Environment() = default;

  virtual Stream stream(Place place) = 0;
  /// Asked for each result that was not passed, in order. Memory is aligned to at least 64 bytes.
  virtual void* allocate_result(const Storage& storage, Place place, const std::shared_ptr<Device>& device) = 0;
  /// Memory that the work of this call may use, or null to leave the matter to the device.
  virtual void* allocate_scratch(size_t /*bytes*/, Place /*place*/) { return nullptr; }
};

/// Interprets an artifact's launch plan. It may be called from many threads at once, and never waits for a GPU.
class Launcher {
 public:
  using ArtifactPtr = std::shared_ptr<const plan::Artifact>;

  /// `general_variant` is asked when a call first breaks the assumptions of `artifact`.
  Launcher(ArtifactPtr artifact, Platform platform, std::function<ArtifactPtr()> general_variant = {});
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;

  const plan::Artifact& artifact() const { return *artifact_; }
  Place::Kind memory() const { return platform_.memory; }

  /// Takes the arguments that `Binder::bind` takes. An `ArgumentError` comes before anything is launched.
  void call(std::span<const Argument> arguments, Environment& environment);

  /// The results that a call with these inputs would allocate.
  std::vector<Storage> results(std::span<const Argument> inputs) const;

 private:
  class Call;

  bool assumptions_hold(const Binding& binding) const;
  Launcher& general();
  std::shared_ptr<LoadedModule> loaded_on(const std::shared_ptr<Device>& device);

  ArtifactPtr artifact_;
  Platform platform_;
  Binder binder_;
  std::function<ArtifactPtr()> general_variant_;

  std::mutex mutex_;  // Guards the two below.
  std::unique_ptr<Launcher> general_;
  std::vector<std::shared_ptr<LoadedModule>> loaded_;
};

}  // namespace tileweave::runtime
