#include <algorithm>

#include "ir/control.h"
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

bool has_register_digit(const layout::RegisterLayout& layout, const Digit& part) {
  return std::any_of(layout.register_digits().begin(), layout.register_digits().end(), [&](const Digit& digit) {
    return digit.axis == part.axis && digit.stride == part.stride && digit.extent % part.extent == 0;
  });
}

/// The indices of the loop's one store in terms of its variables, if each 8 steps along `axis` are a run in shared
/// memory.
std::optional<std::vector<Expr>> stored_indices(const layout::DistributedLoop& loop, int axis, Site site,
                                                Context& context) {
  const auto* store = loop.body.empty() ? nullptr : loop.body.back().as<ir::Store>();
  if (store == nullptr || store->buffer->scope != ir::Scope::Shared || store->value->type != store->buffer->dtype ||
      store->buffer->dtype.bits() != 16 || effects_of(loop.body).reads(store->buffer)) {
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
  if (!is_run(store->buffer, indices, loop.vars[axis], loop.layout.shape()[axis], 8, site, context))
    return std::nullopt;
  return indices;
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
  if (!context.target.has_stmatrix() || !target::is_accumulator_like(layout) || layout != layout.with_padding())
    return std::nullopt;
  const int column = static_cast<int>(loop.vars.size()) - 1;
  const layout::Digits block{{2, column, 1}, {2, column - 1, 8}, {2, column, 8}};
  if (!std::all_of(block.begin(), block.end(), [&](const Digit& part) { return has_register_digit(layout, part); }))
    return std::nullopt;
  const Site inside = site.inside({at, loop});
  std::optional<std::vector<Expr>> indices = stored_indices(loop, column, inside, context);
  const bool transposes = !indices;
  if (transposes) indices = stored_indices(loop, column - 1, inside, context);
  if (!indices) return std::nullopt;

  // Gather the thread's eight elements of a 16 x 16 block.
  const LoopNest nest(loop, block, site);
  Block body = nest.body(at, context);
  const ir::Store store = *body.back().as<ir::Store>();
  const bool packs = is_packing(store.value);
  const Expr& value = packs ? store.value->args[0] : store.value;
  const ir::Buffer values =
      ir::make_on_chip_buffer(store.buffer->name + "_out", value->type, ir::Scope::Local, {8}, at);
  body.back() = {
      at, ir::Store{values, {Expr(nest.inner_var(2)) * 4 + Expr(nest.inner_var(1)) * 2 + nest.inner_var(0)}, value}};
  ir::Substitution first_element;
  for (size_t i = 0; i < block.size(); ++i) {
    body = {{at, ir::For{nest.inner_var(i), 2, body, ir::LoopKind::Unrolled}}};
    first_element[nest.inner_var(i)] = 0;
  }

  // Each lane gives the address of one row of one of the four 8 x 8 matrices.
  const Expr lane = Expr(site.thread) % layout::kWarpSize;
  std::vector<Expr> row = substitute_all(nest.coordinates(), first_element);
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

}  // namespace tileweave::lower
