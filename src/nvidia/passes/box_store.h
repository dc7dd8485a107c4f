#pragma once

#include "analysis/site.h"
#include "analysis/variance.h"

namespace tileweave::nvidia {

/// A `DistributedLoop` that, whenever `condition` holds, does nothing but write each element of a box of global memory.
struct BoxStore {
  ir::Region box;                                // It starts at no negative index.
  ir::Expr condition = ir::bool_constant(true);  // The same for all threads.
  ir::Block computation;                         // What precedes the write in each iteration.
  ir::Expr value;
  bool adds = false;  // Atomically, and within one GPU.
  Location at;

  /// The shared tile that holds the values as they are, if one does. `loop` is the statement that this describes.
  std::optional<ir::Region> shared_source(const ir::Stmt& loop, const analysis::Site& site) const;
};

std::optional<BoxStore> as_box_store(const ir::Stmt& loop, const analysis::Site& site,
                                     const analysis::Variance& variance, const Refusal& refuse);

}  // namespace tileweave::nvidia
