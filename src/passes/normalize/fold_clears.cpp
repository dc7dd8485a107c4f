#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using ir::Gemm;

Block fold_in(const Block& block, const Site& start) {
  Block result;
  Site site = start;
  for (const Stmt& stmt : block) {
    if (stmt.is<ir::Let>()) site.step_over(stmt);
    const auto* gemm = stmt.as<Gemm>();
    if (gemm == nullptr || !gemm->c.is_whole() || gemm->c.buffer->scope != Scope::Fragment) {
      result.push_back(stmt.is_collective() ? stmt : map_blocks(stmt, site, fold_in));
      continue;
    }
    const auto previous = std::find_if(result.rbegin(), result.rend(), [&](const Stmt& earlier) {
      return effects_of(earlier).touches(gemm->c.buffer) || analysis::escapes(earlier);
    });
    Gemm folded = *gemm;
    folded.clear = ir::bool_constant(true);
    const Stmt clearing(stmt.location(), folded);
    const bool folds = previous != result.rend() && analysis::only_clears(*previous, gemm->c.buffer, site) &&
                       !effects_of(clearing).reads(gemm->c.buffer);
    if (folds) result.erase(std::next(previous).base());
    result.push_back(folds ? clearing : stmt);
  }
  return result;
}

}  // namespace

void fold_clears(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = fold_in(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
