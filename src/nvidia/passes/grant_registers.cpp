#include <algorithm>
#include <numeric>

#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/passes.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::nvidia {
namespace {

using layout::kWarpgroupSize;
using layout::kWarpSize;

constexpr int kWarpsInGroup = kWarpgroupSize / kWarpSize;

int warpgroups(const CompilationUnit& unit) {
  return static_cast<int>(ceil_div(unit.threads().count + unit.producer_threads, kWarpgroupSize));
}

/// Hints beyond the pool would hang the block, so they are followed as nearly as it allows.
void apply_hints(CompilationUnit& unit, const target::Limits& limits) {
  const ir::RegisterHints& hints = unit.kernel.register_hints;
  analysis::RegisterBudget& budget = unit.registers;
  if (budget.producer == 0) return;
  const int at_launch = unit.registers.at_launch;
  budget.producer = std::max(budget.producer, hints.producer);
  const int affordable =
      whole_registers(limits, (at_launch * warpgroups(unit) - budget.producer) / (warpgroups(unit) - 1));
  budget.available = std::min({budget.available, affordable, hints.consumer > 0 ? hints.consumer : affordable});
  if (hints.rebalance && budget.available > at_launch) return;
  budget.producer = 0;
  budget.available = at_launch;
}

/// The warps of a group may be in different branches, but must make the same requests in the same order.
void check_groups_agree(const CompilationUnit& unit) {
  struct Request {
    int registers;
    Location at;
    layout::ThreadRange threads;
  };
  const auto refuse = [](const Request& request) {
    return CompileError(request.at, "whole warp groups must set their registers alike, but only {} do this",
                        request.threads);
  };
  std::vector<std::vector<Request>> of_warps(static_cast<size_t>(warpgroups(unit)) * kWarpsInGroup);
  walk(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    if (!stmt.is<ir::RegisterRequest>()) return;
    const Request request{stmt.as<ir::RegisterRequest>()->registers, stmt.location(), site.threads};
    if (!site.threads.is_aligned_to(kWarpSize)) throw refuse(request);
    for (int thread = 0; thread < site.threads.count; thread += kWarpSize)
      of_warps[(site.threads.begin + thread) / kWarpSize].push_back(request);
  });
  for (size_t warp = 0; warp < of_warps.size(); ++warp) {
    const std::vector<Request>&own = of_warps[warp], &first = of_warps[warp - warp % kWarpsInGroup];
    const auto [ours, theirs] = std::ranges::mismatch(own, first, {}, &Request::registers, &Request::registers);
    if (ours != own.end() || theirs != first.end()) throw refuse(ours != own.end() ? *ours : *theirs);
  }
}

void grant_requests(CompilationUnit& unit, const target::Target& target) {
  unit.registers.blocks_per_sm = std::max(unit.registers.blocks_per_sm, 1);  // The assembler must know the share.
  const int at_launch = unit.registers.at_launch;
  check_groups_agree(unit);
  std::vector<int> of_warps(static_cast<size_t>(warpgroups(unit)) * kWarpsInGroup, at_launch);
  int most = at_launch;
  Location greediest;
  const Block granted = rewrite(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    const auto* request = stmt.as<ir::RegisterRequest>();
    if (request == nullptr) return std::optional<Block>();
    const auto first = of_warps.begin() + site.threads.begin / kWarpSize;
    // The hardware traps on a request that goes the other way than it says.
    const bool grows = request->registers == *first ? request->grows : request->registers > *first;
    std::fill_n(first, site.threads.count / kWarpSize, request->registers);
    if (request->registers > most) greediest = stmt.location();
    most = std::max(most, request->registers);
    return std::optional(Block{{stmt.location(), ir::RegisterRequest{request->registers, grows}}});
  });

  // Where no thread can have more than it starts with, there is nothing to trade.
  if (!target.has.setmaxnreg || most == at_launch ||
      at_launch == whole_registers(target.limits, target.limits.registers_per_thread)) {
    unit.kernel.body = ir::rewrite(unit.kernel.body, [](const Stmt& stmt) {
      return stmt.is<ir::RegisterRequest>() ? std::optional(Block()) : std::nullopt;
    });
    return;
  }
  std::vector<int> held;
  for (size_t warp = 0; warp < of_warps.size(); warp += kWarpsInGroup) held.push_back(of_warps[warp]);
  if (std::accumulate(held.begin(), held.end(), 0) > at_launch * warpgroups(unit)) {
    throw CompileError(greediest, "the warp groups ask for ({}) registers a thread, and have only {} between them",
                       join(held), at_launch * warpgroups(unit))
        .help("this request would wait for ever; lower it, or have another group give up more");
  }
  unit.kernel.body = granted;
  unit.registers.available = most;
}

}  // namespace

void grant_registers(CompilationUnit& unit, const Setup& setup) {
  if (contains(unit.kernel.body, &Stmt::is<ir::RegisterRequest>)) {
    grant_requests(unit, setup.target);
  } else {
    apply_hints(unit, setup.target.limits);
  }
}

}  // namespace tileweave::nvidia
