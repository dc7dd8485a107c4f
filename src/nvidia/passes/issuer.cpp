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

/// The statements of `block` that fill the cells which the `CellLoad` at `position` takes.
passes::Collection run_before(const Block& block, size_t position) {
  const Buffer& token = block[position].as<CellLoad>()->cells.token;
  passes::Collection run{.first_writer = position, .last_writer = position};
  for (size_t earlier = position; earlier-- > 0;) {
    if (!effects_of(block[earlier]).touches(token)) continue;
    const auto ends_run = [&](const Stmt& stmt) {
      return stmt.is<CellLoad>() && stmt.as<CellLoad>()->cells.token == token;
    };
    if (ir::contains({block[earlier]}, ends_run)) break;
    if (run.last_writer == position) run.last_writer = earlier;
    run.first_writer = earlier;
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
    if (gemm.a_cells) keep(token, "its left operand comes from the threads' registers");
    for (const Region& operand : gemm.shared_operands()) {
      const auto channel = channels_.find(operand.buffer);
      if (channel == channels_.end()) keep(token, format("the producer does not load `{}`", operand.buffer->name));
      if (channel != channels_.end()) sums.operands.insert(channel->second);
    }
    for_each_expr(stmt, [&](const Expr& expr) { is_reached = is_reached && !unknown_.varies(expr); });
    if (!is_reached) keep(token, "it depends on the thread, or on what the kernel computes");
  }

  /// The threads learn that a load has ended only from the sums. Until then they must not give up its source.
  void check_order(const Block& block, size_t position) {
    const Buffer& token = block[position].as<CellLoad>()->cells.token;
    const Block run(&block[run_before(block, position).first_writer], &block[position]);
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

/// Gives the issuer its gemms, with the channels on either side of them.
class IssuerBuilder {
 public:
  IssuerBuilder(const CompilationUnit& unit, const Strategy& strategy, RoleAssignment& assignment,
                std::set<Buffer> issued, int role)
      : unit_(unit),
        strategy_(strategy),
        assignment_(assignment),
        issued_(std::move(issued)),
        role_(role),
        columns_(columns_of_tokens(unit.kernel.body)),
        spare_columns_(strategy.tensor_columns) {
    for (const auto& [token, columns] : columns_) spare_columns_ -= columns;
  }

  void build(const Block& block, bool repeats) {
    for (size_t position = 0; position < block.size(); ++position) {
      const Stmt& stmt = block[position];
      if (stmt.is<CellGemm>() && issued_.contains(stmt.as<CellGemm>()->sums.token)) delegate(stmt);
      if (stmt.is<CellLoad>() && issued_.contains(stmt.as<CellLoad>()->cells.token)) {
        passes::Collection run = run_before(block, position);
        run.channel = channel_of(stmt, repeats);
        assignment_.collections.emplace(stmt.identity(), run);
      }
      for_each_block(stmt, [&](const Block& nested) { build(nested, repeats || analysis::is_loop(stmt)); });
    }
  }

 private:
  void delegate(const Stmt& stmt) {
    CellGemm gemm = *stmt.as<CellGemm>();
    gemm.by_issuer = true;
    paired_ = gemm.paired;
    assignment_.delegations.emplace(stmt.identity(), passes::Delegation{role_, {stmt.location(), gemm}});
    for (const Region& operand : gemm.shared_operands()) take_over(operand.buffer);
  }

  void take_over(const Buffer& operand) {
    ir::ChannelRef& channel = *std::ranges::find_if(assignment_.channels, [&](const ir::ChannelRef& each) {
      return std::ranges::count(each->buffers, operand) > 0;
    });
    ir::Channel changed = *channel;
    changed.consumer = role_;
    changed.consumer_warps = 1;
    changed.paired = paired_;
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

  /// With a second slot, the next run's gemms go on while the threads work on this one's sums.
  ir::ChannelRef channel_of(const Stmt& load, bool repeats) {
    const Buffer& token = load.as<CellLoad>()->cells.token;
    ir::ChannelRef& known = channels_[token];
    if (known) return known;
    const bool doubles = (repeats || strategy_.persist) && columns_.at(token) <= spare_columns_;
    if (doubles) spare_columns_ -= columns_.at(token);
    const int warps = unit_.threads().count / layout::kWarpSize * (paired_ ? 2 : 1);
    ir::Channel channel = ir::make_channel(token->name, doubles ? 2 : 1, warps, load.location());
    channel.buffers = {token};
    channel.producer = role_;
    channel.is_computed = true;
    channel.paired = paired_;
    return known = assignment_.channels.emplace_back(std::make_shared<const ir::Channel>(std::move(channel)));
  }

  const CompilationUnit& unit_;
  const Strategy& strategy_;
  RoleAssignment& assignment_;
  std::set<Buffer> issued_;
  int role_;
  std::map<Buffer, int> columns_;
  int spare_columns_;
  bool paired_ = false;
  std::map<Buffer, ir::ChannelRef> channels_;
};

int next_role(const RoleAssignment& assignment) {
  int last = 0;
  for (const ir::ChannelRef& channel : assignment.channels) last = std::max(last, channel->producer);
  return last + 1;
}

}  // namespace

std::set<Buffer> find_issued_sums(const CompilationUnit& unit, const RoleAssignment& assignment,
                                  const analysis::Variance& unknown, Remarks& remarks) {
  const bool has_free_warp = next_role(assignment) * layout::kWarpSize <= layout::kWarpgroupSize;
  if (!has_free_warp || has_barrier_among_gemms(unit.kernel.body)) return {};
  return IssuerSurvey(unit, assignment, unknown, remarks).issued();
}

void add_issuer(CompilationUnit& unit, const Strategy& strategy, RoleAssignment& assignment,
                const analysis::Variance& unknown) {
  const Block& body = unit.kernel.body;
  if (!contains(body, uses_cells)) return;
  // Only the producer has barriers that keep its reads in order with waits and signals.
  const auto may_change = [](const Buffer& buffer) { return buffer->scope != Scope::Local && !is_rank_table(buffer); };
  const analysis::Variance own =
      analysis::synchronizes_beyond_cluster(body) ? analysis::Variance(unit, may_change) : unknown;
  std::set<Buffer> issued = find_issued_sums(unit, assignment, own, unit.remarks);
  if (issued.empty()) return;
  const int role = next_role(assignment);
  assignment.unknown_to.emplace(role, own);
  IssuerBuilder(unit, strategy, assignment, std::move(issued), role).build(body, false);
}

}  // namespace tileweave::nvidia
