#pragma once

#include <vector>

#include "passes/passes.h"

namespace tileweave::compiler {

/// A strategy that was tried, and what came of it.
struct Attempt {
  passes::Strategy strategy;
  int64_t shared_bytes = 0;
  analysis::RegisterBudget registers;
};

/// Remarks on what the last of `attempts`, which gave `unit`, does without, and on what having it would have taken.
void remark_on_fallbacks(const std::vector<Attempt>& attempts, const target::Target& target,
                         analysis::CompilationUnit& unit);

}  // namespace tileweave::compiler
