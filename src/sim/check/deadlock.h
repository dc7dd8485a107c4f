#pragma once

#include <memory>
#include <vector>

#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {

/// Fails with an account of who waits for what. `unstarted` clusters wait for room on the GPU.
[[noreturn]] void report_deadlock(const Launch& launch, const std::vector<std::unique_ptr<Cluster>>& resident,
                                  uint64_t unstarted);

}  // namespace tileweave::sim
