#include <algorithm>
#include <numeric>

#include "analysis/site.h"
#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Stmt;
using layout::kWarpgroupSize;

int warpgroups(const KernelPlan& plan) {
  return static_cast<int>(ceil_div(plan.threads().count + plan.producer_threads, kWarpgroupSize));
}

int registers_at_launch(const KernelPlan& plan) {
  return target::registers_among(std::max(plan.registers.blocks_per_sm, 1) * warpgroups(plan) * kWarpgroupSize);
}

/// Wishes that the pool cannot meet would hang the block, so they are met as nearly as it allows.
void apply_wishes(KernelPlan& plan) {
  const ir::RegisterWishes& wishes = plan.kernel.register_wishes;
  analysis::RegisterBudget& budget = plan.registers;
  if (budget.producer == 0) return;
  const int at_launch = registers_at_launch(plan);
  budget.producer = std::max(budget.producer, wishes.producer);
  const int affordable =
      target::whole_registers((at_launch * warpgroups(plan) - budget.producer) / (warpgroups(plan) - 1));
  budget.available = std::min({budget.available, affordable, wishes.consumer > 0 ? wishes.consumer : affordable});
  if (wishes.rebalance && budget.available > at_launch) return;
  budget.producer = 0;
  budget.available = at_launch;
}

void grant_requests(KernelPlan& plan, const target::Target& target) {
  plan.registers.blocks_per_sm = std::max(plan.registers.blocks_per_sm, 1);  // The assembler must know the share.
  const int at_launch = registers_at_launch(plan);
  std::vector<int> held(warpgroups(plan), at_launch);
  int most = at_launch;
  Location greediest;
  const Block granted = rewrite(plan.kernel.body, Site::at_start(plan), [&](const Stmt& stmt, const Site& site) {
    const auto* request = stmt.as<ir::RegisterRequest>();
    if (request == nullptr) return std::optional<Block>();
    if (!site.threads.is_aligned_to(kWarpgroupSize))
      throw CompileError(stmt.location(), "whole warp groups must set their registers, but {} get here", site.threads);
    const auto first = held.begin() + site.threads.begin / kWarpgroupSize;
    // The hardware traps on a request that goes the other way than it says.
    const bool grows = request->registers == *first ? request->grows : request->registers > *first;
    std::fill_n(first, site.threads.count / kWarpgroupSize, request->registers);
    if (request->registers > most) greediest = stmt.location();
    most = std::max(most, request->registers);
    return std::optional(Block{{stmt.location(), ir::RegisterRequest{request->registers, grows}}});
  });

  // Where no thread can have more than it starts with, there is nothing to trade.
  if (!target.is_hopper() || most == at_launch ||
      at_launch == target::whole_registers(target::kMaxRegistersPerThread)) {
    plan.kernel.body = ir::rewrite(plan.kernel.body, [](const Stmt& stmt) {
      return stmt.is<ir::RegisterRequest>() ? std::optional(Block()) : std::nullopt;
    });
    return;
  }
  if (std::accumulate(held.begin(), held.end(), 0) > at_launch * warpgroups(plan)) {
    throw CompileError(greediest, "the warp groups ask for ({}) registers a thread, and have only {} between them",
                       join(held), at_launch * warpgroups(plan))
        .help("this request would wait for ever; lower it, or have another group give up more");
  }
  plan.kernel.body = granted;
  plan.registers.available = most;
}

}  // namespace

void grant_registers(KernelPlan& plan, const Setup& setup) {
  if (contains(plan.kernel.body, [](const Stmt& stmt) { return stmt.is<ir::RegisterRequest>(); })) {
    grant_requests(plan, setup.target);
  } else {
    apply_wishes(plan);
  }
}

}  // namespace tileweave::passes
