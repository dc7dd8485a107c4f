#pragma once

#include "analysis/dependence.h"
#include "ir/cluster.h"
#include "target/occupancy.h"

namespace tileweave::passes {

/// Whether the grid is known to give each block an SM to itself. Latency then bounds it, and occupancy is free.
inline bool is_small_grid(const ir::Kernel& kernel, const target::Tuning& tuning) {
  return has_sm_for_each(tuning, analysis::block_count(kernel), ir::blocks_per_cluster(kernel));
}

}  // namespace tileweave::passes
