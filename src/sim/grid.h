#pragma once

#include <cfenv>

#include "sim/launch.h"

namespace tileweave::sim {

/// The host program may have chosen to flush subnormals, which must not change what a kernel computes.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;
  DefaultFloatingPoint& operator=(const DefaultFloatingPoint&) = delete;

 private:
  std::fenv_t saved_{};
};

/// Runs every block of the launch to its end, or throws.
///
/// Blocks that cannot wait for each other run one after another, in a seeded order. Several host threads get the same
/// result sooner by speculating: each runs some of the blocks and claims the bytes that they touch. If no thread
/// writes what another touches, the order does not matter. Otherwise, and after any error, memory is restored and the
/// launch runs again on one thread. So results and reports depend on the seed alone.
void run_grid(Launch& launch);

}  // namespace tileweave::sim
