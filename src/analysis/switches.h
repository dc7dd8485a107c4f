#pragma once

namespace tileweave::analysis {

/// What the user allows the compiler to do.
struct Switches {
  bool guard_global_accesses = true;
  bool insert_barriers = true;  // Between the author's per-thread statements. Tile operations always get theirs.
  bool wide_indices = false;
  bool fast_math = false;  // Functions are approximate, and sums of floats may be regrouped.
  bool warp_specialization = true;
  bool tma = true;
  bool wgmma = true;
  bool async_copy = true;
  bool vectorize = true;
  bool reuse_shared_memory = true;
  bool dependent_launch = true;
  int blocks_per_tile = 0;  // That share the work of each of the author's blocks, where they can. 0 leaves it open.
};

}  // namespace tileweave::analysis
