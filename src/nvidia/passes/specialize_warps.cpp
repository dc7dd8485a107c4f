#include <algorithm>

#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/producer_order.h"
#include "passes/sync/partial_waits.h"

namespace tileweave::nvidia {
namespace {

using ir::Block;
using ir::Stmt;

const ChannelFill* fill_of(const Stmt& stmt, const ChannelSet& set) {
  const auto found = set.fills.find(fill_identity(stmt));
  return found == set.fills.end() ? nullptr : &found->second;
}

/// The buffers of a channel are filled together; the first fill stands for them all.
class FillGroups {
 public:
  bool opens_group(const ChannelFill& fill) { return seen_.emplace(fill.channel.get(), fill.first_reader).second; }

 private:
  std::set<std::pair<const ir::Channel*, size_t>> seen_;
};

/// The assertion that a peer exists is all that keeps a load from it in bounds.
bool guards_peer_load(const Stmt& stmt, const ChannelSet& set, const analysis::Variance& unknown) {
  const auto* assertion = stmt.as<ir::Assert>();
  return assertion != nullptr && !unknown.varies(assertion->condition) &&
         std::any_of(set.fills.begin(), set.fills.end(),
                     [](const auto& entry) { return peer_family(entry.second.transfer.global.buffer).has_value(); });
}

/// The control flow and arithmetic that the producer can repeat for itself, with the channels' loads in place.
Block producer_side(const Block& block, const ChannelSet& set, const analysis::Variance& unknown) {
  Block result;
  FillGroups groups;
  for (const Stmt& stmt : block) {
    const Location& at = stmt.location();
    if (const ChannelFill* fill = fill_of(stmt, set)) {
      if (groups.opens_group(*fill)) result.emplace_back(at, ir::ChannelReserve{fill->channel});
      result.emplace_back(at, ChannelLoad{fill->channel, fill->transfer});
    } else if (const auto* meeting = stmt.as<ir::RoleBarrier>()) {
      result.emplace_back(at, ir::RoleBarrier{.channel = meeting->channel, .as_producer = true});
    } else if (producer_repeats(stmt, unknown) || guards_peer_load(stmt, set, unknown)) {
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return producer_side(nested, set, unknown); }));
    }
  }
  return result;
}

Block consumer_side(const Block& block, const ChannelSet& set) {
  std::vector<Block> before(block.size());
  std::vector<Block> after(block.size());
  Block result;
  FillGroups groups;
  for (size_t position = 0; position < block.size(); ++position) {
    const Stmt& stmt = block[position];
    if (const ChannelFill* fill = fill_of(stmt, set)) {
      if (!groups.opens_group(*fill)) continue;
      before[fill->first_reader].emplace_back(block[fill->first_reader].location(), ir::ChannelAcquire{fill->channel});
      after[fill->last_reader].emplace_back(block[fill->last_reader].location(), ir::ChannelRelease{fill->channel});
      continue;
    }
    append(result, before[position]);
    result.push_back(map_blocks(stmt, [&](const Block& nested) { return consumer_side(nested, set); }));
    append(result, after[position]);
  }
  return result;
}

bool can_add_producer(const CompilationUnit& unit, const Setup& setup, const Refusal& refuse) {
  const int threads = unit.threads().count;
  if (!setup.target.tuning.prefers_tma) return false;
  if (!unit.switches.warp_specialization || !unit.switches.tma) return refuse("`pass_configs` turns it off");
  if (setup.strategy.producer_threads == 0) return false;
  if (unit.kernel.threads[0] != threads) return refuse("the threads have more than one axis");
  if (threads % layout::kWarpgroupSize != 0)
    return refuse("{} threads are not whole warpgroups", threads).help("use a multiple of {}", layout::kWarpgroupSize);
  if (threads + layout::kWarpgroupSize > setup.target.limits.threads_per_block)
    return refuse("the block has no room for {} more threads", layout::kWarpgroupSize);
  return analysis::admits_producer(unit.kernel.body, refuse);
}

/// Meetings shift the positions that the fills refer to, so this finds those again.
std::optional<ChannelSet> add_meetings(CompilationUnit& unit, const Strategy& strategy, const ChannelSet& set,
                                       const analysis::Variance& unknown) {
  const auto meetings = std::make_shared<const ir::Channel>(
      ir::make_channel("producer_meeting", 1, unit.threads().count / layout::kWarpSize, unit.kernel.at));
  Block body = with_meetings(unit, set, unknown, meetings);
  if (passes::meetings_block_a_signal(body, analysis::Variance::among_threads(unit))) return std::nullopt;
  unit.kernel.body = std::move(body);
  ChannelSet shifted = find_channels(unit, strategy, unknown, unit.remarks);
  TW_INVARIANT(shifted.fills.size() == set.fills.size());
  if (contains(unit.kernel.body, [](const Stmt& stmt) { return stmt.is<ir::RoleBarrier>(); }))
    shifted.channels.push_back(meetings);
  return shifted;
}

}  // namespace

void specialize_warps(CompilationUnit& unit, const Setup& setup) {
  const Block& body = unit.kernel.body;
  const Refusal refuse = unit.remarks.wanted && contains(body, fills_shared_tile)
                             ? unit.remarks.against(unit.kernel.at, "producer for TMA loads")
                             : Refusal();
  if (!can_add_producer(unit, setup, refuse)) return;
  const analysis::Variance unknown = unknown_to_producer(unit);
  if (unknown.returns_diverge()) {
    refuse("it could not tell when the threads return");
    return;
  }
  ChannelSet set = find_channels(unit, setup.strategy, unknown, unit.remarks);
  if (set.channels.empty()) return;
  if (analysis::synchronizes_beyond_cluster(body)) {
    std::optional<ChannelSet> ordered = add_meetings(unit, setup.strategy, set, unknown);
    if (!ordered) {
      refuse("it would make threads that signal wait for those that wait").help("put T.sync_threads() after the wait");
      return;
    }
    set = std::move(*ordered);
  }

  for (const ir::ChannelRef& channel : set.channels) {
    for (const ir::Buffer& buffer : channel->buffers) unit.rings[buffer] = {channel->slots, channel->slot};
  }
  unit.alignment = set.alignment;
  unit.producer_threads = layout::kWarpgroupSize;
  const ir::Roles roles{set.channels, with_fresh_bindings(producer_side(body, set, unknown)), consumer_side(body, set)};
  unit.kernel.body = {{unit.kernel.at, roles}};
}

}  // namespace tileweave::nvidia
