#include "passes/normalize/thread_sums.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/tile_ops.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using ir::Block, ir::Buffer, ir::Expr, ir::LoopKind, ir::Scope, ir::Stmt;

constexpr int64_t kMaxSums = 4096;
constexpr int64_t kTableEntries = 2048;
constexpr int64_t kMaxUnrolledSums = 64;

Stmt for_each(const Location& at, int64_t count, const std::function<Block(const Expr&)>& body) {
  const ir::Var index = ir::make_var("i");
  return {at, ir::For{index, count, body(index), count <= kMaxUnrolledSums ? LoopKind::Unrolled : LoopKind::Serial}};
}

}  // namespace

ThreadSums::ThreadSums(const Buffer& reducer, int threads, const Location& at)
    : shape_(reducer->shape), threads_(threads) {
  const int64_t count = product(constants_of(shape_));
  if (count > kMaxSums) {
    throw CompileError(at, "with this subscript, each thread would keep all {} sums of `{}`; the limit is {}", count,
                       reducer->name, kMaxSums)
        .help("index it by the variables of the T.Parallel loop, or use T.atomic_add on shared memory");
  }
  columns_ = std::clamp<int64_t>(kTableEntries / threads, 1, count);
  const DType type = reducer->dtype.scalar_bits() < 32 ? kFloat32.with_lanes(reducer->dtype.lanes) : reducer->dtype;
  const int64_t padded = round_up(count, columns_);
  own_ = ir::make_on_chip_buffer(reducer->name + "_own", type, Scope::Local, {padded}, reducer->declared_at);
  totals_ = ir::make_on_chip_buffer(reducer->name + "_totals", type, Scope::Shared, {padded}, reducer->declared_at);
}

Block ThreadSums::clear(const Location& at) const {
  return {for_each(at, own_->shape[0]->int_value, [&](const Expr& i) {
    return Block{{at, ir::Store{own_, {i}, ir::scalar::convert(own_->dtype, 0)}}};
  })};
}

Block ThreadSums::add(const Location& at, const std::vector<Expr>& indices, const Expr& term) const {
  const ir::Var slot = ir::make_var("slot");
  return {{at, ir::Let{slot, cast(kInt32, ir::scalar::flatten(indices, shape_))}},
          {at, ir::Store{own_, {slot}, load(own_, {slot}) + cast(own_->dtype, term)}}};
}

Block ThreadSums::gather(const Location& at, const Expr& thread) const {
  const DType type = own_->dtype;
  const Buffer table = ir::make_on_chip_buffer(own_->name + "_table", type, Scope::Shared, {columns_, threads_}, at);
  const Buffer folded = ir::make_on_chip_buffer(own_->name + "_folded", type, Scope::Fragment, {columns_}, at);
  const Stmt rounds = for_each(at, own_->shape[0]->int_value / columns_, [&](const Expr& round) {
    const Stmt publish = for_each(at, columns_, [&](const Expr& i) {
      return Block{{at, ir::Store{table, {i, thread}, load(own_, {round * columns_ + i})}}};
    });
    return Block{publish,
                 {at, ir::Reduce{.src = table, .dst = folded, .dim = 1}},
                 {at, ir::Copy{ir::Region::whole(folded), {totals_, {round * columns_}, {columns_}, {0}}}}};
  });
  // The threads that are not active add nothing.
  return {{at, ir::Fill{ir::Region::whole(table), ir::scalar::convert(type, 0)}}, rounds};
}

Expr ThreadSums::total(const std::vector<Expr>& indices) const {
  return load(totals_, {ir::scalar::flatten(indices, shape_)});
}

}  // namespace tileweave::passes
