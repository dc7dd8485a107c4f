#include <algorithm>

#include "analysis/dependence.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "passes/schedule/pipelining.h"
#include "passes/small_grids.h"

namespace tileweave::passes {
namespace {

bool is_gemm(const Stmt& stmt) { return stmt.is<ir::Gemm>(); }

bool fills_shared(const Stmt& stmt) {
  const auto* copy = stmt.as<ir::Copy>();
  return stmt.is<ir::AssembleTile>() ||
         (copy != nullptr && copy->src.buffer->scope == Scope::Global && copy->dst.buffer->scope == Scope::Shared);
}

/// An innermost loop of tile operations, with nothing in it that its author times.
bool is_plain_tile_loop(const Stmt& stmt, const Site& site) {
  const auto* loop = stmt.as<ir::For>();
  if (loop == nullptr || (loop->kind != ir::LoopKind::Serial && loop->kind != ir::LoopKind::Pipelined)) return false;
  const auto stands_out = [](const Stmt& nested) {
    return (is_gemm(nested) && nested.as<ir::Gemm>()->completion != ir::Gemm::Completion::InOrder) ||
           (analysis::is_loop(nested) && has_collective(nested) && tiles_loaded_by(nested).empty());
  };
  if (!has_collective(stmt) || contains(loop->body, stands_out)) return false;
  const ir::Effects effects = effects_of(stmt);
  return !effects.synchronizes && !effects.jumps && !effects.opaque && !site.facts.proves(loop->extent <= 2);
}

}  // namespace

void prepare_prefetching(CompilationUnit& unit, const Setup& setup) {
  // Rings cost occupancy, which a grid that leaves SMs idle has no use for.
  const bool is_small = is_small_grid(unit.kernel, setup.target.tuning);
  const auto pipeline = [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (!is_plain_tile_loop(stmt, site)) return std::nullopt;
    ir::For loop = *stmt.as<ir::For>();
    const bool multiplies = contains(loop.body, is_gemm);
    const auto fills_whole_tile = [](const Stmt& own) { return fills_shared(own) && tile_loaded_by(own); };
    const bool gains =
        multiplies ? contains(loop.body, fills_shared) : is_small && std::ranges::any_of(loop.body, fills_whole_tile);
    if (loop.stages > 0 || !gains) return std::nullopt;
    loop.kind = ir::LoopKind::Pipelined;
    loop.stages = 2;
    unit.remarks.add(Remark::Kind::Schedule, stmt.location(), "pipelined, since it loads tiles {}",
                     multiplies ? "for a gemm" : "and the grid is too small to hide that");
    return Block{{stmt.location(), loop}};
  };
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit), pipeline);
}

}  // namespace tileweave::passes
