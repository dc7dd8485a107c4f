#include "compiler/spare_stages.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/passes/find_channels.h"
#include "support/math.h"

namespace tileweave::compiler {
namespace {

using ir::Stmt;

constexpr int kUsualDepth = 4;
// A grid that leaves SMs idle is bound by the latency of its loads, and not by their bandwidth.
constexpr int kSmallGridDepth = 8;
constexpr int64_t kSmallGridBytesInFlight = 128 << 10;

bool does_scalar_work(const Stmt& stmt) {
  const auto* loop = stmt.as<ir::For>();
  const auto loads_or_multiplies = [](const Stmt& nested) {
    return nvidia::fill_identity(nested) != nullptr || nvidia::is_wgmma(nested) || !has_collective(nested);
  };
  return loop != nullptr && loop->stages > 0 && !std::all_of(loop->body.begin(), loop->body.end(), loads_or_multiplies);
}

}  // namespace

std::optional<int> stages_worth_having(const analysis::CompilationUnit& distributed,
                                       const analysis::CompilationUnit& unit, const target::Target& target) {
  if (unit.producer_threads == 0 || unit.registers.blocks_per_sm != 1 ||
      contains(distributed.kernel.body, does_scalar_work)) {
    return std::nullopt;
  }
  int stages = 0;
  int64_t stage_bytes = 0;
  for (const auto& [buffer, ring] : unit.rings) {
    stages = std::max(stages, ring.slots);
    if (ring.slots > 1) stage_bytes += unit.slot_bytes(buffer);
  }
  if (stage_bytes == 0) return std::nullopt;
  int64_t wanted = kUsualDepth;
  if (analysis::block_count(unit.kernel).value_or(INT64_MAX) <= target.tuning.multiprocessors)
    wanted = std::clamp<int64_t>(1 + ceil_div(kSmallGridBytesInFlight, stage_bytes), kUsualDepth, kSmallGridDepth);
  wanted = std::min(wanted, stages + (target.limits.shared_bytes - unit.shared_bytes) / stage_bytes);
  return wanted > stages ? std::optional(static_cast<int>(wanted)) : std::nullopt;
}

}  // namespace tileweave::compiler
