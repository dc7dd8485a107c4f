#include "nvidia/passes/cell_budget.h"

#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/tensor_memory_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"

namespace tileweave::nvidia {
namespace {

std::string obstacle_in(const Stmt& stmt) {
  if (stmt.is<ir::TensorMemoryAllocation>()) return "the kernel allocates tensor memory itself";
  if (stmt.is<ir::ExternCall>()) return "extern code may allocate tensor memory itself";
  if (is_return(stmt)) return "a thread may return before the block has freed its tensor memory";
  const auto* dependency = stmt.as<ir::LaunchDependency>();
  if (dependency != nullptr && dependency->kind == ir::LaunchDependency::Kind::Wait)
    return "the block would hold tensor memory that the kernel it waits for may need";
  return "";
}

Buffer accessed_storage(const ir::Access& access) { return storage_of(access.region.buffer); }

}  // namespace

CellBudget::CellBudget(const CompilationUnit& unit, int columns) : unit_(unit), left_(columns) {
  if (columns == 0) return;
  addressed_ = analysis::addressed_buffers(unit.kernel.body);
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    if (obstacle_.empty()) obstacle_ = obstacle_in(stmt);
  });
}

bool CellBudget::admits(const ir::Gemm& gemm, const GemmTiling& tiling, const Refusal& refuse) const {
  if (!obstacle_.empty()) return refuse("{}", obstacle_);
  if (addressed_.contains(storage_of(gemm.c.buffer)))
    return refuse("the kernel takes the address of `{}`", gemm.c.buffer->name);
  if (std::ranges::count(effects_of(Stmt(Location(), gemm)).accesses, storage_of(gemm.c.buffer), accessed_storage) > 1)
    return refuse("the gemm's other arguments read `{}`", gemm.c.buffer->name);
  const auto is_among = [&](const std::set<Buffer>& held, const Region& region, const layout::RegisterLayout& layout) {
    return held.contains(region.buffer) && region.is_whole() && unit_.fragment_layouts.at(region.buffer) == layout;
  };
  int needed = is_among(accumulators_, gemm.c, tiling.accumulator_layout()) ? 0 : columns_of_sums(tiling);
  if (gemm.a.buffer->scope != Scope::Shared && !is_among(operands_, gemm.a, tiling.a_layout(gemm.transpose_a)))
    needed += columns_of_operand(tiling);
  if (needed <= left_) return true;
  return refuse("it would take {} columns of tensor memory, and {} are left", needed, left_).help("use smaller tiles");
}

void CellBudget::take(const ir::Gemm& gemm, const GemmTiling& tiling) {
  if (accumulators_.insert(gemm.c.buffer).second) left_ -= columns_of_sums(tiling);
  if (gemm.a.buffer->scope != Scope::Shared && operands_.insert(gemm.a.buffer).second)
    left_ -= columns_of_operand(tiling);
}

}  // namespace tileweave::nvidia
