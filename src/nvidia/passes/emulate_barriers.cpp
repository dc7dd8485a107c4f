#include <algorithm>

#include "analysis/run_time_sizes.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/passes/passes.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

using ir::MbarrierOp;
using layout::kWarpSize;
using layout::ThreadRange;

class BarrierEmulator {
 public:
  explicit BarrierEmulator(CompilationUnit& unit) : unit_(unit) {}

  Block run(const Block& body) && {
    Block result = rewrite(body, Site::at_start(unit_), [&](const Stmt& stmt, const Site& site) {
      const bool is_ours = stmt.is<ir::RangeBarrier>() && !has_hardware_barrier(site.threads);
      return is_ours ? std::optional(arrive_and_wait(site.threads, stmt.location())) : std::nullopt;
    });
    if (setup_.empty()) return result;
    setup_.emplace_back(unit_.kernel.at, ir::RangeBarrier{});
    result.insert(result.begin(), setup_.begin(), setup_.end());
    return result;
  }

 private:
  struct Emulation {
    Buffer barrier, parity;
  };

  bool has_hardware_barrier(ThreadRange threads) const {
    return threads == unit_.threads() || threads.is_aligned_to(kWarpSize) ||
           threads.begin / kWarpSize == (threads.end() - 1) / kWarpSize;
  }

  Block arrive_and_wait(ThreadRange threads, const Location& at) {
    if (!emulations_.contains(threads)) emulations_.emplace(threads, allocate(threads, at));
    const auto& [barrier, parity] = emulations_.at(threads);
    const Region element = Region::element(barrier, {0});
    return {{at, MbarrierOp{MbarrierOp::Kind::Arrive, element}},
            {at, MbarrierOp{MbarrierOp::Kind::Wait, element, load(parity, {})}},
            {at, ir::Store{parity, {}, 1 - load(parity, {})}}};
  }

  Emulation allocate(ThreadRange threads, const Location& at) {
    const Buffer barrier = ir::make_on_chip_buffer("range_barrier", kUInt64, Scope::Shared, {1}, at);
    const Buffer parity = unit_.add_temporary("parity", kInt32, Scope::Local, {}, at);
    unit_.shared_offsets[barrier] = unit_.shared_bytes;
    unit_.shared_bytes += round_up(unit_.storage_bytes(barrier), 16);
    for (auto& [buffer, offset] : unit_.shared_offsets) {
      if (analysis::has_run_time_size(buffer)) offset = unit_.shared_bytes;
    }
    setup_.emplace_back(at, ir::If{equals(unit_.thread, 0), {{at, ir::MbarrierInit{barrier, {threads.count}}}}});
    setup_.emplace_back(at, ir::Store{parity, {}, 0});
    unit_.remarks.against(at, "hardware barrier")("{} are not whole warps, and synchronise on an mbarrier", threads)
        .help("branch on the thread index at multiples of {}", kWarpSize);
    return {barrier, parity};
  }

  CompilationUnit& unit_;
  std::map<ThreadRange, Emulation> emulations_;
  Block setup_;
};

}  // namespace

void emulate_barriers(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  const auto split = std::ranges::find_if(body, &Stmt::is<ir::Roles>);
  if (split == body.end()) {
    body = BarrierEmulator(unit).run(body);
    return;
  }
  ir::Roles roles = *split->as<ir::Roles>();
  roles.users = BarrierEmulator(unit).run(roles.users);
  *split = {split->location(), std::move(roles)};
}

}  // namespace tileweave::nvidia
