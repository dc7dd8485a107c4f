#include <algorithm>

#include "ir/channel.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using Channels = std::set<const ir::Channel*>;

template <class Op>
void note_channels(const Stmt& stmt, Channels& channels) {
  ir::walk({stmt}, [&](const Stmt& nested) {
    if (const auto* op = nested.as<Op>()) channels.insert(op->channel.get());
  });
}

/// The producer waits for a release only to make a fill, which a later acquire would then take.
Block without_last_releases(const Block& block, Channels acquired_later) {
  Block result;
  for (auto stmt = block.rbegin(); stmt != block.rend(); ++stmt) {
    const auto* release = stmt->as<ir::ChannelRelease>();
    const auto is_awaited = [&](const ir::Channel& channel) {
      return channel.carries_requests || channel.multicast || acquired_later.contains(&channel);
    };
    if (release != nullptr && !is_awaited(*release->channel)) continue;
    const auto inside = [&](const Block& nested) { return without_last_releases(nested, acquired_later); };
    result.push_back(analysis::is_loop(*stmt) || stmt->is_collective() ? *stmt : map_blocks(*stmt, inside));
    note_channels<ir::ChannelAcquire>(*stmt, acquired_later);
  }
  std::reverse(result.begin(), result.end());
  return result;
}

Block without_first_waits(Block block) {
  Channels reserved;
  for (Stmt& stmt : block) {
    const auto* reserve = stmt.as<ir::ChannelReserve>();
    if (reserve != nullptr && !reserve->channel->carries_requests && !reserved.contains(reserve->channel.get())) {
      stmt = {stmt.location(), ir::ChannelReserve{.channel = reserve->channel, .is_first = true}};
    }
    note_channels<ir::ChannelReserve>(stmt, reserved);
  }
  return block;
}

}  // namespace

void drop_idle_channel_ops(CompilationUnit& unit, const Setup& /*setup*/) {
  for (Stmt& stmt : unit.kernel.body) {
    if (!stmt.is<ir::Roles>()) continue;
    ir::Roles roles = *stmt.as<ir::Roles>();
    for (Block& role : roles.added) role = without_first_waits(role);
    roles.users = without_last_releases(roles.users, {});
    stmt = {stmt.location(), roles};
  }
}

}  // namespace tileweave::passes
