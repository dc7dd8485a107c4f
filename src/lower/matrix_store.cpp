#include <algorithm>

#include "ir/control.h"
#include "ir/scalar.h"
#include "lower/loop_nest.h"
#include "lower/operations.h"
#include "lower/runs.h"
#include "target/gemm_plan.h"

namespace tileweave::lower {
namespace {

using analysis::Site;
using ir::Block;
using ir::Expr;
using ir::Stmt;
using layout::Digit;

constexpr const char* kStoreMatrix =
    R"(TW_INLINE void {}(unsigned row, unsigned a, unsigned b, unsigned c, unsigned d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4{}.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
})";

/// Whether each thread of the loop holds this part of an accumulator, and every place in it is an element.
bool holds_block(const layout::RegisterLayout& layout, const layout::Digits& block) {
  const auto is_held = [&](const Digit& part) {
    return std::any_of(layout.register_digits().begin(), layout.register_digits().end(), [&](const Digit& digit) {
      return digit.axis == part.axis && part.stride % digit.stride == 0 &&
             digit.stride * digit.extent % (part.stride * part.extent) == 0;
    });
  };
  return target::is_accumulator_like(layout) && layout == layout.with_padding() &&
         std::all_of(block.begin(), block.end(), is_held);
}

/// The indices of the loop's one store in terms of its variables, if its elements have `bits` bits and each
/// `run` steps along `axis` are a run in shared memory.
std::optional<std::vector<Expr>> stored_indices(const layout::DistributedLoop& loop, int axis, int bits, int run,
                                                Site site, Context& context) {
  const auto* store = loop.body.empty() ? nullptr : loop.body.back().as<ir::Store>();
  if (store == nullptr || store->buffer->scope != ir::Scope::Shared || store->value->type != store->buffer->dtype ||
      store->buffer->dtype.bits() != bits || effects_of(loop.body).reads(store->buffer)) {
    return std::nullopt;
  }
  std::vector<ir::Var> per_thread{site.thread};
  for (size_t i = 0; i + 1 < loop.body.size(); ++i) {
    if (!loop.body[i].is<ir::Let>()) return std::nullopt;
    per_thread.push_back(loop.body[i].as<ir::Let>()->var);
    site.step_over(loop.body[i]);
  }
  std::vector<Expr> indices = store->indices;
  for (Expr& index : indices) {
    index = site.facts.simplify(index);
    // A lane gives the address of elements that other lanes hold.
    if (has_load(index) ||
        std::any_of(per_thread.begin(), per_thread.end(), [&](const ir::Var& var) { return uses(index, var); })) {
      return std::nullopt;
    }
  }
  if (!is_run(store->buffer, indices, loop.vars[axis], loop.layout.shape()[axis], run, site, context))
    return std::nullopt;
  return indices;
}

struct Gathered {
  Block code;
  ir::Buffer values;         // Eight, not yet packed; the nest's first inner digit is the least significant.
  std::vector<Expr> corner;  // The loop's variables at the first of them.
};

/// Runs the iterations of the nest's three inner digits, and keeps what they would store.
Gathered gather_block(const LoopNest& nest, const Location& at, Context& context) {
  Block body = nest.body(at, context);
  const ir::Store store = *body.back().as<ir::Store>();
  const Expr& value = is_packing(store.value) ? store.value->args[0] : store.value;
  const ir::Buffer values =
      ir::make_on_chip_buffer(store.buffer->name + "_out", value->type, ir::Scope::Local, {8}, at);
  body.back() = {
      at, ir::Store{values, {Expr(nest.inner_var(2)) * 4 + Expr(nest.inner_var(1)) * 2 + nest.inner_var(0)}, value}};
  ir::Substitution first_element;
  for (size_t i = 0; i < 3; ++i) {
    body = {{at, ir::For{nest.inner_var(i), 2, body, ir::LoopKind::Unrolled}}};
    first_element[nest.inner_var(i)] = 0;
  }
  return {body, values, substitute_all(nest.coordinates(), first_element)};
}

bool writes_shared_halves(const layout::DistributedLoop& loop) {
  return std::ranges::any_of(effects_of(loop.body).accesses, [](const ir::Access& access) {
    return access.writes() && access.region.buffer->scope == ir::Scope::Shared &&
           access.region.buffer->dtype.bits() == 16;
  });
}

/// Besides one store. TMA and wgmma do not count, since a barrier always separates them from it.
bool has_other_lane_accesses(const ir::Buffer& buffer, const analysis::KernelPlan& plan) {
  const std::vector<ir::Access> accesses = effects_of(plan.kernel.body).accesses;
  return std::count_if(accesses.begin(), accesses.end(), [&](const ir::Access& access) {
           return access.begins && !access.async_proxy && storage_of(access.region.buffer) == storage_of(buffer);
         }) > 1;
}

}  // namespace

std::optional<Block> lower_matrix_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                        Context& context) {
  const layout::RegisterLayout& layout = loop.layout;
  const int column = static_cast<int>(loop.vars.size()) - 1;
  const layout::Digits block{{2, column, 1}, {2, column - 1, 8}, {2, column, 8}};
  if (!context.target.has_stmatrix() || !holds_block(layout, block)) return std::nullopt;
  const Site inside = site.inside({at, loop});
  std::optional<std::vector<Expr>> indices = stored_indices(loop, column, 16, 8, inside, context);
  const bool transposes = !indices;
  if (transposes) indices = stored_indices(loop, column - 1, 16, 8, inside, context);
  if (!indices && !(context.plan.remarks.wanted && writes_shared_halves(loop))) return std::nullopt;
  if (!indices)
    return context.plan.remarks.against(at,
                                        "stmatrix")("the loop does more than one store, into aligned runs of 16 bytes");

  const LoopNest nest(loop, block, site);
  auto [body, values, first_element] = gather_block(nest, at, context);
  const ir::Store& store = *loop.body.back().as<ir::Store>();

  // Each lane gives the address of one row of one of the four 8 x 8 matrices.
  const Expr lane = Expr(site.thread) % layout::kWarpSize;
  std::vector<Expr> row = first_element;
  row[column - 1] = row[column - 1] - lane / 4 + (transposes ? lane / 8 % 2 * 8 : lane % 16);
  row[column] = row[column] - lane % 4 * 2 + lane / 16 * 8 + (transposes ? lane % 8 : 0);
  ir::Substitution at_row;
  for (size_t axis = 0; axis < row.size(); ++axis) at_row[loop.vars[axis]] = nest.site().facts.simplify(row[axis]);
  std::vector<Expr> args{shared_address(store.buffer, substitute_all(*indices, at_row))};
  for (int first = 0; first < 8; first += 2) {
    args.push_back(reinterpret(kUInt32, cast(store.buffer->dtype.with_lanes(2), load(values, {first}, 2))));
  }
  const char* name = transposes ? "stmatrix_x4_transposed" : "stmatrix_x4";
  body.push_back(
      with_access(invoke(at, name, format(kStoreMatrix, name, transposes ? ".trans" : ""), args), {"stmatrix", 16}));
  Block stores = nest.wrap(std::move(body), at);
  if (!has_other_lane_accesses(store.buffer, context.plan)) return stores;
  // Barriers were placed as if each thread stored its own elements, but here the warp stores them together.
  stores.insert(stores.begin(), sync_warp(at));
  stores.push_back(sync_warp(at));
  return stores;
}

std::optional<Block> lower_staggered_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                           Context& context) {
  const int column = static_cast<int>(loop.vars.size()) - 1;
  const layout::Digits block{{2, column, 1}, {2, column, 8}, {2, column, 16}};
  if (!holds_block(loop.layout, block)) return std::nullopt;
  const std::optional<std::vector<Expr>> indices =
      stored_indices(loop, column, 32, 2, site.inside({at, loop}), context);
  if (!indices) return std::nullopt;
  const ir::Buffer& buffer = loop.body.back().as<ir::Store>()->buffer;
  const layout::MemoryLayout memory = context.plan.memory_layout(buffer);
  if (!memory.is_standard() || memory.swizzle_bytes() != 128) return std::nullopt;

  const LoopNest nest(loop, block, site);
  Gathered gathered = gather_block(nest, at, context);
  const Expr is_odd_row = Expr(site.thread) / 4 % 2;
  for (int pair = 0; pair < 4; ++pair) {
    ir::Substitution element;
    for (int axis = 0; axis <= column; ++axis) element[loop.vars[axis]] = gathered.corner[axis];
    element[loop.vars[column]] = gathered.corner[column] + pair % 2 * 8 + (pair < 2 ? is_odd_row : 1 - is_odd_row) * 16;
    const auto value = [&](int lane) {
      return select(equals(is_odd_row, 0), load(gathered.values, {pair * 2 + lane}),
                    load(gathered.values, {(pair ^ 2) * 2 + lane}));
    };
    gathered.code.emplace_back(at, ir::Store{buffer, substitute_all(*indices, element),
                                             ir::scalar::pack(buffer->dtype.with_lanes(2), {value(0), value(1)})});
  }
  return nest.wrap(std::move(gathered.code), at);
}

}  // namespace tileweave::lower
