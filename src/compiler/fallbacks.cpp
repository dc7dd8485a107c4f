#include "compiler/fallbacks.h"

#include <algorithm>

namespace tileweave::compiler {

void remark_on_fallbacks(const std::vector<Attempt>& attempts, const target::Target& target,
                         analysis::CompilationUnit& unit) {
  if (!unit.remarks.wanted) return;
  const Attempt& chosen = attempts.back();
  const auto remark_on = [&](auto passes::Strategy::*choice, const std::string& loss) {
    const auto had_more = [&](const Attempt& other) { return other.strategy.*choice > chosen.strategy.*choice; };
    const auto last = std::find_if(attempts.rbegin(), attempts.rend(), had_more);
    if (last == attempts.rend()) return;
    // A choice that the kernel has no use for changes neither figure.
    const Attempt& next = *std::prev(last);
    if (chosen.strategy.persist) {
      unit.remarks.add(Remark::Kind::Schedule, unit.kernel.at,
                       "{} would take {} bytes of shared memory beside the epilogue, and {} has {}", loss,
                       last->shared_bytes, target.arch, target.limits.shared_bytes);
    } else if (last->shared_bytes > target.limits.shared_bytes && last->shared_bytes > next.shared_bytes) {
      unit.remarks
          .add(Remark::Kind::Missed, unit.kernel.at, "{} would take {} bytes of shared memory, and {} has {}", loss,
               last->shared_bytes, target.arch, target.limits.shared_bytes)
          .help("use smaller tiles");
    } else if (!last->registers.suffices() &&
               last->registers.needed - last->registers.available > next.registers.needed - next.registers.available) {
      unit.remarks
          .add(Remark::Kind::Missed, unit.kernel.at, "{} would take about {} registers, and a thread would have {}",
               loss, last->registers.needed, last->registers.available)
          .help("use smaller fragments");
    }
  };
  const int stages = chosen.strategy.max_stages;
  remark_on(&passes::Strategy::max_stages, format("no {} stages: they", stages + 1));
  remark_on(&passes::Strategy::stage_stores, "no TMA store of accumulators: staging them");
  remark_on(&passes::Strategy::overlap_products, "no gemm under the next iteration's scalar work: that");
  remark_on(&passes::Strategy::producer_threads, "no producer warpgroup: with one, the kernel");
}

}  // namespace tileweave::compiler
