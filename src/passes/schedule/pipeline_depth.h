#pragma once

#include <algorithm>

#include "ir/control.h"
#include "passes/passes.h"

namespace tileweave::passes {

/// The slots that the loads of a loop get; 0 if the loop is not pipelined.
inline int pipeline_depth(const ir::Stmt& stmt, const Strategy& strategy) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined || loop->stages <= 0) return 0;
  return std::min(std::max(loop->stages, strategy.min_stages), strategy.max_stages);
}

}  // namespace tileweave::passes
