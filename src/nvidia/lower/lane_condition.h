#pragma once

#include "arith/facts.h"

namespace tileweave::lower {

/// A condition, as seen by all the lanes of a vector at once.
struct LaneCondition {
  ir::Expr for_all;       // Implies it for every lane.
  bool is_exact = false;  // Otherwise it holds for none.
};

/// Fails unless `condition` is a conjunction of parts that ignore `lane` or compare values linear in it.
std::optional<LaneCondition> across_lanes(const ir::Expr& condition, const ir::Var& lane, int64_t lanes,
                                          const arith::Facts& facts);

}  // namespace tileweave::lower
