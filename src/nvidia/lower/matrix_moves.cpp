#include "nvidia/lower/matrix_moves.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/scalar.h"
#include "nvidia/lower/loop_nest.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/runs.h"
#include "nvidia/ops/gemm_tiling.h"

namespace tileweave::lower {
namespace {

using layout::Digit;

constexpr const char* kLoadMatrix = R"(TW_INLINE void {}(void* registers, unsigned row) {{
  unsigned* r = (unsigned*)registers;
  asm volatile("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{{}}}, [%{}];"
               : {} : "r"(row) : "memory");
}})";

constexpr const char* kStoreMatrix =
    R"(TW_INLINE void {}(unsigned row, unsigned a, unsigned b, unsigned c, unsigned d) {{
  asm volatile("stmatrix.sync.aligned.m8n8.x4{}.shared.b16 [%0], {{%1, %2, %3, %4}};"
               ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}})";

/// The registers of a 16 x 16 block, in the order of its four matrices.
layout::Digits four_matrices(nvidia::MatrixAxes axes) {
  return {{2, axes.column, 1}, {2, axes.row, 8}, {2, axes.column, 8}};
}

/// Whether each thread holds this part of the tile, and every place in the layout is an element.
bool holds_block(const layout::RegisterLayout& layout, const layout::Digits& block) {
  return layout == layout.with_padding() && std::ranges::all_of(block, [&](const Digit& part) {
           return std::ranges::any_of(layout.register_digits(), [&](const Digit& digit) {
             return digit.axis == part.axis && part.stride % digit.stride == 0 &&
                    digit.stride * digit.extent % (part.stride * part.extent) == 0;
           });
         });
}

/// An element of shared memory that every iteration of a loop touches, in terms of the loop's variables alone.
struct SharedElement {
  Buffer buffer;
  std::vector<Expr> indices;
  Site site;

  bool runs_along(const layout::DistributedLoop& loop, int axis, int width, Context& context) const {
    return is_run(buffer, indices, loop.vars[axis], loop.layout.shape()[axis], width, site, context);
  }
};

/// The loop's one store, if all else in it only names values.
const ir::Store* only_store(const layout::DistributedLoop& loop) {
  const auto is_let = [](const Stmt& stmt) { return stmt.is<ir::Let>(); };
  if (loop.body.empty() || !std::all_of(loop.body.begin(), loop.body.end() - 1, is_let)) return nullptr;
  return loop.body.back().as<ir::Store>();
}

/// Fails if the indices depend on who runs the iteration, since a lane gives the address of what other lanes hold.
std::optional<SharedElement> shared_element(const layout::DistributedLoop& loop, SharedElement element, int bits) {
  if (element.buffer->scope != Scope::Shared || element.buffer->dtype.bits() != bits) return std::nullopt;
  std::vector<ir::Var> per_thread{element.site.thread};
  for (size_t i = 0; i + 1 < loop.body.size(); ++i) {
    per_thread.push_back(loop.body[i].as<ir::Let>()->var);
    element.site.step_over(loop.body[i]);
  }
  for (Expr& index : element.indices) {
    index = element.site.facts.simplify(index);
    if (has_load(index) || std::ranges::any_of(per_thread, [&](const ir::Var& var) { return uses(index, var); }))
      return std::nullopt;
  }
  return element;
}

std::optional<SharedElement> stored_element(const layout::DistributedLoop& loop, int bits, const Site& inside) {
  const ir::Store* store = only_store(loop);
  if (store == nullptr || store->value->type != store->buffer->dtype || effects_of(loop.body).reads(store->buffer))
    return std::nullopt;
  return shared_element(loop, {store->buffer, store->indices, inside}, bits);
}

/// What the loop copies, perhaps with a conversion, from one of the author's tiles into a fragment.
std::optional<SharedElement> loaded_element(const layout::DistributedLoop& loop, const Site& inside,
                                            const analysis::CompilationUnit& unit) {
  const ir::Store* store = only_store(loop);
  if (store == nullptr || store->buffer->scope != Scope::Fragment) return std::nullopt;
  const Expr& source = store->value->op == ir::Op::Cast ? store->value->args[0] : store->value;
  if (source->op != ir::Op::Load || source->type != source->buffer->dtype || unit.temporaries.contains(source->buffer))
    return std::nullopt;
  return shared_element(loop, {source->buffer, source->args, inside}, 16);
}

/// The place of an iteration among the eight that the nest's three inner digits span.
Expr place_in_block(const LoopNest& nest) {
  return Expr(nest.inner_var(2)) * 4 + Expr(nest.inner_var(1)) * 2 + nest.inner_var(0);
}

Block for_whole_block(const LoopNest& nest, Block body, const Location& at) {
  for (size_t i = 0; i < 3; ++i) body = {{at, ir::For{nest.inner_var(i), 2, body, ir::LoopKind::Unrolled}}};
  return body;
}

/// The loop's variables at the first of those eight.
std::vector<Expr> block_corner(const LoopNest& nest) {
  return substitute_all(nest.coordinates(), {{nest.inner_var(0), 0}, {nest.inner_var(1), 0}, {nest.inner_var(2), 0}});
}

/// A loop that moves 16-bit elements between shared memory and registers, four 8 x 8 matrices at a time.
struct MatrixMove {
  SharedElement element;
  nvidia::MatrixAxes axes;
  bool transposes = false;

  /// Each lane gives the address of one row of one of the matrices.
  Expr row_address(const layout::DistributedLoop& loop, const LoopNest& nest) const {
    const Expr lane = Expr(element.site.thread) % layout::kWarpSize;
    std::vector<Expr> row = block_corner(nest);
    row[axes.row] = row[axes.row] - lane / 4 + (transposes ? lane / 8 % 2 * 8 : lane % 16);
    row[axes.column] = row[axes.column] - lane % 4 * 2 + lane / 16 * 8 + (transposes ? lane % 8 : 0);
    ir::Substitution at_row;
    for (size_t axis = 0; axis < row.size(); ++axis) at_row[loop.vars[axis]] = nest.site().facts.simplify(row[axis]);
    return shared_address(element.buffer, substitute_all(element.indices, at_row));
  }
};

std::optional<MatrixMove> as_matrix_move(const layout::DistributedLoop& loop,
                                         const std::optional<SharedElement>& element, Context& context) {
  const auto axes = nvidia::matrix_axes(loop.layout);
  if (!element || !axes || !holds_block(loop.layout, four_matrices(*axes))) return std::nullopt;
  if (element->runs_along(loop, axes->column, 8, context)) return MatrixMove{*element, *axes, false};
  if (element->runs_along(loop, axes->row, 8, context)) return MatrixMove{*element, *axes, true};
  return std::nullopt;
}

/// Runs the iterations of one block, and keeps the eight values that they would store, not yet packed.
std::pair<Block, Buffer> gather_block(const LoopNest& nest, const Location& at, Context& context) {
  Block body = nest.body(at, context);
  const ir::Store store = *body.back().as<ir::Store>();
  const Expr& value = is_packing(store.value) ? store.value->args[0] : store.value;
  const Buffer values = ir::make_on_chip_buffer(store.buffer->name + "_out", value->type, Scope::Local, {8}, at);
  body.back() = {at, ir::Store{values, {place_in_block(nest)}, value}};
  return {for_whole_block(nest, body, at), values};
}

bool could_use_stmatrix(const layout::DistributedLoop& loop) {
  const auto writes_halves = [](const ir::Access& access) {
    const Buffer& buffer = access.region.buffer;
    return access.writes() && buffer->scope == Scope::Shared && buffer->dtype.bits() == 16;
  };
  const auto axes = nvidia::matrix_axes(loop.layout);
  return axes && holds_block(loop.layout, four_matrices(*axes)) &&
         std::ranges::any_of(effects_of(loop.body).accesses, writes_halves);
}

/// Barriers were placed as if each thread moved its own elements, but in `moves` the warp moves them together. That
/// matters if lanes touch `buffer` elsewhere too. TMA and wgmma do not count, since a barrier always comes between.
Block among_warp_barriers(Block moves, const Buffer& buffer, const Location& at,
                          const analysis::CompilationUnit& unit) {
  const auto by_lanes = [&](const ir::Access& access) {
    return access.begins && !access.async_proxy && storage_of(access.region.buffer) == storage_of(buffer);
  };
  if (std::ranges::count_if(effects_of(unit.kernel.body).accesses, by_lanes) <= 1) return moves;
  moves.insert(moves.begin(), sync_warp(at));
  moves.push_back(sync_warp(at));
  return moves;
}

}  // namespace

Stmt load_matrices(const Location& at, int64_t count, bool transposes, const Expr& registers, const Expr& row) {
  const std::string name = format("ldmatrix_x{}{}", count, transposes ? "_transposed" : "");
  const std::string definition = format(kLoadMatrix, name, count, transposes ? ".trans" : "", operand_list(0, count),
                                        count, operand_bindings("=r", "r", count));
  return with_access(invoke(at, name, definition, {registers, row}), {"ldmatrix", 16, static_cast<int>(8 * count)});
}

std::optional<Block> lower_matrix_load(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                       Context& context) {
  const std::optional<MatrixMove> move =
      as_matrix_move(loop, loaded_element(loop, site.inside({at, loop}), context.unit), context);
  if (!move) return std::nullopt;
  const LoopNest nest(loop, four_matrices(move->axes), site);
  const Buffer& buffer = move->element.buffer;
  const Buffer values = ir::make_on_chip_buffer(buffer->name + "_in", buffer->dtype, Scope::Local, {8}, at);
  Block copy = nest.body(at, context);
  copy.back() = map_exprs(copy.back(), [&](const Expr& root) {
    return transform(
        root, [&](const Expr& expr) { return expr->buffer == buffer ? load(values, {place_in_block(nest)}) : expr; });
  });
  Block body{load_matrices(at, 4, move->transposes, address_of(values, {0}), move->row_address(loop, nest))};
  append(body, for_whole_block(nest, copy, at));
  return among_warp_barriers(nest.wrap(std::move(body), at), buffer, at, context.unit);
}

std::optional<Block> lower_matrix_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                        Context& context) {
  if (!context.target.has.stmatrix) return std::nullopt;
  const std::optional<MatrixMove> move =
      as_matrix_move(loop, stored_element(loop, 16, site.inside({at, loop})), context);
  if (!move && context.unit.remarks.wanted && could_use_stmatrix(loop))
    context.unit.remarks.against(at, "stmatrix")("the loop does more than one store, into aligned runs of 16 bytes");
  if (!move) return std::nullopt;
  const LoopNest nest(loop, four_matrices(move->axes), site);
  const Buffer& buffer = move->element.buffer;
  auto [body, values] = gather_block(nest, at, context);
  std::vector<Expr> args{move->row_address(loop, nest)};
  for (int first = 0; first < 8; first += 2)
    args.push_back(reinterpret(kUInt32, cast(buffer->dtype.with_lanes(2), load(values, {first}, 2))));
  const char* name = move->transposes ? "stmatrix_x4_transposed" : "stmatrix_x4";
  const std::string definition = format(kStoreMatrix, name, move->transposes ? ".trans" : "");
  body.push_back(with_access(invoke(at, name, definition, args), {"stmatrix", 16}));
  return among_warp_barriers(nest.wrap(std::move(body), at), buffer, at, context.unit);
}

std::optional<Block> lower_staggered_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                           Context& context) {
  const auto axes = nvidia::matrix_axes(loop.layout);
  if (!axes) return std::nullopt;
  const int column = axes->column;
  const layout::Digits block{{2, column, 1}, {2, column, 8}, {2, column, 16}};
  const std::optional<SharedElement> stored = stored_element(loop, 32, site.inside({at, loop}));
  if (!stored || !holds_block(loop.layout, block) || !stored->runs_along(loop, column, 2, context)) return std::nullopt;
  const Buffer& buffer = stored->buffer;
  const layout::MemoryLayout memory = context.unit.memory_layout(buffer);
  if (!memory.is_standard() || memory.swizzle_bytes() != 128) return std::nullopt;

  const LoopNest nest(loop, block, site);
  auto [body, values] = gather_block(nest, at, context);
  const std::vector<Expr> corner = block_corner(nest);
  const Expr is_odd_row = Expr(site.thread) / 4 % 2;
  const auto value = [&, &values = values](int place) {
    return select(equals(is_odd_row, 0), load(values, {place}), load(values, {place ^ 4}));
  };
  for (int pair = 0; pair < 4; ++pair) {
    ir::Substitution element;
    for (size_t axis = 0; axis < corner.size(); ++axis) element[loop.vars[axis]] = corner[axis];
    element[loop.vars[column]] = corner[column] + pair % 2 * 8 + (pair < 2 ? is_odd_row : 1 - is_odd_row) * 16;
    body.emplace_back(at,
                      ir::Store{buffer, substitute_all(stored->indices, element),
                                ir::scalar::pack(buffer->dtype.with_lanes(2), {value(pair * 2), value(pair * 2 + 1)})});
  }
  return nest.wrap(std::move(body), at);
}

}  // namespace tileweave::lower
