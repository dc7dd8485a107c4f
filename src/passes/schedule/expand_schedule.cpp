#include <algorithm>
#include <span>

#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/visit.h"
#include "passes/schedule/schedule.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

/// Every round is written by one function. The facts about a round decide which of its stages are left out, which run
/// under a guard, and which run plainly.
class Expander {
 public:
  Expander(const Schedule& schedule, const DependenceGraph& graph, const Stmt& loop, analysis::CompilationUnit& unit)
      : schedule_(schedule), graph_(graph), loop_(*loop.as<ir::For>()), at_(loop.location()), unit_(unit) {
    for (const Step& step : schedule.steps) {
      lead_ = std::max(lead_, -step.stage);
      lag_ = std::max(lag_, step.stage);
      if (step.is_asynchronous) asynchronous_stage_ = step.stage;
      needs_an_iteration_ = needs_an_iteration_ || (step.stage > 0 && !step.is_harmless);
    }
  }

  Block expand() && {
    allocate_buffers();
    Block result;
    count_ = loop_.extent;
    if (has_load(count_)) {
      count_ = ir::make_var("trip_count", count_->type);
      result.emplace_back(at_, ir::Let{count_->var, loop_.extent});
    }
    if (needs_an_iteration_) facts_.assume(count_ > 0);
    Block rounds = prologue();
    rounds.push_back(steady_state());
    for (int beyond = 0; beyond < lag_; ++beyond) append(rounds, round(count_ + beyond, facts_, beyond + 1, lag_));
    // One guard around it all: a path that skipped only the loop would join while products are still under way.
    if (needs_an_iteration_ && as_int(count_) <= 0) rounds = {{at_, ir::If{count_ > 0, rounds}}};
    append(result, rounds);
    return result;
  }

 private:
  void allocate_buffers() {
    for (const auto& [buffer, depth] : schedule_.depths) {
      analysis::Ring& ring = unit_.rings[buffer];
      ring.slots = std::max(ring.slots, depth);
      if (!ring.slot)
        ring.slot = ir::make_on_chip_buffer(buffer->name + "_slot", kInt32, ir::Scope::Local, {}, buffer->declared_at);
    }
    // What passes from one stage to another is no longer dead between iterations.
    std::map<Buffer, int> stages;
    for (const Step& step : schedule_.steps) {
      for (const ir::Access& access : graph_.effects(step.node).accesses) {
        const Buffer storage = storage_of(access.region.buffer);
        if (stages.emplace(storage, step.stage).first->second != step.stage) unit_.temporaries.erase(storage);
      }
    }
  }

  Block prologue() const {
    Block block;
    if (lead_ > 0) {
      const ir::Var early = ir::make_var("stage", loop_.var->type);
      const Expr rounds = ir::int_constant(early->type, lead_);
      const Block body = round(Expr(early) - lead_, within(early, rounds), -lead_, -1);
      block.emplace_back(at_, ir::For{early, rounds, body, ir::LoopKind::Unrolled});
    }
    if (schedule_.peels_first_round) {
      const Expr first = ir::int_constant(loop_.var->type, 0);
      append(block, with_fresh_bindings(substitute(round(first, facts_, -lead_, 0), {{loop_.var, first}})));
    }
    return block;
  }

  Stmt steady_state() const {
    ir::For steady = loop_;
    steady.extent = count_;
    steady.body.clear();
    Expr number = loop_.var;
    if (schedule_.peels_first_round) {
      steady.var = ir::make_var(loop_.var->name + "_previous", loop_.var->type);
      steady.extent = count_ - 1;
      number = Expr(steady.var) + 1;
      steady.body.emplace_back(at_, ir::Let{loop_.var, number});
    }
    append(steady.body, round(number, within(steady.var, steady.extent), -lead_, lag_));
    return {at_, std::move(steady)};
  }

  arith::Facts within(const ir::Var& var, const Expr& extent) const {
    arith::Facts facts = facts_;
    facts.bind_range(var, extent);
    return facts;
  }

  /// The steps from `first_stage` to `last_stage`. Those of stage 0 are left in terms of the loop's variable.
  Block round(const Expr& number, const arith::Facts& facts, int first_stage, int last_stage) const {
    Block block;
    const bool frees_slots = asynchronous_stage_ && first_stage <= 0 && last_stage >= 0;
    if (frees_slots) {
      std::vector<Buffer> filled;
      for (const auto& [buffer, depth] : schedule_.depths) filled.push_back(buffer);
      // One barrier both publishes the slots that have landed and frees those that were read last.
      block.emplace_back(at_, ir::AsyncCopyWait{-*asynchronous_stage_ - 1, filled, schedule_.products_run_on});
      block.emplace_back(at_, ir::RangeBarrier{});
    }
    for (std::span<const Step> rest = schedule_.steps; !rest.empty();) {
      const Step& first = rest.front();
      const auto is_alike = [&](const Step& step) {
        return step.stage == first.stage && step.is_asynchronous == first.is_asynchronous &&
               step.is_harmless == first.is_harmless;
      };
      const std::span<const Step> run(rest.begin(), std::ranges::find_if_not(rest, is_alike));
      rest = rest.subspan(run.size());
      if (first.stage < first_stage || first.stage > last_stage) continue;
      append(block, first.stage == 0 ? statements(run) : displaced(run, number, facts, frees_slots));
      // Groups are counted, so a round closes one even if it has nothing to load.
      if (first.is_asynchronous && std::ranges::none_of(rest, &Step::is_asynchronous))
        block.emplace_back(at_, ir::AsyncCopyCommit{});
    }
    return block;
  }

  /// A run of steps that works on another iteration than that of its round, which may not exist.
  Block displaced(std::span<const Step> run, const Expr& number, const arith::Facts& facts,
                  bool into_free_slots) const {
    const int stage = run.front().stage;
    Block work = statements(run, into_free_slots);
    if (run.front().is_harmless) return work;
    Block block;
    if (ir::mentions(work, [](const ir::Var&) { return true; })) {
      const auto last = std::ranges::max(run, {}, &Step::node).node;
      for (DependenceGraph::Node node = 0; node < last; ++node) {
        if (graph_.is_recomputable(node)) block.push_back(graph_.statement(node));
      }
    }
    append(block, work);
    const ir::Var iteration = ir::make_var(loop_.var->name + (stage < 0 ? "_ahead" : "_behind"), loop_.var->type);
    block = with_fresh_bindings(substitute(block, {{loop_.var, iteration}}));
    if (!facts.proves(number >= stage)) block = {{at_, ir::If{number > stage - 1, block}}};
    if (!facts.proves(number - stage < count_)) block = {{at_, ir::If{Expr(iteration) < count_, block}}};
    block.insert(block.begin(), {at_, ir::Let{iteration, facts.simplify(number - stage)}});
    return block;
  }

  Block statements(std::span<const Step> run, bool into_free_slots = false) const {
    Block block;
    for (const auto& [buffer, depth] : schedule_.depths) {
      const auto touches = [&, ring = buffer](const Step& step) { return graph_.effects(step.node).touches(ring); };
      if (!run.front().is_harmless && std::ranges::any_of(run, touches))
        block.emplace_back(at_, ir::Store{unit_.rings.at(buffer).slot, {}, cast(kInt32, Expr(loop_.var) % depth)});
    }
    Block work;
    for (const Step& step : run) work.push_back(statement(step));
    append(block, run.front().is_asynchronous ? Block{{at_, ir::AsyncCopies{work, into_free_slots}}} : work);
    return block;
  }

  Stmt statement(const Step& step) const {
    const Stmt& stmt = graph_.statement(step.node);
    const auto* release = stmt.as<ir::ChannelRelease>();
    if (release == nullptr) return stmt;
    const auto acquire = std::ranges::find_if(schedule_.steps, [&](const Step& other) {
      const auto* op = graph_.statement(other.node).as<ir::ChannelAcquire>();
      return op != nullptr && op->channel == release->channel;
    });
    return {stmt.location(), ir::ChannelRelease{release->channel, acquire->stage < step.stage && &*acquire < &step}};
  }

  const Schedule& schedule_;
  const DependenceGraph& graph_;
  const ir::For& loop_;
  Location at_;
  analysis::CompilationUnit& unit_;
  int lead_ = 0, lag_ = 0;
  std::optional<int> asynchronous_stage_;
  bool needs_an_iteration_ = false;
  Expr count_;
  arith::Facts facts_;
};

}  // namespace

Block expand(const Schedule& schedule, const DependenceGraph& graph, const Stmt& loop,
             analysis::CompilationUnit& unit) {
  return Expander(schedule, graph, loop, unit).expand();
}

}  // namespace tileweave::passes
