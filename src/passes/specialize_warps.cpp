#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/find_channels.h"

namespace tileweave::passes {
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
  std::set<std::pair<const target::Channel*, size_t>> seen_;
};

/// The control flow and arithmetic that the producer can repeat for itself, with the channels' loads in place.
Block producer_side(const Block& block, const ChannelSet& set, const analysis::Variance& unknown) {
  Block result;
  FillGroups groups;
  for (const Stmt& stmt : block) {
    if (const ChannelFill* fill = fill_of(stmt, set)) {
      if (groups.opens_group(*fill)) result.emplace_back(stmt.location(), target::ChannelReserve{fill->channel});
      result.emplace_back(stmt.location(), target::ChannelLoad{fill->channel, fill->transfer});
      continue;
    }
    bool is_known = !unknown.diverges(stmt);
    for_each_expr(stmt, [&](const ir::Expr& expr) { is_known = is_known && !unknown.varies(expr); });
    const auto* store = stmt.as<ir::Store>();
    const bool is_private =
        store != nullptr && store->buffer->scope == ir::Scope::Local && !unknown.varies(store->buffer);
    const bool is_control = stmt.is<ir::If>() || stmt.is<ir::For>() || stmt.is<ir::While>() || stmt.is<ir::Jump>();
    if (!is_known || !(is_private || is_control || stmt.is<ir::Let>() || stmt.is<ir::Assume>())) continue;
    result.push_back(map_blocks(stmt, [&](const Block& nested) { return producer_side(nested, set, unknown); }));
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
      before[fill->first_reader].emplace_back(block[fill->first_reader].location(),
                                              target::ChannelAcquire{fill->channel});
      after[fill->last_reader].emplace_back(block[fill->last_reader].location(), target::ChannelRelease{fill->channel});
      continue;
    }
    append(result, before[position]);
    result.push_back(map_blocks(stmt, [&](const Block& nested) { return consumer_side(nested, set); }));
    append(result, after[position]);
  }
  return result;
}

bool can_add_producer(const KernelPlan& plan, const Setup& setup) {
  const int threads = plan.threads().count;
  return setup.target.is_hopper() && setup.strategy.specialize && plan.switches.warp_specialization &&
         plan.switches.tma && plan.kernel.threads[0] == threads && threads % layout::kWarpgroupSize == 0 &&
         threads + layout::kWarpgroupSize <= target::kMaxThreadsPerBlock && analysis::admits_producer(plan.kernel.body);
}

}  // namespace

void specialize_warps(KernelPlan& plan, const Setup& setup) {
  if (!can_add_producer(plan, setup)) return;
  const Block& body = plan.kernel.body;
  const ir::Effects effects = effects_of(body);
  // The producer runs ahead, so it can rely only on memory that the kernel leaves alone.
  const analysis::Variance unknown(plan, [&](const ir::Buffer& buffer) {
    if (buffer->scope == ir::Scope::Global) return analysis::may_be_written(buffer, effects, plan.kernel);
    return buffer->scope != ir::Scope::Local;
  });
  if (unknown.returns_diverge()) return;
  const ChannelSet set = find_channels(plan, setup.strategy, unknown);
  if (set.channels.empty()) return;

  for (const target::ChannelRef& channel : set.channels) {
    for (const ir::Buffer& buffer : channel->buffers) plan.rings[buffer] = {channel->slots, channel->slot};
  }
  plan.alignment = set.alignment;
  plan.producer_threads = layout::kWarpgroupSize;
  const target::Roles roles{set.channels, with_fresh_bindings(producer_side(body, set, unknown)),
                            consumer_side(body, set)};
  plan.kernel.body = {{plan.kernel.at, roles}};
}

}  // namespace tileweave::passes
