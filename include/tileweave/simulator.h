#pragma once

#include <tileweave/runtime.h>

// The target `tileweave::simulator`.
namespace tw {

struct SimulatorOptions {
  uint64_t seed = 0;  // Fixes the order of warps and blocks, and when asynchronous data lands.
  bool check_races = true;
  int multiprocessors = 4;  // 1 to 1024.
};

/// A device that runs a kernel's PTX on the CPU, in host memory. A race, a deadlock or a bad access is a `DeviceError`
/// that names the kernel's lines. Warnings go to the standard error stream.
Device simulator(const SimulatorOptions& options = {}, Where at = Where::current());

}  // namespace tw
