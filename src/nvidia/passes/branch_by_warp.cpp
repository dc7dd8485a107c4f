#include <algorithm>
#include <map>

#include "ir/control.h"
#include "ir/matrix_ops.h"
#include "ir/tensor_memory_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/passes/passes.h"

/// The hardware gives each warp of a warpgroup 32 lanes of tensor memory. So which rows a warp has is no choice of the
/// compiler's, and attention relies on that when only the warps whose rows have a new maximum rescale them.
namespace tileweave::nvidia {
namespace {

using layout::kWarpgroupSize;
using layout::kWarpSize;
using layout::RequireUniform;

bool has_row_per_thread(const layout::RegisterLayout& layout) {
  return layout.thread_digits() == layout::Digits{{kWarpgroupSize, 0, 1}};
}

/// Whether `stmt` itself changes nothing but its threads' own rows.
bool keeps_to_own_rows(const Stmt& stmt, const CompilationUnit& unit) {
  if (stmt.is<ir::TensorMemoryMove>()) return true;
  if (const auto* loop = stmt.as<layout::DistributedLoop>()) return has_row_per_thread(loop->layout);
  if (const auto* move = stmt.as<ir::RegisterMove>())
    return has_row_per_thread(unit.fragment_layouts.at(move->fragment));
  if (stmt.is_collective() || stmt.is<layout::ThreadScope>()) return false;
  const ir::Effects effects = effects_of(without_blocks(stmt));
  const auto is_harmless = [](const ir::Access& access) {
    const Scope scope = access.region.buffer->scope;
    return !access.writes() || scope == Scope::Local || scope == Scope::Fragment;
  };
  return !effects.synchronizes && !effects.jumps && std::ranges::all_of(effects.accesses, is_harmless);
}

class WarpBrancher {
 public:
  explicit WarpBrancher(const CompilationUnit& unit) : unit_(unit) {
    ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
      if (const auto* check = stmt.as<RequireUniform>()) unused_ = std::max(unused_, check->sequence + 1);
    });
  }

  Block run(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      if (site.threads.count == kWarpgroupSize && !result.empty() && can_differ(result.back(), stmt)) {
        result.back() = {stmt.location(), layout::EachWarp{checked_by_warp({result.back(), stmt})}};
      } else {
        result.push_back(
            map_blocks(stmt, site, [&](const Block& nested, const Site& inside) { return run(nested, inside); }));
      }
      site.step_over(stmt);
    }
    return result;
  }

 private:
  /// A condition that is not proved uniform has a check ahead of it.
  bool can_differ(const Stmt& previous, const Stmt& stmt) const {
    const auto* check = previous.as<RequireUniform>();
    const auto* branch = stmt.as<ir::If>();
    return check != nullptr && branch != nullptr && equal(check->value, branch->condition) &&
           ir::contains({stmt}, &Stmt::is<ir::TensorMemoryMove>) &&
           !ir::contains({stmt}, [&](const Stmt& nested) { return !keeps_to_own_rows(nested, unit_); });
  }

  Block checked_by_warp(const Block& block) {
    std::map<std::pair<int, int>, int> sequences;
    return ir::rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* check = stmt.as<RequireUniform>();
      if (check == nullptr) return std::nullopt;
      Block checks;
      for (int first = check->threads.begin, end = 0; first < check->threads.end(); first = end) {
        end = std::min((first / kWarpSize + 1) * kWarpSize, check->threads.end());
        const int sequence = sequences.try_emplace({check->sequence, first}, unused_++).first->second;
        checks.emplace_back(stmt.location(), RequireUniform{sequence, {first, end - first}, check->value});
      }
      return checks;
    });
  }

  const CompilationUnit& unit_;
  int unused_ = 0;  // The first number that no sequence has.
};

}  // namespace

void branch_by_warp(CompilationUnit& unit, const Setup& /*setup*/) {
  if (contains(unit.kernel.body, &Stmt::is<ir::TensorMemoryMove>))
    unit.kernel.body = WarpBrancher(unit).run(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::nvidia
