#pragma once

#include <set>

#include "nvidia/ops/gemm_tiling.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {

/// Deals out tensor memory to a kernel's plain gemms, in source order. Gemms on one fragment share its cells.
class CellBudget {
 public:
  CellBudget(const CompilationUnit& unit, int columns);

  /// Whether the kernel may use tensor memory at all, and has enough left for this gemm.
  bool admits(const ir::Gemm& gemm, const GemmTiling& tiling, const Refusal& refuse) const;
  /// The fragments of `gemm` have the tiling's layouts by now.
  void take(const ir::Gemm& gemm, const GemmTiling& tiling);

 private:
  const CompilationUnit& unit_;
  std::string obstacle_;
  std::set<Buffer> addressed_, accumulators_, operands_;
  int left_;
};

}  // namespace tileweave::nvidia
