#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"
#include "passes/tma_transfers.h"

namespace tileweave::passes {
namespace {

using analysis::Site;
using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Region;
using ir::Stmt;
using layout::DistributedLoop;

/// A store, or the operands of an atomic addition that TMA can make. Its additions are atomic only within one GPU.
std::optional<ir::Store> as_write(const Stmt& stmt) {
  if (const auto* store = stmt.as<ir::Store>()) return *store;
  const auto* atomic = stmt.as<ir::Atomic>();
  if (atomic == nullptr || atomic->kind != ir::Atomic::Kind::Add || atomic->result ||
      atomic->order != ir::MemoryOrder::Relaxed || atomic->scope == ir::MemoryScope::System)
    return std::nullopt;
  const DType type = atomic->buffer->dtype;
  if (type != kFloat32 && type != kFloat16 && type != kBFloat16) return std::nullopt;
  return ir::Store{atomic->buffer, atomic->indices, atomic->value};
}

/// The box of global memory that a loop writes, if all it does is write one element in each iteration.
std::optional<Region> box_stored_by(const Stmt& stmt, Site site) {
  const DistributedLoop& loop = *stmt.as<DistributedLoop>();
  const std::optional<ir::Store> store = loop.body.empty() ? std::nullopt : as_write(loop.body.back());
  if (!store || store->buffer->scope != ir::Scope::Global || store->value->type != store->buffer->dtype)
    return std::nullopt;
  site = site.inside(stmt);
  std::vector<ir::Var> inner = loop.vars;
  inner.push_back(site.thread);
  for (size_t i = 0; i + 1 < loop.body.size(); ++i) {
    if (!loop.body[i].is<ir::Let>()) return std::nullopt;
    inner.push_back(loop.body[i].as<ir::Let>()->var);
    site.step_over(loop.body[i]);
  }

  Region box = Region::element(store->buffer, store->indices);
  for (size_t axis = 0; axis < box.origin.size(); ++axis) {
    Expr& origin = box.origin[axis];
    origin = site.facts.simplify(origin);
    const size_t next = box.axes.size();
    if (next < loop.vars.size() && uses(origin, loop.vars[next])) {
      origin = site.facts.simplify(origin - loop.vars[next]);
      box.extents[axis] = loop.layout.shape()[next];
      box.axes.push_back(static_cast<int>(axis));
    }
    if (has_load(origin) ||
        std::any_of(inner.begin(), inner.end(), [&](const ir::Var& var) { return uses(origin, var); })) {
      return std::nullopt;
    }
  }
  return box.axes.size() == loop.vars.size() ? std::optional(box) : std::nullopt;
}

class StoreChooser {
 public:
  StoreChooser(KernelPlan& plan, const Strategy& strategy)
      : plan_(plan),
        strategy_(strategy),
        effects_(effects_of(plan.kernel.body)),
        communicates_(analysis::synchronizes_beyond_cluster(plan.kernel.body)) {}

  std::optional<Block> choose(const Stmt& stmt, const Site& site) {
    if (const auto* copy = stmt.as<ir::Copy>();
        copy != nullptr && copy->allow_tma && copy->src.buffer->scope == ir::Scope::Shared) {
      return by_tma(copy->dst, copy->src, plan_.memory_layout(copy->src.buffer), false, stmt.location(), site);
    }
    if (stmt.is<DistributedLoop>()) return staged(stmt, site).value_or(Block{stmt});
    return std::nullopt;
  }

 private:
  /// An accumulator's lanes hold 16-byte pieces of eight rows, which global memory takes slowly.
  std::optional<Block> staged(const Stmt& stmt, const Site& site) {
    DistributedLoop loop = *stmt.as<DistributedLoop>();
    if (!strategy_.stage_stores || !target::is_accumulator_like(loop.layout)) return std::nullopt;
    const std::optional<Region> box = box_stored_by(stmt, site);
    if (!box) return std::nullopt;
    const Location& at = stmt.location();
    const Buffer staging = ir::make_on_chip_buffer(box->buffer->name + "_staging", box->buffer->dtype,
                                                   ir::Scope::Shared, loop.layout.shape(), at);
    const auto layout = layout::MemoryLayout::swizzled(staging);
    const Stmt last = loop.body.back();
    if (!layout)
      return plan_.remarks.against(at,
                                   "TMA")("staging the tile takes a multiple of 8 rows, each a multiple of 32 bytes");
    std::optional<Block> store = by_tma(*box, Region::whole(staging), *layout, last.is<ir::Atomic>(), at, site);
    if (!store) return std::nullopt;

    plan_.temporaries.insert(staging);
    plan_.shared_layouts.emplace(staging, *layout);
    loop.body.back() = {last.location(),
                        ir::Store{staging, {loop.vars.begin(), loop.vars.end()}, as_write(last).value().value}};
    store->insert(store->begin(), {at, loop});
    return store;
  }

  std::optional<Block> by_tma(const Region& global, const Region& shared, const layout::MemoryLayout& layout, bool adds,
                              const Location& at, const Site& site) {
    // Ordering a TMA store means waiting for it to land, which pays only where others are told of it anyway.
    const auto accesses =
        std::count_if(effects_.accesses.begin(), effects_.accesses.end(), [&](const ir::Access& access) {
          return analysis::may_overlap(access.region.buffer, global.buffer, plan_.kernel);
        });
    const auto starts_inside = [&](const Expr& origin) { return site.facts.proves(origin >= 0); };
    const auto own_axes = global.origin.begin() + (peer_family(global.buffer) ? 1 : 0);
    const Refusal refuse = plan_.remarks.against(at, "TMA");
    if (accesses != 1 && !communicates_)
      return refuse("other accesses to `{}` would have to wait for it", global.buffer->name);
    if (plan_.rings.contains(shared.buffer)) return refuse("`{}` is a stage of a pipeline", shared.buffer->name);
    if (!std::all_of(own_axes, global.origin.end(), starts_inside))
      return refuse("the tile may start at a negative index of `{}`", global.buffer->name)
          .help("rule that out with T.assume");
    analysis::Alignment alignment = plan_.alignment;
    const auto transfer = plan_tma(global, shared, layout, site.facts, alignment, refuse);
    if (!transfer || !alignment.rows_are_whole(global.buffer, 16, site.facts, refuse)) return std::nullopt;
    plan_.alignment = std::move(alignment);
    if (communicates_) {
      return Block{{at, target::TmaStore{.transfer = *transfer, .adds = adds, .is_ordered = true}},
                   {at, target::TmaStoreWait{.source = shared.buffer, .for_writes = true, .ordered = global.buffer}}};
    }
    // A later trip of a loop may store to the same place; additions can land in any order.
    return Block{{at, target::TmaStore{*transfer, adds}},
                 {at, target::TmaStoreWait{shared.buffer, site.loop_depth > 0 && !adds}}};
  }

  KernelPlan& plan_;
  const Strategy& strategy_;
  ir::Effects effects_;
  bool communicates_;
};

}  // namespace

void choose_stores(KernelPlan& plan, const Setup& setup) {
  if (!setup.target.is_hopper() || !plan.switches.tma || !plan.switches.insert_barriers) return;
  StoreChooser chooser(plan, setup.strategy);
  plan.kernel.body = rewrite(plan.kernel.body, Site::at_start(plan),
                             [&](const Stmt& stmt, const Site& site) { return chooser.choose(stmt, site); });
}

}  // namespace tileweave::passes
