#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/ops/gemm_tiling.h"
#include "nvidia/passes/passes.h"

namespace tileweave::nvidia {
namespace {

using ir::Gemm;

constexpr int64_t kRowsOfWgmma = 64;
/// With more, `mma.sync` uses each piece of B twice, and is as quick.
constexpr int64_t kMostRows = 16;

Buffer transposed(const Buffer& matrix) {
  ir::BufferNode node = *matrix;
  std::ranges::reverse(node.shape);
  return make_buffer(std::move(node));
}

/// C' = B' A', into `result`.
Gemm swapped(const Gemm& gemm, const Buffer& result) {
  return {.a = gemm.b,
          .b = gemm.a,
          .c = Region::whole(result),
          .transpose_a = !gemm.transpose_b,
          .transpose_b = !gemm.transpose_a,
          .clear = gemm.clear,
          .policy = ir::WarpPolicy::FullRow};
}

bool gains_wgmma(const Gemm& gemm, const Site& site, const target::Target& target) {
  const bool is_plain = !gemm.is_sparse() && !gemm.is_scaled() && gemm.completion == Gemm::Completion::InOrder;
  const bool has_descriptors = gemm.a.buffer->scope == Scope::Shared && gemm.b.buffer->scope == Scope::Shared &&
                               (gemm.a.buffer->dtype.bits() == 16 || (!gemm.transpose_a && gemm.transpose_b));
  const int64_t warpgroups = site.threads.count / layout::kWarpgroupSize;
  return is_plain && has_descriptors && gemm.m() <= kMostRows && gemm.n() >= warpgroups * kRowsOfWgmma &&
         gemm.c.is_whole() && gemm.c.axes == std::vector{0, 1} && gemm.c.buffer->rank() == 2 &&
         tile_for_wgmma(swapped(gemm, transposed(gemm.c.buffer)), site.threads, target,
                        target.limits.registers_per_thread);
}

/// Whether `stmt` is a loop in which gemms add to `sums`, and something else uses them too. That would be written for
/// rows that lie within a warp.
bool computes_on_running(const Buffer& sums, const Stmt& stmt) {
  const auto touches = [&](const Stmt& nested) { return effects_of(nested).touches(sums); };
  const auto* loop = stmt.as<ir::For>();
  const auto adds = [&](const Stmt& nested) { return nested.is<Gemm>() && touches(nested); };
  return loop != nullptr && std::ranges::any_of(loop->body, adds) &&
         std::ranges::any_of(loop->body, [&](const Stmt& nested) { return touches(nested) && !adds(nested); });
}

/// Whether it serves for `sums` to be transposed in `stmt` itself.
bool admits(const Stmt& stmt, const Site& site, const Buffer& sums, const target::Target& target) {
  if (computes_on_running(sums, stmt)) return false;
  if (!ir::buffers_of({without_blocks(stmt)}).contains(sums)) return true;
  if (const auto* gemm = stmt.as<Gemm>())
    return gemm->c.buffer == sums && site.loop_depth > 0 && gains_wgmma(*gemm, site, target);
  bool has_runs = false;
  for_each_expr(stmt, [&](const Expr& root) {
    has_runs = has_runs || contains(root, [](const Expr& part) { return part->type.lanes > 1; });
  });
  ir::Effects declared;
  stmt.declare_effects(declared);
  return !has_runs && (stmt.is<ir::Copy>() || stmt.is<ir::Fill>() || stmt.is<ir::Store>() || !declared.touches(sums));
}

Block with_transposed(const Block& body, const Buffer& sums) {
  const Buffer result = transposed(sums);
  const auto reversed = [](const std::vector<Expr>& pair) { return std::vector(pair.rbegin(), pair.rend()); };
  const Block loading = transform(
      body, [&](const Expr& expr) { return expr->buffer == sums ? load(result, reversed(expr->args)) : expr; });
  return ir::rewrite(loading, [&](const Stmt& stmt) -> std::optional<Block> {
    const Location& at = stmt.location();
    if (const auto* gemm = stmt.as<Gemm>(); gemm != nullptr && gemm->c.buffer == sums)
      return Block{{at, swapped(*gemm, result)}};
    if (const auto* store = stmt.as<ir::Store>(); store != nullptr && store->buffer == sums)
      return Block{{at, ir::Store{result, reversed(store->indices), store->value}}};
    return Block{map_regions(stmt, [&](Region& region) {
      if (region.buffer != sums) return;
      region = {result, reversed(region.origin), reversed(region.extents), region.axes};
      for (int& axis : region.axes) axis = 1 - axis;
      if (stmt.is<ir::Fill>()) std::ranges::sort(region.axes);
    })};
  });
}

}  // namespace

void swap_gemm_operands(CompilationUnit& unit, const Setup& setup) {
  if (!setup.target.has.wgmma || !unit.switches.wgmma) return;
  Block& body = unit.kernel.body;
  std::map<Buffer, Location> candidates;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* gemm = stmt.as<Gemm>();
    if (gemm != nullptr && gemm->m() <= kMostRows && gemm->n() >= kRowsOfWgmma)
      candidates.emplace(gemm->c.buffer, stmt.location());
  });
  if (candidates.empty()) return;
  const std::set<Buffer> exposed = analysis::exposed_buffers(body);
  for (const auto& candidate : candidates) {
    const Buffer& sums = candidate.first;
    bool gains = sums->scope == Scope::Fragment && !exposed.contains(storage_of(sums));
    walk(body, Site::at_start(unit),
         [&](const Stmt& stmt, const Site& site) { gains = gains && admits(stmt, site, sums, setup.target); });
    if (!gains) continue;
    body = with_transposed(body, sums);
    unit.remarks.add(Remark::Kind::Instruction, candidate.second,
                     "computes the transpose of `{}`, which has enough rows for wgmma", sums->name);
  }
}

}  // namespace tileweave::nvidia
