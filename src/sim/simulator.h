#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>

#include "runtime/device.h"

namespace tileweave::sim {

/// A race, a deadlock, a bad access or a trap, told in the user's names and lines.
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
};

/// A device that executes PTX on the host, on host memory.
std::shared_ptr<runtime::Device> make_simulator(Options options = {});

}  // namespace tileweave::sim
