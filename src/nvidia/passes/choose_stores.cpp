#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "nvidia/passes/box_store.h"
#include "nvidia/passes/passes.h"
#include "nvidia/passes/tma_transfers.h"
#include "passes/schedule/pipelining.h"
#include "passes/small_grids.h"

namespace tileweave::nvidia {
namespace {

using layout::DistributedLoop;

bool writes_global_memory(const Stmt& stmt) {
  return std::ranges::any_of(effects_of(stmt).accesses, [](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope == Scope::Global;
  });
}

/// The box that a statement outside any loop writes, if it is a copy or a loop that only stores one.
std::optional<Region> box_written_by(const Stmt& stmt, const Site& site, const analysis::Variance& variance) {
  if (site.loop_depth > 0) return std::nullopt;
  if (stmt.is<ir::Copy>())
    return ir::map_exprs(stmt, [&](const Expr& expr) { return site.facts.simplify(expr); }).as<ir::Copy>()->dst;
  const std::optional<BoxStore> store =
      stmt.is<DistributedLoop>() ? as_box_store(stmt, site, variance, {}) : std::nullopt;
  return store ? std::optional(store->box) : std::nullopt;
}

bool are_apart(const Region& a, const Region& b, const arith::Facts& facts) {
  for (size_t axis = 0; axis < a.origin.size(); ++axis) {
    if (has_load(a.origin[axis]) || has_load(b.origin[axis])) continue;
    if (facts.proves(a.origin[axis] + a.extents[axis] <= b.origin[axis]) ||
        facts.proves(b.origin[axis] + b.extents[axis] <= a.origin[axis])) {
      return true;
    }
  }
  return false;
}

class StoreChooser {
 public:
  StoreChooser(CompilationUnit& unit, const Setup& setup)
      : unit_(unit),
        strategy_(setup.strategy),
        is_small_grid_(passes::is_small_grid(unit.kernel, setup.target.tuning)),
        quick_bytes_(setup.target.tuning.bytes_quicker_by_threads),
        effects_(effects_of(unit.kernel.body)),
        variance_(analysis::Variance::among_threads(unit)),
        communicates_(analysis::synchronizes_beyond_cluster(unit.kernel.body)) {
    walk(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
      if (!stmt.is_collective() || !writes_global_memory(stmt)) return;
      if (const std::optional<Region> box = box_written_by(stmt, site, variance_)) boxes_[box->buffer].push_back(*box);
    });
    for (const auto& [buffer, ring] : unit.rings) stages_.insert(buffer);
    ir::walk(unit.kernel.body, [&](const Stmt& loop) {
      if (passes::pipeline_depth(loop, strategy_) < 2) return;
      for (const Stmt& stmt : loop.as<ir::For>()->body) {
        if (const Buffer tile = passes::tile_loaded_by(stmt)) stages_.insert(tile);
      }
    });
  }

  std::optional<Block> choose(const Stmt& stmt, const Site& site) {
    if (const auto* copy = stmt.as<ir::Copy>();
        copy != nullptr && copy->allow_tma && copy->src.buffer->scope == Scope::Shared) {
      return stored(*copy, stmt.location(), site);
    }
    if (stmt.is<DistributedLoop>()) return stored_by_loop(stmt, site).value_or(Block{stmt});
    return std::nullopt;
  }

 private:
  struct Manner {
    bool adds = false, is_ordered = false;
  };

  std::optional<Block> stored(const ir::Copy& copy, const Location& at, const Site& site) {
    const Region& global = copy.dst;
    const auto starts_inside = [&](const Expr& origin) { return site.facts.proves(origin >= 0); };
    const auto own_axes = global.origin.begin() + (peer_family(global.buffer) ? 1 : 0);
    if (global.buffer->scope == Scope::Global && !std::all_of(own_axes, global.origin.end(), starts_inside)) {
      return unit_.remarks.against(at, "TMA")("the tile may start at a negative index of `{}`", global.buffer->name)
          .help("rule that out with T.assume");
    }
    return by_tma(global, copy.src, unit_.memory_layout(copy.src.buffer), {.is_ordered = communicates_}, at, site);
  }

  /// TMA takes over a loop that adds a shared tile to a tensor, or that stores an accumulator.
  std::optional<Block> stored_by_loop(const Stmt& stmt, const Site& site) {
    const DistributedLoop& loop = *stmt.as<DistributedLoop>();
    const Location& at = stmt.location();
    // An accumulator's lanes hold 16-byte pieces of eight rows, which global memory takes slowly.
    const bool may_stage = strategy_.stage_stores && is_accumulator_like(loop.layout);
    const bool explains = may_stage && unit_.remarks.wanted && writes_global_memory(stmt);
    const std::optional<BoxStore> whole =
        as_box_store(stmt, site, variance_, explains ? unit_.remarks.against(at, "TMA") : Refusal());
    if (!whole) return std::nullopt;

    std::optional<Block> store;
    if (const std::optional<Region> tile = whole->adds ? whole->shared_source(stmt, site) : std::nullopt)
      store = by_tma(whole->box, *tile, unit_.memory_layout(tile->buffer), manner_of(*whole, site), at, site);
    if (!store && may_stage) store = through_staging(*whole, loop, at, site);
    if (!store || is_int(whole->condition, 1)) return store;
    return Block{{at, ir::If{whole->condition, ir::with_fresh_bindings(*store), {stmt}}}};
  }

  Manner manner_of(const BoxStore& whole, const Site& site) const {
    // In a loop, the iterations that do not use TMA may write the same place.
    return {whole.adds, communicates_ || (site.loop_depth > 0 && !is_int(whole.condition, 1) && !whole.adds)};
  }

  std::optional<Block> through_staging(const BoxStore& whole, DistributedLoop loop, const Location& at,
                                       const Site& site) {
    const Buffer staging = ir::make_on_chip_buffer(whole.box.buffer->name + "_staging", whole.box.buffer->dtype,
                                                   Scope::Shared, loop.layout.shape(), at);
    const auto layout = layout::MemoryLayout::swizzled(staging);
    if (!layout)
      return unit_.remarks.against(at,
                                   "TMA")("staging the tile takes a multiple of 8 rows, each a multiple of 32 bytes");
    std::optional<Block> store = by_tma(whole.box, Region::whole(staging), *layout, manner_of(whole, site), at, site);
    if (!store) return std::nullopt;

    unit_.temporaries.insert(staging);
    unit_.shared_layouts.emplace(staging, *layout);
    loop.body = whole.computation;
    loop.body.emplace_back(whole.at, ir::Store{staging, {loop.vars.begin(), loop.vars.end()}, whole.value});
    store->insert(store->begin(), {at, loop});
    return store;
  }

  std::optional<Block> by_tma(const Region& global, const Region& shared, const layout::MemoryLayout& layout,
                              Manner manner, const Location& at, const Site& site) {
    // With nothing else on its SM, a block only waits for a store to be handed over and read.
    if (is_small_grid_ && !manner.adds && !manner.is_ordered &&
        unit_.slot_bytes(shared.buffer) <= quick_bytes_ * (site.loop_depth > 0 ? 2 : 1)) {
      return std::nullopt;
    }
    // Ordering a TMA store means waiting for it to land, which pays only where others are told of it anyway.
    const auto accesses = std::ranges::count_if(effects_.accesses, [&](const ir::Access& access) {
      return analysis::may_overlap(access.region.buffer, global.buffer, unit_.kernel);
    });
    const Refusal refuse = unit_.remarks.against(at, "TMA");
    if (accesses != 1 && !communicates_ && !are_separate_boxes(global.buffer, accesses))
      return refuse("other accesses to `{}` would have to wait for it", global.buffer->name);
    if (stages_.contains(shared.buffer)) return refuse("`{}` is a stage of a pipeline", shared.buffer->name);
    analysis::Alignment alignment = unit_.alignment;
    const auto transfer = tma_transfer_for(global, shared, layout, site.facts, alignment, refuse);
    if (!transfer || !alignment.rows_are_whole(global.buffer, 16, site.facts, refuse)) return std::nullopt;
    unit_.alignment = std::move(alignment);
    // A later iteration of a loop may store to the same place; additions can land in any order.
    const bool for_writes = manner.is_ordered || (site.loop_depth > 0 && !manner.adds);
    return Block{{at, TmaStore{*transfer, manner.adds, manner.is_ordered}},
                 {at, TmaStoreWait{shared.buffer, for_writes ? global.buffer : Buffer()}}};
  }

  /// Whether all of the kernel's `accesses` to `tensor` write boxes of their own.
  bool are_separate_boxes(const Buffer& tensor, int64_t accesses) {
    constexpr int64_t kMostBoxes = 16;
    const std::vector<Region>& boxes = boxes_[tensor];
    if (std::ssize(boxes) != accesses || accesses > kMostBoxes) return false;
    for (auto box = boxes.begin(); box != boxes.end(); ++box) {
      if (!std::all_of(boxes.begin(), box, [&](const Region& other) { return are_apart(*box, other, unit_.facts); }))
        return false;
    }
    return true;
  }

  CompilationUnit& unit_;
  const Strategy& strategy_;
  bool is_small_grid_;
  int64_t quick_bytes_;
  ir::Effects effects_;
  analysis::Variance variance_;
  bool communicates_;
  std::map<Buffer, std::vector<Region>> boxes_;  // Of each tensor, that are written outside loops.
  std::set<Buffer> stages_;  // The tiles that pipelined loops load. Waiting for a store would stall the pipeline.
};

}  // namespace

void choose_stores(CompilationUnit& unit, const Setup& setup) {
  if (!prefers_tma(unit.kernel, setup.target) || !unit.switches.tma || !unit.switches.insert_barriers) return;
  StoreChooser chooser(unit, setup);
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit),
                             [&](const Stmt& stmt, const Site& site) { return chooser.choose(stmt, site); });
}

}  // namespace tileweave::nvidia
