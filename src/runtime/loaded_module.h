#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "plan/launch_plan.h"
#include "runtime/device.h"

namespace tileweave::runtime {

/// A `T.device_assert` failed.
class AssertionFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An artifact's code on one device, with the record to which its assertions report.
///
/// A call does not wait for the GPU, so a failure there comes to light later. It is thrown by the next launch that the
/// trap makes fail. If there is none, it is printed when the module is unloaded, or the process ends.
class LoadedModule {
 public:
  LoadedModule(std::shared_ptr<Device> device, const plan::Artifact& artifact);
  ~LoadedModule();
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;

  const std::shared_ptr<Device>& device() const { return device_; }
  Module& module() const { return *module_; }
  /// Null if the code has no assertions.
  plan::ErrorRecord* error_record() const { return record_; }

  /// The words for the failure that `record` tells of, if it does.
  std::optional<std::string> failure_in(const plan::ErrorRecord& record) const;

  /// Throws `AssertionFailure` if an assertion has failed on this device that nobody was told of.
  static void throw_failed_assertion(const Device& device);
  /// Prints every such failure to the standard error stream.
  static void print_failed_assertions();

 private:
  std::optional<std::string> take_failure();

  std::shared_ptr<Device> device_;
  std::unique_ptr<Module> module_;
  std::vector<plan::Assertion> assertions_;
  plan::ErrorRecord* record_ = nullptr;
};

/// For code in a graph, which may be replayed at any time, whatever has become of its owner.
void keep_for_ever(const std::shared_ptr<LoadedModule>& loaded);

}  // namespace tileweave::runtime
