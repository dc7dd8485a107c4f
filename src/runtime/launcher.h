#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "plan/variants.h"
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
  /// Gives a variant that allows at least what is asked, or null if there is none.
  using VariantSource = std::function<plan::ArtifactPtr(const plan::Variant& wanted)>;

  /// `source` is asked when calls first break the assumptions of `artifact` in some way.
  Launcher(plan::ArtifactPtr artifact, Platform platform, VariantSource source = {});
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

  void run(Binding& binding, Environment& environment);
  /// Nothing if the assumptions hold.
  std::optional<plan::Variant> variant_for(const Binding& binding) const;
  /// Null if there is no such variant.
  Launcher* launcher_of(const plan::Variant& wanted);
  [[noreturn]] void refuse(const Binding& binding) const;
  std::shared_ptr<LoadedModule> loaded_on(const std::shared_ptr<Device>& device);

  plan::ArtifactPtr artifact_;
  Platform platform_;
  Binder binder_;
  VariantSource source_;

  std::mutex mutex_;  // Guards the two below.
  std::vector<std::pair<plan::Variant, std::unique_ptr<Launcher>>> variants_;
  std::vector<std::shared_ptr<LoadedModule>> loaded_;
};

}  // namespace tileweave::runtime
