#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "analysis/site.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/schedule/pipeline_depth.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Scope;
using ir::Stmt;

/// A loop body in two parts: what can run iterations ahead, and what cannot. Lets may be in both.
struct Stages {
  Block lets, fills, rest;
  std::vector<Buffer> filled;
};

class Prefetcher {
 public:
  Prefetcher(CompilationUnit& unit, const Strategy& strategy)
      : unit_(unit),
        strategy_(strategy),
        kernel_effects_(analysis::summary_of(unit.kernel.body)),
        excluded_(analysis::exposed_buffers(unit.kernel.body)) {
    for (const auto& [buffer, ring] : unit.rings) excluded_.insert(buffer);
    excluded_.merge(analysis::manually_timed_buffers(unit.kernel.body));
  }

  Block prefetch_in(const Block& body) {
    Block result = ir::rewrite(body, [&](const Stmt& stmt) { return pipeline(stmt); });
    result.insert(result.begin(), initializers_.begin(), initializers_.end());
    return result;
  }

 private:
  std::optional<Block> pipeline(const Stmt& stmt) {
    const int depth = pipeline_depth(stmt, strategy_);
    if (depth < 2) return std::nullopt;
    ir::For loop = *stmt.as<ir::For>();
    const ir::Effects effects = analysis::summary_of(loop.body);
    // Groups are counted, so those of an inner pipeline would upset this one.
    const bool has_groups = contains(loop.body, [](const Stmt& nested) { return nested.is<ir::AsyncCopyCommit>(); });
    // A loop whose loads the producer has taken over has nothing to miss.
    const bool has_loads = std::any_of(effects.accesses.begin(), effects.accesses.end(), [](const ir::Access& access) {
      return access.reads() && access.region.buffer->scope == Scope::Global;
    });
    const Refusal refuse = has_loads ? unit_.remarks.against(stmt.location(), "prefetching") : Refusal();
    if (effects.jumps) return refuse("the loop has a break, a continue or a return");
    if (has_groups) return refuse("an inner loop prefetches already");
    if (analysis::synchronizes_beyond_block(loop.body))
      return refuse("loads cannot move above the loop's waits and fences");
    const Stages stages = separate(loop.body, effects);
    if (stages.fills.empty() && unit_.producer_threads > 0) return std::nullopt;
    if (stages.fills.empty()) {
      return refuse("no statement of the loop's own fills a whole shared buffer from memory that the loop leaves alone")
          .help("copy each tile into a shared buffer first");
    }
    unit_.remarks.add(Remark::Kind::Schedule, stmt.location(), "{} stages: the threads prefetch for themselves", depth);
    unit_.remarks.add(Remark::Kind::Inserted, stmt.location(),
                      "barrier in each trip, which publishes one slot and frees another");
    for (const Stmt& fill : stages.fills)
      unit_.remarks.add(Remark::Kind::Schedule, fill.location(), "runs ahead, into a ring of {} slots", depth);
    for (const Buffer& buffer : stages.filled) make_ring(buffer, depth);

    const Location& at = stmt.location();
    const ir::Var trips = ir::make_var("trips", loop.extent->type);
    const auto select_slot = [&](const Expr& iteration, Block& block) {
      for (const Buffer& buffer : stages.filled) {
        block.emplace_back(at, ir::Store{unit_.rings.at(buffer).slot, {}, cast(kInt32, iteration % depth)});
      }
    };
    const auto start_loads = [&](const Expr& iteration) {
      Block loads = stages.lets;
      select_slot(iteration, loads);
      loads.emplace_back(at, ir::AsyncCopies{stages.fills});
      loads = with_fresh_bindings(substitute(loads, {{loop.var, iteration}}));
      return Block{{at, ir::If{iteration < trips, loads}}, {at, ir::AsyncCopyCommit{}}};
    };

    const ir::Var early = ir::make_var("stage", loop.var->type);
    Block result{
        {at, ir::Let{trips, loop.extent}},
        {at, ir::For{early, ir::int_constant(early->type, depth - 1), start_loads(early), ir::LoopKind::Unrolled}}};
    // One barrier both publishes the slot that has landed and frees the one that was read last.
    Block body{{at, ir::AsyncCopyWait{depth - 2, stages.filled}}, {at, ir::RangeBarrier{}}};
    const ir::Var ahead = ir::make_var(loop.var->name + "_ahead", loop.var->type);
    body.emplace_back(at, ir::Let{ahead, Expr(loop.var) + (depth - 1)});
    append(body, start_loads(ahead));
    select_slot(loop.var, body);
    append(body, stages.rest);
    loop.extent = trips;
    loop.body = std::move(body);
    result.emplace_back(at, std::move(loop));
    return result;
  }

  Stages separate(const Block& body, const ir::Effects& loop_effects) const {
    // After a barrier a thread may rely on what any other wrote, in this loop or not.
    const ir::Effects& writers = loop_effects.synchronizes ? kernel_effects_ : loop_effects;
    Stages stages;
    std::set<ir::Var> late;
    const auto is_late = [&](const ir::Var& var) { return late.contains(var); };
    ir::Effects so_far;
    for (const Stmt& stmt : body) {
      const ir::Effects effects = effects_of(stmt);
      const bool can_run_early =
          !effects.opaque && !ir::mentions({stmt}, is_late) &&
          std::none_of(effects.accesses.begin(), effects.accesses.end(), [&](const ir::Access& access) {
            return access.reads() && analysis::may_be_written(access.region.buffer, writers, unit_.kernel);
          });
      const Buffer buffer = can_run_early ? filled_from_global(stmt, effects) : Buffer();
      const bool is_first_use = buffer && !so_far.touches(buffer);
      analysis::summarize(so_far, effects);
      if (is_first_use) {
        stages.fills.push_back(stmt);
        stages.filled.push_back(buffer);
        continue;
      }
      stages.rest.push_back(stmt);
      if (can_run_early && (stmt.is<ir::Let>() || stmt.is<ir::Assume>())) {
        stages.lets.push_back(stmt);
      } else {
        for (const ir::Var& var : bindings_of(stmt)) late.insert(var);
      }
    }
    return stages;
  }

  /// The shared buffer that `stmt` overwrites from global memory, if that is all it does.
  Buffer filled_from_global(const Stmt& stmt, const ir::Effects& effects) const {
    Buffer written;
    bool reads_global = false;
    for (const ir::Access& access : effects.accesses) {
      const Buffer& buffer = access.region.buffer;
      if (unit_.rings.contains(buffer) && access.reads()) return {};
      reads_global = reads_global || buffer->scope == Scope::Global;
      if (!access.writes()) continue;
      if (buffer->scope != Scope::Shared || (written && written != buffer)) return {};
      written = buffer;
    }
    const bool qualifies = written && reads_global && !excluded_.contains(storage_of(written)) &&
                           !unit_.temporaries.contains(written) && analysis::overwrites(stmt, written);
    return qualifies ? written : Buffer();
  }

  void make_ring(const Buffer& buffer, int depth) {
    analysis::Ring& ring = unit_.rings[buffer];
    ring.slots = std::max(ring.slots, depth);
    if (ring.slot) return;
    ring.slot = ir::make_on_chip_buffer(buffer->name + "_slot", kInt32, Scope::Local, {}, buffer->declared_at);
    initializers_.emplace_back(buffer->declared_at, ir::Store{ring.slot, {}, 0});
  }

  CompilationUnit& unit_;
  const Strategy& strategy_;
  ir::Effects kernel_effects_;
  std::set<Buffer> excluded_;
  Block initializers_;
};

}  // namespace

void prefetch_loads(CompilationUnit& unit, const Setup& setup) {
  if (!unit.switches.async_copy || !unit.switches.insert_barriers) return;
  unit.kernel.body = Prefetcher(unit, setup.strategy).prefetch_in(unit.kernel.body);
}

}  // namespace tileweave::passes
