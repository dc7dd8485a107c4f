#include "passes/schedule/roles.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "analysis/site.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::passes {
namespace {

using analysis::CompilationUnit;
using ir::Block;
using ir::Buffer;
using ir::Stmt;

/// The writes that would cost a barrier in every iteration of a pipelined loop, and those that a loop may be polling
/// for.
ir::Effects frequent_writes(const Block& body) {
  ir::Effects frequent;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    if (loop != nullptr && loop->kind == ir::LoopKind::Pipelined) analysis::summarize(frequent, effects_of(stmt));
    if (!stmt.is<ir::While>() || has_collective(stmt)) return;
    for (const Buffer& polled : ir::buffers_of({stmt})) {
      if (!is_rank_table(polled)) frequent.write(ir::Region::whole(polled));
    }
  });
  return frequent;
}

class Projection {
 public:
  Projection(int role, const RoleAssignment& assignment, const analysis::Variance& unknown)
      : role_(role), assignment_(assignment), unknown_(unknown) {}

  Block of(const Block& block) const {
    std::vector<Block> before(block.size());
    std::vector<Block> after(block.size());
    // The buffers of a channel are filled together, so the first fill stands for them all.
    std::set<std::pair<const ir::Channel*, size_t>> slots;
    frame_collections(block, before, after);
    Block result;
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt& stmt = block[position];
      append(result, before[position]);
      if (const auto found = assignment_.delegations.find(stmt.identity()); found != assignment_.delegations.end()) {
        if (role_ == found->second.role) result.push_back(found->second.work);
      } else if (const Handoff* handoff = assignment_.handoff_of(stmt)) {
        const auto& [channel, fill, source, first, last] = *handoff;
        const bool opens_slot = slots.emplace(channel.get(), first).second;
        if (role_ == channel->producer && opens_slot) result.emplace_back(stmt.location(), ir::ChannelReserve{channel});
        if (role_ == channel->producer) append(result, fill);
        if (role_ == channel->consumer && opens_slot) {
          before[first].emplace_back(block[first].location(), ir::ChannelAcquire{channel});
          after[last].emplace_back(block[last].location(), ir::ChannelRelease{channel});
        }
      } else if (const auto* barrier = stmt.as<ir::RoleBarrier>();
                 barrier != nullptr && role_ == barrier->channel->producer) {
        result.emplace_back(stmt.location(), ir::RoleBarrier{.channel = barrier->channel, .as_producer = true});
      } else if (role_ != 0 && !all_roles_repeat(stmt, unknown_) && fills_for_a_range(stmt)) {
        for_each_block(stmt, [&](const Block& arm) { append(result, of(arm)); });
      } else if (role_ == 0 || all_roles_repeat(stmt, unknown_) || guards_peer_load(stmt)) {
        result.push_back(map_blocks(stmt, [&](const Block& nested) { return of(nested); }));
      }
      append(result, after[position]);
    }
    return result;
  }

 private:
  void frame_collections(const Block& block, std::vector<Block>& before, std::vector<Block>& after) const {
    for (size_t position = 0; position < block.size(); ++position) {
      const auto found = assignment_.collections.find(block[position].identity());
      if (found == assignment_.collections.end()) continue;
      const auto& [channel, first, last] = found->second;
      const Location& at = block[position].location();
      if (role_ == channel->producer) {
        before[first].emplace_back(at, ir::ChannelReserve{channel});
        after[last].emplace_back(at, ir::ChannelPublish{channel});
      } else if (role_ == channel->consumer) {
        before[position].emplace_back(at, ir::ChannelAcquire{channel});
        after[position].emplace_back(at, ir::ChannelRelease{channel});
      }
    }
  }

  /// Whether this role's consumers are among those that `stmt` gives work of their own.
  bool fills_for_a_range(const Stmt& stmt) const {
    return ir::contains({stmt}, [&](const Stmt& nested) {
      const Handoff* handoff = assignment_.handoff_of(nested);
      return handoff != nullptr && handoff->channel->producer == role_;
    });
  }

  /// The assertion that a peer exists is all that keeps a load from it in bounds.
  bool guards_peer_load(const Stmt& stmt) const {
    const auto* assertion = stmt.as<ir::Assert>();
    const auto reads_peer = [](const auto& entry) { return peer_family(entry.second.source).has_value(); };
    return assertion != nullptr && !unknown_.varies(assertion->condition) &&
           std::ranges::any_of(assignment_.handoffs, reads_peer);
  }

  int role_;
  const RoleAssignment& assignment_;
  const analysis::Variance& unknown_;
};

}  // namespace

const Handoff* RoleAssignment::handoff_of(const Stmt& stmt) const {
  const auto found = handoffs.find(stmt.identity());
  return found == handoffs.end() ? nullptr : &found->second;
}

analysis::Variance unknown_to_added_roles(const CompilationUnit& unit) {
  const Block& body = unit.kernel.body;
  ir::Effects writes = analysis::synchronizes_beyond_cluster(body) ? frequent_writes(body) : analysis::summary_of(body);
  return {unit, [&unit, writes = analysis::restricted_to(ir::Scope::Global, std::move(writes))](const Buffer& buffer) {
            if (buffer->scope == ir::Scope::Global) return analysis::may_be_written(buffer, writes, unit.kernel);
            return buffer->scope != ir::Scope::Local;
          }};
}

bool all_roles_repeat(const Stmt& stmt, const analysis::Variance& unknown) {
  bool is_known = !unknown.diverges(stmt);
  for_each_expr(stmt, [&](const ir::Expr& expr) { is_known = is_known && !unknown.varies(expr); });
  const auto* store = stmt.as<ir::Store>();
  const bool is_private =
      store != nullptr && store->buffer->scope == ir::Scope::Local && !unknown.varies(store->buffer);
  const bool is_control = stmt.is<ir::If>() || analysis::is_loop(stmt) || stmt.is<ir::Jump>();
  return is_known && (is_private || is_control || stmt.is<ir::Let>() || stmt.is<ir::Assume>());
}

bool deals_out_warps(const Stmt& stmt, const analysis::Site& site) {
  if (const auto* scope = stmt.as<layout::ThreadScope>()) return scope->threads.is_aligned_to(layout::kWarpSize);
  const auto* branch = stmt.as<ir::If>();
  const auto is_range = [&](const Block& arm) {
    return arm.empty() || (arm.size() == 1 && arm[0].is<layout::ThreadScope>() && deals_out_warps(arm[0], site));
  };
  if (branch == nullptr || !is_range(branch->then) || !is_range(branch->otherwise)) return false;
  const ir::Expr condition = site.facts.simplify(branch->condition);
  return !has_load(condition) && !mentions(condition, [&](const ir::Var& var) { return var != site.thread; });
}

ir::Roles split_into_roles(const Block& body, const RoleAssignment& assignment, const analysis::Variance& unknown) {
  int last = 0;
  for (const ir::ChannelRef& channel : assignment.channels)
    last = std::max({last, channel->producer, channel->consumer});
  ir::Roles roles{.channels = assignment.channels};
  for (int role = 1; role <= last; ++role) {
    const auto own = assignment.unknown_to.find(role);
    const Projection projection(role, assignment, own != assignment.unknown_to.end() ? own->second : unknown);
    roles.added.push_back(with_fresh_bindings(projection.of(body)));
  }
  roles.users = Projection(0, assignment, unknown).of(body);
  return roles;
}

}  // namespace tileweave::passes
