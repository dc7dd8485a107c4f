#include "runtime/loaded_module.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>
#include <set>

#include "support/text.h"

namespace tileweave::runtime {
namespace {

/// The modules that have an error record.
struct Watched {
  std::mutex mutex;
  std::vector<LoadedModule*> modules;
};

Watched& watched() {
  // Never destroyed, because modules may be. The handler is registered after the driver's own, so it runs while the
  // records are still mapped.
  static auto* const instance = [] {
    static_cast<void>(std::atexit(LoadedModule::print_failed_assertions));
    return new Watched;
  }();
  return *instance;
}

void print(const std::optional<std::string>& failure) {
  if (failure) static_cast<void>(std::fprintf(stderr, "tileweave: %s\n", failure->c_str()));
}

}  // namespace

LoadedModule::LoadedModule(std::shared_ptr<Device> device, const plan::Artifact& artifact)
    : device_(std::move(device)), module_(device_->load(artifact.image)), assertions_(artifact.plan.assertions) {
  if (assertions_.empty()) return;
  record_ = new (device_->allocate_host_visible(sizeof(plan::ErrorRecord))) plan::ErrorRecord{};
  const std::scoped_lock lock(watched().mutex);
  watched().modules.push_back(this);
}

LoadedModule::~LoadedModule() {
  if (record_ == nullptr) return;
  {
    const std::scoped_lock lock(watched().mutex);
    std::erase(watched().modules, this);
  }
  module_.reset();  // Waits for the kernels that may yet write the record.
  print(take_failure());
  device_->release_host_visible(record_);
}

std::optional<std::string> LoadedModule::failure_in(const plan::ErrorRecord& record) const {
  const auto [number, block, thread] = record;
  if (number == 0 || number > assertions_.size()) return std::nullopt;
  const auto& [message, at] = assertions_[number - 1];
  if (!at) return message;
  return format("{}: assertion failed in block ({}, {}, {}), thread ({}, {}, {}){}{}", at, block[0], block[1], block[2],
                thread[0], thread[1], thread[2], message.empty() ? "" : ": " + message, quote_source(at));
}

std::optional<std::string> LoadedModule::take_failure() {
  std::optional<std::string> failure = failure_in(*record_);
  if (failure) *record_ = {};
  return failure;
}

void LoadedModule::throw_failed_assertion(const Device& device) {
  const std::scoped_lock lock(watched().mutex);
  for (LoadedModule* loaded : watched().modules) {
    if (loaded->device_.get() != &device) continue;
    if (const std::optional<std::string> failure = loaded->take_failure()) throw AssertionFailure(*failure);
  }
}

void LoadedModule::print_failed_assertions() {
  const std::scoped_lock lock(watched().mutex);
  for (LoadedModule* loaded : watched().modules) print(loaded->take_failure());
}

void keep_for_ever(const std::shared_ptr<LoadedModule>& loaded) {
  static auto* const mutex = new std::mutex;
  static auto* const kept = new std::set<std::shared_ptr<LoadedModule>>;
  const std::scoped_lock lock(*mutex);
  kept->insert(loaded);
}

}  // namespace tileweave::runtime
