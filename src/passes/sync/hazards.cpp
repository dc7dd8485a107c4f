#include "passes/sync/hazards.h"

#include <algorithm>

#include "analysis/dependence.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/manual_ops.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "layout/projection.h"

namespace tileweave::passes {

using analysis::Site;
using ir::Access;
using ir::Block;
using ir::Expr;
using ir::Stmt;
using layout::Digits;

namespace {

struct Surroundings {
  const layout::DistributedLoop* loop = nullptr;
  bool asynchronous = false;
};

std::optional<Digits> owners_in_loop(const Access& access, const layout::DistributedLoop& loop, const Site& site) {
  std::vector<Expr> indices;
  for (const Expr& index : access.region.origin) indices.push_back(site.facts.simplify(index));
  const auto projection = project(loop.layout, {loop.vars, indices, site.facts});
  // All replicas read, but only the first writes.
  const int64_t harmless_replicas = access.writes() ? loop.layout.replicas() : 1;
  if (!projection || projection->replicas() != harmless_replicas || !projection->fixes_owners()) return std::nullopt;
  return projection->thread_digits;
}

std::optional<Digits> owners_in_scalar_code(const Access& access, const Site& site) {
  for (size_t axis = 0; axis < access.region.origin.size(); ++axis) {
    const Expr& index = access.region.origin[axis];
    for (const arith::LinearForm::Term& term : site.facts.linear_form(index).terms) {
      if (term.atom->var != site.thread || term.coefficient <= 0) continue;
      const Expr spelled = index / term.coefficient % site.threads.count;
      if (site.facts.proves(equals(spelled, Expr(site.thread) - site.threads.begin))) {
        return Digits{{site.threads.count, static_cast<int>(axis), term.coefficient}};
      }
    }
  }
  // The thread index may be cut up among the axes, as in `tile[n // 64, n % 64]`. See it as a loop's variable.
  const ir::Var number = ir::make_var("number");
  layout::Subscript subscript{{number}, access.region.origin, site.facts};
  subscript.facts.bind_range(number, site.threads.count);
  for (Expr& index : subscript.indices)
    index = substitute(site.facts.simplify(index), {{site.thread, Expr(number) + site.threads.begin}});
  const layout::RegisterLayout one_each({site.threads.count}, site.threads, {{site.threads.count, 0, 1}}, {});
  const auto projection = project(one_each, subscript);
  if (!projection || projection->replicas() != 1 || !projection->fixes_owners()) return std::nullopt;
  return projection->thread_digits;
}

Touch describe(const Access& access, const Stmt& stmt, const Site& site, const Surroundings& around) {
  const ir::Region& region = access.region;
  Touch touch{.buffer = region.buffer,
              .kind = access.kind,
              .begins = access.begins,
              .ends = access.ends && !(around.asynchronous && access.writes()),
              .collective = around.loop != nullptr || stmt.is_collective() || stmt.is<ir::CopyGroupOp>(),
              .threads = site.threads};
  const auto* store = stmt.as<ir::Store>();
  const bool is_run = store != nullptr && store->value->type != store->buffer->dtype;
  for (size_t axis = 0; axis < region.origin.size() && !is_run; ++axis) {
    const Expr& first = region.origin[axis];
    touch.bounds.push_back({site.facts.interval(first).min, site.facts.interval(first + region.extents[axis] - 1).max});
  }
  if (const arith::Interval thread = site.facts.interval(site.thread);
      thread.min == thread.max && !access.async_proxy) {
    touch.owners = Digits{{.extent = 1, .stride = thread.min}};
  } else if (region.axes.empty() && !is_run && !around.asynchronous && !access.async_proxy) {
    touch.owners =
        around.loop != nullptr ? owners_in_loop(access, *around.loop, site) : owners_in_scalar_code(access, site);
  }
  return touch;
}

void collect(const Stmt& stmt, const Site& site, Surroundings around, std::vector<Touch>& touches) {
  for (const Access& access : effects_of(without_blocks(stmt)).accesses) {
    const ir::Scope scope = access.region.buffer->scope;
    const bool is_common = scope == ir::Scope::Shared || scope == ir::Scope::Global;
    if (is_common && (access.begins || access.ends)) touches.push_back(describe(access, stmt, site, around));
  }
  const Touch signal{.buffer = ir::rank_table_of(ir::Family::Peer), .threads = site.threads};
  if (sends_signal(stmt)) touches.emplace_back(signal).signal = Touch::Signal::Sent;
  if (receives_signal(stmt)) touches.emplace_back(signal).signal = Touch::Signal::Received;
  if (const auto* loop = stmt.as<layout::DistributedLoop>()) around.loop = loop;
  around.asynchronous = around.asynchronous || stmt.is<ir::AsyncCopies>();
  int index = 0;
  for_each_block(stmt, [&](const Block& block) {
    Site inner = site.inside(stmt, index++);
    for (const Stmt& nested : block) {
      collect(nested, inner, around, touches);
      inner.step_over(nested);
    }
  });
}

bool storages_overlap(const ir::Buffer& a, const ir::Buffer& b, const analysis::CompilationUnit& unit) {
  if (a->scope != b->scope) return false;
  if (a->scope == ir::Scope::Global) return analysis::may_overlap(a, b, unit.kernel);
  if (a == b) return true;
  const int64_t a_begin = unit.shared_offsets.at(a);
  const int64_t b_begin = unit.shared_offsets.at(b);
  return a_begin < b_begin + unit.storage_bytes(b) && b_begin < a_begin + unit.storage_bytes(a);
}

}  // namespace

const Touch* TouchPool::intern(Touch touch) {
  constexpr size_t kMostWithBounds = 128;
  std::deque<Touch>& known = touches_[touch.buffer];
  auto found = std::ranges::find(known, touch);
  if (found == known.end() && known.size() >= kMostWithBounds) {
    touch.bounds.clear();
    found = std::ranges::find(known, touch);
  }
  return found != known.end() ? &*found : &known.emplace_back(std::move(touch));
}

std::vector<Touch> touches_of(const Stmt& stmt, const Site& site) {
  std::vector<Touch> touches;
  collect(stmt, site, {}, touches);
  return touches;
}

bool is_hazard(const Touch& earlier, const Touch& later, const analysis::CompilationUnit& unit) {
  const auto is_global_tile = [](const Touch& touch) {
    return touch.collective && touch.buffer->scope == ir::Scope::Global;
  };
  if (earlier.signal != Touch::Signal::None) return earlier.signal == Touch::Signal::Received && is_global_tile(later);
  if (later.signal != Touch::Signal::None) return later.signal == Touch::Signal::Sent && is_global_tile(earlier);
  const bool commute =
      earlier.kind == later.kind && (later.kind == Access::Kind::Read || later.kind == Access::Kind::Atomic);
  if (commute || !earlier.ends || !later.begins) return false;
  // An author can order only the accesses whose threads they chose, and must do so in global memory.
  const bool is_authors =
      !earlier.collective && !later.collective && !earlier.buffer->internal && !later.buffer->internal;
  if (is_authors && (later.buffer->scope == ir::Scope::Global || !unit.switches.insert_barriers)) return false;
  // Indices say nothing of addresses in a tensor that each iteration of a loop may lay out anew.
  const auto is_fixed = [&](const Expr& part) { return unit.alignment.is_known_at_launch(part); };
  if (earlier.buffer != later.buffer || !std::ranges::all_of(description_of(later.buffer), is_fixed))
    return storages_overlap(storage_of(earlier.buffer), storage_of(later.buffer), unit);
  if (earlier.owners && earlier.owners == later.owners && earlier.threads == later.threads) return false;
  for (size_t axis = 0; axis < std::min(earlier.bounds.size(), later.bounds.size()); ++axis) {
    if (earlier.bounds[axis].max < later.bounds[axis].min || later.bounds[axis].max < earlier.bounds[axis].min)
      return false;
  }
  return true;
}

}  // namespace tileweave::passes
