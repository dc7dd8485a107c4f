#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "dist/region.h"
#include "runtime/loaded_module.h"

namespace tileweave::dist {

/// NVSHMEM's host library, in a process that is one of its PEs. Calls that are *collective* need all PEs, so no
/// destructor makes one: what is not given back goes with the process.
class Nvshmem {
 public:
  /// Opens the library at `path`, for this GPU. Throws `std::runtime_error` if it cannot.
  Nvshmem(const std::string& path, int gpu);

  /// What one PE makes, and all start with.
  std::string make_unique_id() const;
  /// Collective.
  void start(int pe, int pes, const std::string& unique_id);
  /// Collective. No memory of its heap may be in use.
  void finish();
  /// For a process that is about to exit without `finish`. It will then skip the exit handlers that there are now:
  /// the driver's would unmap memory that a thread of NVSHMEM's is polling.
  static void skip_exit_handlers();

  /// Collective: zeroed memory at the same offset of every PE's heap.
  std::shared_ptr<Region> allocate(size_t bytes) const;
  /// Collective.
  void release(void* memory) const;
  /// The copy of `own` on another PE, which keeps `own` alive; null if that PE's memory is not mapped here.
  std::shared_ptr<Region> on_pe(const std::shared_ptr<Region>& own, int pe) const;

  /// Tells a module that is linked with the device library of this PE, once. It then stays loaded until `finish`.
  void adopt(const std::shared_ptr<runtime::LoadedModule>& loaded);
  /// The same for a `CUmodule` of the caller's, who must `forget` it before unloading it.
  void introduce(void* module) const;
  void forget(void* module) const;
  /// Later work on `stream` follows the transfers that earlier work has started.
  void complete_transfers(runtime::Stream stream) const;

 private:
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const;
  template <class... Arguments>
  void call_checked(const char* name, Arguments... arguments) const;

  void* library_;
  int gpu_;
  std::mutex mutex_;
  std::set<std::shared_ptr<runtime::LoadedModule>> modules_;
};

}  // namespace tileweave::dist
