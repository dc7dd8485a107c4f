#include "nvidia/passes/issuer.h"

#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"

namespace tileweave::nvidia {
namespace {

using passes::RoleAssignment;

bool uses_cells(const Stmt& stmt) { return stmt.is<CellGemm>() || stmt.is<CellLoad>(); }

bool loads_from(const Stmt& stmt, const Buffer& token) {
  return stmt.is<CellLoad>() && stmt.as<CellLoad>()->cells.token == token;
}

/// The statements of `block` that fill the cells which the `CellLoad` at `position` takes.
passes::Collection run_before(const Block& block, size_t position) {
  const Buffer& token = block[position].as<CellLoad>()->cells.token;
  passes::Collection run{.first_gemm = position, .last_gemm = position};
  for (size_t earlier = position; earlier-- > 0;) {
    if (!effects_of(block[earlier]).touches(token)) continue;
    if (ir::contains({block[earlier]}, [&](const Stmt& stmt) { return loads_from(stmt, token); })) break;
    if (run.last_gemm == position) run.last_gemm = earlier;
    run.first_gemm = earlier;
  }
  return run;
}

/// Added roles join a cluster's barriers before or after all their work, which the user's threads must not hold up.
bool has_barrier_among_gemms(const Block& body) {
  const auto is_work = [](const Stmt& stmt) { return uses_cells(stmt) || fills_shared_tile(stmt); };
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    if (stmt->is<ir::ClusterBarrier>() && ir::contains({body.begin(), stmt}, is_work) &&
        ir::contains({stmt, body.end()}, uses_cells))
      return true;
  }
  return false;
}

int next_role(const RoleAssignment& assignment) {
  int last = 0;
  for (const ir::ChannelRef& channel : assignment.channels) last = std::max(last, channel->producer);
  return last + 1;
}

bool has_warp(int role) { return role * layout::kWarpSize <= layout::kWarpgroupSize; }

class IssuerSurvey {
 public:
  IssuerSurvey(const CompilationUnit& unit, const RoleAssignment& assignment, const analysis::Variance& unknown,
               Remarks& remarks)
      : unit_(unit),
        assignment_(assignment),
        unknown_(unknown),
        remarks_(remarks),
        communicates_(analysis::synchronizes_beyond_cluster(unit.kernel.body)) {
    for (const ir::ChannelRef& channel : assignment.channels) {
      for (const Buffer& buffer : channel->buffers) channels_[buffer] = channel.get();
    }
  }

  std::set<Buffer> issued() && {
    survey(unit_.kernel.body, true);
    for (const auto& [token, sums] : sums_) {
      if (sums.has_a_in_cells) check_own_issuer(token, sums);
    }
    // A channel has one consumer, so the gemms that read it all move, or none does.
    for (size_t known = SIZE_MAX; known != held_.size();) {
      known = held_.size();
      for (const auto& [token, sums] : sums_) {
        if (std::ranges::any_of(sums.operands, [&](const ir::Channel* channel) { return held_.contains(channel); }))
          keep(token, "the threads use its operands too");
        if (kept_.contains(token)) held_.insert(sums.operands.begin(), sums.operands.end());
      }
    }
    std::set<Buffer> tokens;
    for (const auto& [token, sums] : sums_) {
      if (!kept_.contains(token)) tokens.insert(token);
    }
    return tokens;
  }

 private:
  struct Sums {
    Location at;
    std::set<const ir::Channel*> operands;
    bool has_a_in_cells = false, has_shared_a = false;
  };

  void survey(const Block& block, bool is_reached) {
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt& stmt = block[position];
      if (assignment_.handoff_of(stmt) != nullptr) continue;
      if (stmt.is<CellGemm>()) note_gemm(stmt, is_reached);
      if (stmt.is<CellLoad>() && communicates_) check_order(block, position);
      for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
        const auto channel = channels_.find(access.region.buffer);
        if (channel != channels_.end() && !(stmt.is<CellGemm>() && access.async_proxy)) held_.insert(channel->second);
      }
      for_each_block(
          stmt, [&](const Block& nested) { survey(nested, is_reached && passes::all_roles_repeat(stmt, unknown_)); });
    }
  }

  void note_gemm(const Stmt& stmt, bool is_reached) {
    const CellGemm& gemm = *stmt.as<CellGemm>();
    const Buffer& token = gemm.sums.token;
    Sums& sums = sums_.try_emplace(token, Sums{stmt.location()}).first->second;
    (gemm.a_cells ? sums.has_a_in_cells : sums.has_shared_a) = true;
    for (const Region& operand : gemm.shared_operands()) {
      const auto channel = channels_.find(operand.buffer);
      if (channel == channels_.end()) keep(token, format("the producer does not load `{}`", operand.buffer->name));
      if (channel != channels_.end()) sums.operands.insert(channel->second);
    }
    for_each_expr(stmt, [&](const Expr& expr) { is_reached = is_reached && !unknown_.varies(expr); });
    if (!is_reached) keep(token, "it depends on the thread, or on what the kernel computes");
  }

  /// An issuer that works on request has one accumulator, and no other gemms.
  void check_own_issuer(const Buffer& token, const Sums& sums) {
    if (sums.has_shared_a) keep(token, "only some of its accumulator's gemms have their A in registers");
    const auto is_own = [&](const ir::Channel* channel) { return sums.operands.contains(channel); };
    for (const auto& [other_token, other] : sums_) {
      if (other_token == token) continue;
      if (other.has_a_in_cells) keep(token, "another accumulator's gemms have their A in registers too");
      if (std::ranges::any_of(other.operands, is_own)) keep(token, "other gemms use its operands too");
      if (!has_warp(next_role(assignment_) + 1)) keep(token, "no warp is left for it");
    }
  }

  /// The threads learn that a load has ended only from the sums. Until then they must not give up its source.
  void check_order(const Block& block, size_t position) {
    const Buffer& token = block[position].as<CellLoad>()->cells.token;
    const Block run(&block[run_before(block, position).first_gemm], &block[position]);
    std::set<const ir::Channel*> outside = sums_.at(token).operands;
    bool is_disturbed = analysis::synchronizes_beyond_block(run);
    const ir::Effects effects = analysis::summary_of(run);
    ir::walk(run, [&](const Stmt& stmt) {
      const passes::Handoff* handoff = assignment_.handoff_of(stmt);
      if (handoff == nullptr) return;
      outside.erase(handoff->channel.get());
      is_disturbed = is_disturbed || analysis::may_be_written(handoff->source, effects, unit_.kernel);
    });
    if (is_disturbed || !outside.empty()) keep(token, "its loads must keep their order with waits and signals");
  }

  void keep(const Buffer& token, const std::string& reason) {
    if (kept_.insert(token).second)
      remarks_.add(Remark::Kind::Schedule, sums_.at(token).at, "the first thread issues it, since {}", reason);
  }

  const CompilationUnit& unit_;
  const RoleAssignment& assignment_;
  const analysis::Variance& unknown_;
  Remarks& remarks_;
  bool communicates_;
  std::map<Buffer, const ir::Channel*> channels_;
  std::map<Buffer, Sums> sums_;
  std::set<Buffer> kept_;              // The tokens, and
  std::set<const ir::Channel*> held_;  // the channels, that stay with the user's threads.
};

/// Gives the issuers their gemms, with the channels on either side of them.
class IssuerBuilder {
 public:
  IssuerBuilder(const CompilationUnit& unit, const Strategy& strategy, RoleAssignment& assignment,
                std::set<Buffer> issued)
      : unit_(unit),
        strategy_(strategy),
        assignment_(assignment),
        issued_(std::move(issued)),
        first_role_(next_role(assignment)),
        columns_(columns_of_tokens(unit.kernel.body)),
        spare_columns_(strategy.tensor_columns) {
    for (const auto& [token, columns] : columns_) spare_columns_ -= columns;
  }

  void build(const Block& block, bool repeats) {
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt& stmt = block[position];
      if (stmt.is<CellGemm>() && issued_.contains(stmt.as<CellGemm>()->sums.token)) delegate(stmt);
      if (stmt.is<CellStore>()) add_request(block, position, repeats);
      if (stmt.is<CellLoad>()) add_collection(block, position, repeats);
      for_each_block(stmt, [&](const Block& nested) { build(nested, repeats || analysis::is_loop(stmt)); });
    }
  }

 private:
  int role_for(const CellGemm& gemm) {
    return roles_.try_emplace(static_cast<bool>(gemm.a_cells), first_role_ + std::ssize(roles_)).first->second;
  }

  void delegate(const Stmt& stmt) {
    CellGemm gemm = *stmt.as<CellGemm>();
    gemm.by_issuer = true;
    gemms_.emplace(gemm.sums.token, gemm);
    assignment_.delegations.emplace(stmt.identity(), passes::Delegation{role_for(gemm), {stmt.location(), gemm}});
    for (const Region& operand : gemm.shared_operands()) take_over(operand.buffer, gemm);
  }

  void take_over(const Buffer& operand, const CellGemm& gemm) {
    ir::ChannelRef& channel = *std::ranges::find_if(assignment_.channels, [&](const ir::ChannelRef& each) {
      return std::ranges::count(each->buffers, operand) > 0;
    });
    ir::Channel changed = *channel;
    changed.consumer = role_for(gemm);
    changed.consumer_warps = 1;
    changed.paired = gemm.paired;
    const ir::ChannelRef before = std::exchange(channel, std::make_shared<const ir::Channel>(std::move(changed)));
    for (auto& [fill, handoff] : assignment_.handoffs) {
      if (handoff.channel != before) continue;
      handoff.channel = channel;
      handoff.fill = ir::rewrite(handoff.fill, [&](const Stmt& stmt) -> std::optional<Block> {
        if (!stmt.is<ChannelLoad>()) return std::nullopt;
        return Block{{stmt.location(), ChannelLoad{channel, stmt.as<ChannelLoad>()->transfer}}};
      });
    }
  }

  /// With a second slot, the threads prepare the next A under this gemm, unless they wait for its sums in between.
  void add_request(const Block& block, size_t position, bool repeats) {
    const Stmt& store = block[position];
    TW_INVARIANT(position + 1 < block.size() && block[position + 1].is<CellGemm>());
    const CellGemm& gemm = *block[position + 1].as<CellGemm>();
    if (!issued_.contains(gemm.sums.token)) return;
    const bool is_collected =
        std::ranges::any_of(block, [&](const Stmt& stmt) { return loads_from(stmt, gemm.sums.token); });
    const ir::ChannelRef channel = channel_of(gemm.a_cells.token, gemm, repeats && !is_collected, store.location());
    assignment_.collections.emplace(store.identity(), passes::Collection{channel, position + 1, position + 1});
  }

  /// With a second slot, the next run's gemms go on while the threads work on this one's sums, unless those gemms wait
  /// for a request.
  void add_collection(const Block& block, size_t position, bool repeats) {
    const Stmt& load = block[position];
    const Buffer& token = load.as<CellLoad>()->cells.token;
    if (!issued_.contains(token)) return;
    const CellGemm& gemm = gemms_.at(token);
    passes::Collection run = run_before(block, position);
    run.channel = channel_of(token, gemm, (repeats || strategy_.persist) && !gemm.a_cells, load.location());
    assignment_.collections.emplace(load.identity(), run);
  }

  /// For the sums of `gemm` or for its A.
  ir::ChannelRef channel_of(const Buffer& token, const CellGemm& gemm, bool gains_from_two, const Location& at) {
    ir::ChannelRef& known = channels_[token];
    if (known) return known;
    const bool doubles = gains_from_two && columns_.at(token) <= spare_columns_;
    if (doubles) spare_columns_ -= columns_.at(token);
    const int warps = unit_.threads().count / layout::kWarpSize * (gemm.paired ? 2 : 1);
    ir::Channel channel = ir::make_channel(token->name, doubles ? 2 : 1, warps, at);
    channel.buffers = {token};
    channel.producer = role_for(gemm);
    channel.is_computed = true;
    channel.carries_requests = token == gemm.a_cells.token;
    channel.paired = gemm.paired;
    return known = assignment_.channels.emplace_back(std::make_shared<const ir::Channel>(std::move(channel)));
  }

  const CompilationUnit& unit_;
  const Strategy& strategy_;
  RoleAssignment& assignment_;
  std::set<Buffer> issued_;
  int first_role_;
  std::map<Buffer, int> columns_;
  int spare_columns_;
  std::map<bool, int> roles_;         // By whether they work on request.
  std::map<Buffer, CellGemm> gemms_;  // The first into each token.
  std::map<Buffer, ir::ChannelRef> channels_;
};

}  // namespace

std::set<Buffer> find_issued_sums(const CompilationUnit& unit, const RoleAssignment& assignment,
                                  const analysis::Variance& unknown, Remarks& remarks) {
  if (!has_warp(next_role(assignment)) || has_barrier_among_gemms(unit.kernel.body)) return {};
  return IssuerSurvey(unit, assignment, unknown, remarks).issued();
}

void add_issuers(CompilationUnit& unit, const Strategy& strategy, RoleAssignment& assignment,
                 const analysis::Variance& unknown) {
  const Block& body = unit.kernel.body;
  if (!contains(body, uses_cells)) return;
  // Only the producer has barriers that keep its reads in order with waits and signals.
  const auto may_change = [](const Buffer& buffer) { return buffer->scope != Scope::Local && !is_rank_table(buffer); };
  const analysis::Variance own =
      analysis::synchronizes_beyond_cluster(body) ? analysis::Variance(unit, may_change) : unknown;
  std::set<Buffer> issued = find_issued_sums(unit, assignment, own, unit.remarks);
  IssuerBuilder(unit, strategy, assignment, std::move(issued)).build(body, false);
  for (const auto& [gemm, delegation] : assignment.delegations) assignment.unknown_to.emplace(delegation.role, own);
}

}  // namespace tileweave::nvidia
