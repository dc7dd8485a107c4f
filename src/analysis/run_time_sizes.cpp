#include "analysis/run_time_sizes.h"

#include <algorithm>

namespace tileweave::analysis {

bool has_run_time_size(const ir::Buffer& buffer) {
  return buffer->scope == ir::Scope::Shared && !std::all_of(buffer->shape.begin(), buffer->shape.end(), ir::as_int);
}

RunTimeAllocation allocate_at_run_time(const CompilationUnit& unit) {
  constexpr int kVectorBytes = 16;
  constexpr int kVectorBits = 8 * kVectorBytes;
  RunTimeAllocation allocation;
  for (const auto& [buffer, offset] : unit.shared_offsets) {
    if (!has_run_time_size(buffer)) continue;
    allocation.shifts.emplace(buffer, allocation.bytes);
    const ir::Expr bits = element_count(buffer->shape) * buffer->dtype.bits();
    allocation.bytes = allocation.bytes + (bits + (kVectorBits - 1)) / kVectorBits * kVectorBytes;
  }
  return allocation;
}

}  // namespace tileweave::analysis
