#include "passes/normalize/serial_forms.h"

#include <algorithm>

#include "ir/annotations.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/reducer_ops.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"

namespace tileweave::passes {
namespace {

using ir::Block;
using ir::Expr;
using ir::Region;
using ir::Stmt;

constexpr int64_t kMostUnrolledIterations = 64;  // So that small arrays stay in registers.

Stmt in_order(const Stmt& parallel) {
  const ir::Parallel& loop = *parallel.as<ir::Parallel>();
  const bool is_short = as_int(element_count(loop.extents)).value_or(INT64_MAX) <= kMostUnrolledIterations;
  Block body = loop.body;
  for (size_t axis = loop.vars.size(); axis-- > 0;) {
    body = {{parallel.location(), ir::For{loop.vars[axis], loop.extents[axis], body,
                                          is_short ? ir::LoopKind::Unrolled : ir::LoopKind::Serial}}};
  }
  return body.front();
}

Block copied(const ir::Copy& copy, const Location& at) {
  const std::vector<Expr> shape = copy.src.tile_shape();
  if (storage_of(copy.src.buffer) != storage_of(copy.dst.buffer)) return {in_order(copy_as_loop(copy, at, {}))};
  if (!std::all_of(shape.begin(), shape.end(), ir::as_int))
    throw CompileError(at, "`{}` may overlap its destination, and so needs a constant shape", copy.src);
  const Region held = Region::whole(
      ir::make_on_chip_buffer("moved", copy.src.buffer->dtype, ir::Scope::Local, constants_of(shape), at));
  return {in_order(copy_as_loop({copy.src, held}, at, {})), in_order(copy_as_loop({held, copy.dst}, at, {}))};
}

Block reduced(const ir::Reduce& reduce, const Location& at) {
  const Fold fold = *reduce_as_fold(reduce, at).as<Fold>();
  ir::Parallel loop = fold.parallel();
  ir::Store store = *loop.body.front().as<ir::Store>();
  store.value = combine(fold.combiner, load(store.buffer, store.indices), store.value);
  loop.body = {{at, store}};
  Block result{in_order({at, loop})};
  if (fold.clear)
    result.insert(result.begin(), in_order(fill_as_loop({Region::whole(reduce.dst), fold.identity}, at, {})));
  return result;
}

Block multiplied(const ir::Gemm& gemm, const Location& at) {
  const std::vector<ir::Var> vars = make_loop_vars(3);
  const Expr i = vars[0];
  const Expr j = vars[1];
  const Expr k = vars[2];
  const DType type = gemm.c.buffer->dtype;
  const ir::Buffer sum =
      ir::make_on_chip_buffer("sum", type.is_float() && type.bits() < 32 ? kFloat32 : type, ir::Scope::Local, {}, at);
  const auto element = [&](const Region& tile, const Expr& row, const Expr& column, bool is_transposed) {
    return cast(sum->dtype,
                load(tile.buffer, tile.indices(is_transposed ? std::vector{column, row} : std::vector{row, column})));
  };
  const Expr term = element(gemm.a, i, k, gemm.transpose_a) * element(gemm.b, k, j, gemm.transpose_b);
  const Block body{
      {at, ir::Store{sum, {}, select(gemm.clear, ir::constant(sum->dtype, 0), element(gemm.c, i, j, false))}},
      in_order({at, ir::Parallel{{vars[2]}, {gemm.k()}, {{at, ir::Store{sum, {}, load(sum, {}) + term}}}}}),
      {at, ir::Store{gemm.c.buffer, gemm.c.indices({i, j}), cast(type, load(sum, {}))}}};
  return {in_order({at, ir::Parallel{{vars[0], vars[1]}, {gemm.m(), gemm.n()}, body}})};
}

/// No other thread can come between the load and the store.
Block updated(const ir::Atomic& atomic, const Location& at) {
  using Kind = ir::Atomic::Kind;
  static const std::map<Kind, ir::Op> kOps{{Kind::Add, ir::Op::Add},  {Kind::Max, ir::Op::Max},
                                           {Kind::Min, ir::Op::Min},  {Kind::And, ir::Op::BitAnd},
                                           {Kind::Or, ir::Op::BitOr}, {Kind::Xor, ir::Op::BitXor}};
  if (atomic.type() != atomic.buffer->dtype)
    throw CompileError(at, "a thread updates its own `{}` one element at a time", atomic.buffer->name);
  const ir::Var old = atomic.result ? atomic.result : ir::make_var("old", atomic.type());
  Block block{{at, ir::Let{old, load(atomic.buffer, atomic.indices)}}};
  if (!atomic.value) return block;
  Expr value = kOps.contains(atomic.kind) ? binary(kOps.at(atomic.kind), old, atomic.value) : atomic.value;
  if (atomic.expected) value = select(equals(old, atomic.expected), value, old);
  block.emplace_back(at, ir::Store{atomic.buffer, atomic.indices, value});
  return block;
}

/// A thread's own reducer is an ordinary array.
Block stepped(const ir::ReducerStep& step, ir::Combiner combiner, const Location& at) {
  const ir::Buffer& reducer = step.reducer;
  if (step.kind == ir::ReducerStep::Kind::Close) return {};
  const Expr value =
      step.value ? ir::scalar::convert(reducer->dtype, step.value) : identity_of(combiner, reducer->dtype);
  if (step.kind == ir::ReducerStep::Kind::Open)
    return {in_order(fill_as_loop({Region::whole(reducer), value}, at, {}))};
  return {{at, ir::Store{reducer, step.indices, combine(combiner, load(reducer, step.indices), value)}}};
}

}  // namespace

Block for_one_thread(const Block& block) {
  std::map<ir::Buffer, ir::Combiner> reducers;
  return ir::rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
    const Location& at = stmt.location();
    if (const auto* declaration = stmt.as<ir::DeclareReducer>()) {
      reducers[declaration->buffer] = declaration->combiner;
      return Block();
    }
    if (const auto* step = stmt.as<ir::ReducerStep>()) {
      if (reducers.contains(step->reducer)) return stepped(*step, reducers.at(step->reducer), at);
      throw CompileError(at, "a thread can use only a reducer from its own scale, and `{}` is not",
                         step->reducer->name);
    }
    if (const auto* atomic = stmt.as<ir::Atomic>(); atomic != nullptr && atomic->buffer->scope == ir::Scope::Local)
      return updated(*atomic, at);
    if (stmt.is<ir::Parallel>()) return Block{in_order(stmt)};
    if (const auto* copy = stmt.as<ir::Copy>()) return copied(*copy, at);
    if (const auto* fill = stmt.as<ir::Fill>()) return Block{in_order(fill_as_loop(*fill, at, {}))};
    if (const auto* reduce = stmt.as<ir::Reduce>()) return reduced(*reduce, at);
    if (const auto* gemm = stmt.as<ir::Gemm>(); gemm != nullptr && !gemm->is_sparse() && !gemm->is_scaled())
      return multiplied(*gemm, at);
    if (const auto* unfold = stmt.as<ir::Unfold>()) return unfold->body;
    if (const auto* loop = stmt.as<ir::For>(); loop != nullptr && loop->kind == ir::LoopKind::Pipelined)
      return Block{{at, ir::For{loop->var, loop->extent, loop->body}}};
    if (!stmt.is_collective() || stmt.is<ir::RangeBarrier>()) return std::nullopt;
    throw CompileError(at, "`{}` needs more than one thread, so it cannot run at the scale of a thread", stmt.name());
  });
}

}  // namespace tileweave::passes
