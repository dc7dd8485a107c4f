#include "frontend/ops/reduce.h"

#include <algorithm>

#include "frontend/ops/copy.h"
#include "frontend/ops/tiles.h"
#include "ir/reducer_ops.h"
#include "ir/scalar.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

constexpr int64_t kShortestSplitScan = 16;
constexpr int64_t kWarp = 32;

int axis_of(const Builder& b, const Region& region, int dim) {
  const int rank = region.buffer->rank();
  if (dim < -rank || dim >= rank) throw b.error("`{}` has {} axes, so it has no axis {}", region, rank, dim);
  return dim < 0 ? dim + rank : dim;
}

/// The operand's own buffer if it is all of one; otherwise a new tile of its shape.
Buffer whole_buffer(Builder& b, const Operand& operand, const std::vector<Expr>& shape) {
  const Buffer& buffer = operand.buffer();
  if (operand.region.is_whole() && buffer->scope != Scope::Global) return buffer;
  const Scope scope = buffer->scope == Scope::Local ? Scope::Local : Scope::Fragment;
  return b.allocate(scope, shape, buffer->dtype, buffer->name + "_part");
}

void reduce_privately(Builder& b, const Reduce& op) {
  verify_reduced_shape(op.src, op.dst, op.dim, b.location());
  verify_combiner(op.combiner, op.dst->dtype, "a reduction", b.location());
  const DType type = op.dst->dtype;
  const int outer = b.depth();
  const std::vector<Expr> to = begin_private_loops(b, op.dst->shape, false);
  const Expr identity = op.absolute ? constant(type, 0) : identity_of(op.combiner, type);
  const Buffer total = b.variable(type, op.clear ? identity : load(op.dst, to), "total");

  const int inner = b.depth();
  std::vector<Expr> from = to;
  if (op.dst->rank() < op.src->rank()) from.insert(from.begin() + op.dim, 0);
  from[op.dim] = begin_private_loops(b, {op.src->shape[op.dim]}, false)[0];
  Expr value = scalar::convert(type, load(op.src, from));
  if (op.absolute) value = scalar::call(MathFunction::Abs, {value});
  b.emit(Store{total, {}, combine(op.combiner, load(total, {}), value)});
  b.end_to(inner);
  b.emit(Store{op.dst, to, load(total, {})});
  b.end_to(outer);
}

/// Scans a shared tile in place. Each line is cut into runs; a thread scans each run, and then adds what precedes it.
class SharedScan {
 public:
  SharedScan(Builder& builder, Combiner combiner, Region tile, int axis, bool reverse)
      : b_(builder), combiner_(combiner), tile_(std::move(tile)), axis_(axis), reverse_(reverse) {}

  void emit() {
    const DType type = tile_.buffer->dtype;
    const int64_t run = run_length();
    std::vector<Expr> shape = tile_.extents;
    shape[axis_] = ceil_div(length(), run);
    const Buffer totals = run < length() ? b_.allocate(Scope::Shared, shape, type, "run_totals") : Buffer();
    b_.parallel(shape, [&](const std::vector<Expr>& at) {
      const Buffer total = b_.variable(type, identity_of(combiner_, type), "total");
      along_run(at, run, [&](const std::vector<Expr>& indices) {
        b_.emit(Store{total, {}, combine(combiner_, load(total, {}), load(tile_.buffer, indices))});
        b_.emit(Store{tile_.buffer, indices, load(total, {})});
      });
      if (totals) b_.emit(Store{totals, at, load(total, {})});
    });
    if (!totals) return;

    SharedScan(b_, combiner_, Region::whole(totals), axis_, false).emit();
    shape[axis_] = shape[axis_] - 1;
    b_.parallel(shape, [&](std::vector<Expr> at) {
      const Expr before = b_.let("before", load(totals, at));
      at[axis_] = at[axis_] + 1;
      along_run(at, run, [&](const std::vector<Expr>& indices) {
        b_.emit(Store{tile_.buffer, indices, combine(combiner_, before, load(tile_.buffer, indices))});
      });
    });
  }

 private:
  int64_t length() const { return tile_.extents[axis_]->int_value; }

  /// Just enough runs to occupy the block, or a warp with each row. An odd length keeps neighbouring threads in
  /// different banks.
  int64_t run_length() const {
    const int64_t lines = product(constants_of(tile_.extents)) / length();
    const int64_t threads = b_.current_kernel("a scan").thread_count();
    const bool along_rows = axis_ + 1 == tile_.buffer->rank();
    if (along_rows && length() >= 2 * kWarp && lines * kWarp >= threads) return ceil_div(length(), kWarp) | 1;
    if (length() <= kShortestSplitScan || lines >= threads) return length();
    return std::min(length(), std::max<int64_t>(ceil_div(length(), threads / lines), 7) | 1);
  }

  void along_run(const std::vector<Expr>& at, int64_t run, const std::function<void(const std::vector<Expr>&)>& body) {
    const LoopKind kind = run <= kWarp ? LoopKind::Unrolled : LoopKind::Serial;
    b_.loop(run, {.kind = kind}, [&](const Expr& step) {
      const Expr position = at[axis_] * run + step;
      std::vector<Expr> indices = at;
      indices[axis_] = reverse_ ? Expr(length() - 1) - position : position;
      for (size_t i = 0; i < indices.size(); ++i) indices[i] = tile_.origin[i] + indices[i];
      b_.branch(length() % run == 0 ? bool_constant(true) : position < length(), [&] { body(indices); });
    });
  }

  Builder& b_;
  Combiner combiner_;
  Region tile_;
  int axis_;
  bool reverse_;
};

void check_scan_operands(const Builder& b, const Region& src, const Region& dst) {
  for (const Region& region : {src, dst}) {
    if (region.buffer->scope == Scope::Local) {
      throw b.error("a scan is collective, but `{}` is private to each thread", region.buffer->name);
    }
    for (const Expr& extent : region.extents) {
      if (as_int(extent) > 0) continue;
      throw b.error("a scan needs a constant shape, but `{}` is ({})", region, join(region.extents));
    }
  }
  if (equal(squeezed(src).tile_shape(), squeezed(dst).tile_shape())) return;
  throw b.error("a scan keeps its shape, but `{}` is ({}) and `{}` is ({})", src, join(src.extents), dst,
                join(dst.extents));
}

}  // namespace

void reduce(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, const ReduceOptions& options) {
  const int dim = axis_of(b, src.region, options.dim);
  std::vector<Expr> kept = src.region.extents;
  kept[dim] = 1;
  const Buffer from = whole_buffer(b, src, src.region.extents);
  const Buffer to = whole_buffer(b, dst, kept);
  if (from != src.buffer()) copy(b, src, from);
  if (to != dst.buffer() && !options.clear) copy(b, dst, to);
  const Reduce op{from, to, dim, combiner, options.absolute, options.clear};
  from->scope == Scope::Local && to->scope == Scope::Local ? reduce_privately(b, op) : b.emit(op);
  if (to != dst.buffer()) copy(b, to, dst);
}

void scan(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, int dim, bool reverse) {
  check_scan_operands(b, src.region, dst.region);
  verify_combiner(combiner, dst.buffer()->dtype, "a scan", b.location());
  const int axis = axis_of(b, src.region, dim);

  const bool in_dst = dst.buffer()->scope == Scope::Shared && equal(src.region.extents, dst.region.extents);
  const Operand work =
      in_dst ? pinned(b, dst) : b.allocate(Scope::Shared, src.region.extents, dst.buffer()->dtype, "scanned");
  if (work.buffer() != src.buffer() || !equal(dst.region.origin, src.region.origin)) copy(b, src, work);
  SharedScan(b, combiner, work.region, axis, reverse).emit();
  if (!in_dst) copy(b, work, dst);
}

Expr test_elements(Builder& b, const Operand& operand, bool all) {
  const Region region = squeezed(pinned(b, operand).region);
  const Buffer result = b.variable(kBool, bool_constant(all), all ? "all_set" : "any_set");
  const int outer = b.depth();
  const std::vector<Expr> at = begin_private_loops(b, region.tile_shape(), false);
  const Expr is_set = scalar::condition(load(region.buffer, region.indices(at)));
  for (int lane = 0; lane < is_set->type.lanes; ++lane) {
    b.emit(Store{result, {}, binary(all ? Op::And : Op::Or, load(result, {}), scalar::lane(is_set, lane))});
  }
  b.end_to(outer);
  return b.let("", load(result, {}));
}

Buffer allocate_reducer(Builder& b, const std::vector<Expr>& shape, DType dtype, Combiner combiner) {
  b.current_kernel("T.alloc_reducer");
  verify_combiner(combiner, dtype, "a reducer", b.location());
  if (shape.empty()) throw b.error("a reducer needs at least one axis");
  Buffer reducer = b.allocate(Scope::Fragment, shape, dtype);
  b.emit(DeclareReducer{reducer, combiner});
  return reducer;
}

void open_reducer(Builder& b, const Buffer& reducer, const Expr& initial) {
  b.emit(ReducerStep{ReducerStep::Kind::Open, reducer, {}, initial});
}

void update_reducer(Builder& b, const Operand& element, const Expr& value) {
  if (element.form != Operand::Form::Element) throw b.error("T.reducer_update takes one element of a reducer");
  b.emit(ReducerStep{ReducerStep::Kind::Update, element.buffer(), element.region.origin, value});
}

void close_reducer(Builder& b, const Buffer& reducer) { b.emit(ReducerStep{ReducerStep::Kind::Close, reducer}); }

}  // namespace tileweave::frontend
