#include "analysis/manual.h"
#include "ir/visit.h"
#include "nvidia/passes/issuer.h"
#include "nvidia/passes/neighbours.h"
#include "nvidia/passes/tma_transfers.h"
#include "passes/sync/partial_waits.h"

namespace tileweave::nvidia {
namespace {

bool can_add_producer(const CompilationUnit& unit, const Setup& setup, const Refusal& refuse) {
  const int threads = unit.threads().count;
  if (!prefers_tma(unit.kernel, setup.target)) return false;
  if (!unit.switches.warp_specialization || !unit.switches.tma) return refuse("`pass_configs` turns it off");
  if (setup.strategy.producer_threads == 0) return false;
  if (unit.kernel.threads[0] != threads) return refuse("the threads have more than one axis");
  if (threads % layout::kWarpgroupSize != 0)
    return refuse("{} threads are not whole warpgroups", threads).help("use a multiple of {}", layout::kWarpgroupSize);
  if (threads + layout::kWarpgroupSize > setup.target.limits.threads_per_block)
    return refuse("the block has no room for {} more threads", layout::kWarpgroupSize);
  return analysis::admits_producer(unit.kernel.body, refuse);
}

/// The barriers shift the positions that the handoffs refer to, so this finds those again.
std::optional<ChannelSet> add_role_barriers(CompilationUnit& unit, const Strategy& strategy, const ChannelSet& set,
                                            const analysis::Variance& unknown) {
  const auto barrier = std::make_shared<const ir::Channel>(
      ir::make_channel("producer_barrier", 1, unit.threads().count / layout::kWarpSize, unit.kernel.at));
  Block body = with_role_barriers(unit, set.assignment, unknown, barrier);
  if (passes::role_barriers_block_a_signal(body, analysis::Variance::among_threads(unit))) return std::nullopt;
  unit.kernel.body = std::move(body);
  ChannelSet shifted = find_channels(unit, strategy, unknown, unit.remarks);
  TW_INVARIANT(shifted.assignment.handoffs.size() == set.assignment.handoffs.size());
  if (contains(unit.kernel.body, &Stmt::is<ir::RoleBarrier>)) shifted.assignment.channels.push_back(barrier);
  return shifted;
}

}  // namespace

void specialize_warps(CompilationUnit& unit, const Setup& setup) {
  const Block& body = unit.kernel.body;
  const Refusal refuse = unit.remarks.wanted && contains(body, fills_shared_tile)
                             ? unit.remarks.against(unit.kernel.at, "producer for TMA loads")
                             : Refusal();
  if (!can_add_producer(unit, setup, refuse)) return;
  const analysis::Variance unknown = passes::unknown_to_added_roles(unit);
  if (unknown.returns_diverge()) {
    refuse("it could not tell when the threads return");
    return;
  }
  std::optional<int> paired_axis = pair_blocks(unit, setup, unknown);
  ChannelSet set = find_channels(unit, setup.strategy, unknown, unit.remarks);
  if (set.assignment.channels.empty()) return;
  if (analysis::synchronizes_beyond_cluster(body)) {
    std::optional<ChannelSet> ordered = add_role_barriers(unit, setup.strategy, set, unknown);
    if (!ordered) {
      refuse("it would make threads that signal wait for those that wait").help("put T.sync_threads() after the wait");
      return;
    }
    set = std::move(*ordered);
  }

  if (!paired_axis) paired_axis = multicast_loads(unit, set, setup, unknown);

  for (const ir::ChannelRef& channel : set.assignment.channels) {
    for (const Buffer& buffer : channel->buffers) unit.rings[buffer] = {channel->slots, channel->slot};
  }
  add_issuers(unit, setup.strategy, set.assignment, unknown);
  unit.alignment = set.alignment;
  unit.producer_threads = layout::kWarpgroupSize;
  ir::Roles roles = split_into_roles(body, set.assignment, unknown);
  roles.paired_axis = paired_axis;
  unit.kernel.body = {{unit.kernel.at, std::move(roles)}};
}

}  // namespace tileweave::nvidia
