#include "compiler/concessions.h"

#include <algorithm>

namespace tileweave::compiler {

void remark_on_concessions(const std::vector<Attempt>& attempts, const target::Target& target,
                           analysis::KernelPlan& plan) {
  if (!plan.remarks.wanted) return;
  const Attempt& chosen = attempts.back();
  const auto concede = [&](auto passes::Strategy::*choice, const std::string& loss) {
    const auto had_more = [&](const Attempt& other) { return other.strategy.*choice > chosen.strategy.*choice; };
    const auto last = std::find_if(attempts.rbegin(), attempts.rend(), had_more);
    if (last == attempts.rend()) return;
    // A choice that the kernel has no use for changes neither figure.
    const Attempt& next = *std::prev(last);
    if (chosen.strategy.persist) {
      plan.remarks.add(Remark::Kind::Schedule, plan.kernel.at,
                       "{} would take {} bytes of shared memory beside the epilogue, and {} has {}", loss,
                       last->shared_bytes, target.arch(), target.shared_bytes);
    } else if (last->shared_bytes > target.shared_bytes && last->shared_bytes > next.shared_bytes) {
      plan.remarks
          .add(Remark::Kind::Missed, plan.kernel.at, "{} would take {} bytes of shared memory, and {} has {}", loss,
               last->shared_bytes, target.arch(), target.shared_bytes)
          .help("use smaller tiles");
    } else if (!last->registers.suffices() &&
               last->registers.needed - last->registers.available > next.registers.needed - next.registers.available) {
      plan.remarks
          .add(Remark::Kind::Missed, plan.kernel.at, "{} would take about {} registers, and a thread would have {}",
               loss, last->registers.needed, last->registers.available)
          .help("use smaller fragments");
    }
  };
  const int stages = chosen.strategy.max_stages;
  concede(&passes::Strategy::max_stages, format("no {} stages: they", stages + 1));
  concede(&passes::Strategy::stage_stores, "no TMA store of accumulators: staging them");
  concede(&passes::Strategy::overlap_gemms, "no gemm under the next trip's scalar work: that");
  concede(&passes::Strategy::specialize, "no producer warpgroup: with one, the kernel");
}

}  // namespace tileweave::compiler
