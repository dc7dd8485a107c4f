#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "runtime/device.h"

namespace tileweave::sim {

/// A race, a deadlock, a bad access or a trap, told in the user's names and lines. What the kernel stored before, such
/// as the record of a failed assertion, is in memory.
class SimulationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The run was stopped because `Options::interrupted` said so.
class Interrupted : public std::exception {};

struct Options {
  uint64_t seed = 0;  // Fixes the order of warps and blocks, and when asynchronous data lands.
  bool check_races = true;
  int multiprocessors = 4;
  std::function<bool()> interrupted;  // Polled on the launching thread.
  /// Told, on the launching thread, of code that works on today's GPUs but is not promised to. Once a launch and line.
  /// Without it, that goes to the standard error stream.
  std::function<void(const std::string&)> warn;
  /// Receives what a launch wrote with `printf`. Without it, that goes to standard output.
  std::function<void(const std::string&)> print;
  /// Host threads for blocks that cannot communicate; 0 means one for each core.
  int host_threads = 0;
  /// A launch that repeats a recent one exactly gets its outcome without running. See recent_launches.h.
  bool recalls_launches = false;
  /// Report a NaN that a matrix instruction makes. For other operations it is the compiler that adds checks.
  bool check_nans = false;
};

/// A device that executes PTX on the host, on host memory.
///
/// A kernel may touch the spans of its `LaunchRequest`, the device's own allocations, and what has been exposed.
class Simulator : public runtime::Device {
 public:
  /// Lets every later launch touch `span`, which kernels reach through addresses that are stored in memory.
  virtual void expose(const runtime::MemorySpan& span) = 0;
  /// Undoes `expose` for the span that starts at `base`. The device's own allocations stay.
  virtual void withdraw(const void* base) = 0;
};

std::shared_ptr<Simulator> make_simulator(Options options = {});

}  // namespace tileweave::sim
