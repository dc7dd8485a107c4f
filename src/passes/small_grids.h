#pragma once

#include "analysis/dependence.h"
#include "target/occupancy.h"

namespace tileweave::passes {

/// Whether the grid is known to give each block an SM to itself. Latency then bounds it, and occupancy is free.
inline bool is_small_grid(const ir::Kernel& kernel, const target::Tuning& tuning) {
  const auto [x, y, z] = kernel.cluster.value_or(std::array{1, 1, 1});
  return has_sm_for_each(tuning, analysis::block_count(kernel), int64_t{x} * y * z);
}

}  // namespace tileweave::passes
