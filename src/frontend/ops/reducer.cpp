#include "frontend/ops/reducer.h"

#include <algorithm>

#include "frontend/ops/thread_sums.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::ir {
namespace {

/// Beyond this many elements for each thread, a loop's contributions are folded as soon as it ends.
constexpr int64_t kMaxPendingPerThread = 32;
constexpr int64_t kMaxContributionsPerThread = 256;

/// Stands in the kernel until the reducer is expanded.
struct ReducerStep {
  static constexpr std::string_view kName = "reducer_step";
  enum class Kind : uint8_t { Open, Update, Close };
  Kind kind;
  Buffer reducer;
  std::vector<Expr> indices;
  Expr value;

  void fields(Fields& f) {
    f.data("kind", kind);
    f.buffer("reducer", reducer);
    f.exprs("indices", indices);
    f.expr("value", value);
  }
};

/// Each iteration's contributions so far.
struct Partials {
  Buffer fragment;
  std::vector<int> axes;  // For each axis of the reducer, the loop axis that indexes it, or -1 for index 0.
};

Atomic::Kind atomic_kind(Combiner combiner) {
  switch (combiner) {
    case Combiner::Max: return Atomic::Kind::Max;
    case Combiner::Min: return Atomic::Kind::Min;
    case Combiner::BitAnd: return Atomic::Kind::And;
    case Combiner::BitOr: return Atomic::Kind::Or;
    case Combiner::BitXor: return Atomic::Kind::Xor;
    default: TW_INVARIANT(combiner == Combiner::Sum); return Atomic::Kind::Add;
  }
}

/// A type that has atomics, and holds every value of `type`.
DType atomic_type(DType type) {
  if (type.scalar_bits() >= (type.is_float() ? 16 : 32)) return type;
  return (type.is_float() ? kFloat32 : kInt32).with_lanes(type.lanes);
}

/// On bools, the language writes `and` and `or` where `combine` has the bitwise operators.
Op as_bitwise(Op op) { return op == Op::And ? Op::BitAnd : op == Op::Or ? Op::BitOr : op; }

Expr flat_thread_index(const Kernel& kernel) {
  const auto& [x, y, z] = kernel.thread_index;
  return (z * kernel.threads[1] + y) * kernel.threads[0] + x;
}

class Expansion {
 public:
  Expansion(Buffer reducer, Combiner combiner, const Kernel& kernel)
      : reducer_(std::move(reducer)),
        combiner_(combiner),
        threads_(kernel.thread_count()),
        thread_(flat_thread_index(kernel)) {}

  Block run(const Block& body) {
    const Block steps = recognise(body);
    const Block updated = expand_updates(steps);
    return rewrite(updated, [&](const Stmt& stmt) -> std::optional<Block> {
      const ReducerStep* step = own_step(stmt);
      if (step == nullptr) return std::nullopt;
      return step->kind == ReducerStep::Kind::Open ? open(stmt.location(), step->value) : close(stmt.location());
    });
  }

 private:
  const ReducerStep* own_step(const Stmt& stmt) const {
    const auto* step = stmt.as<ReducerStep>();
    return step != nullptr && step->reducer == reducer_ ? step : nullptr;
  }

  DType type() const { return reducer_->dtype; }
  Expr identity() const { return identity_of(combiner_, type()); }

  bool reads_reducer(const Expr& expr) const {
    return contains(expr, [&](const Expr& part) { return part->buffer == reducer_; });
  }

  /// What `value` adds to the element `self`, or an empty handle if it is no update by the reducer's operator.
  Expr contribution(const Expr& value, const Expr& self) const {
    const auto is_self = [&](const Expr& side) { return equal(side->op == Op::Cast ? side->args[0] : side, self); };
    if (value->op == Op::Cast) return contribution(value->args[0], self);
    const bool subtracts = combiner_ == Combiner::Sum && value->op == Op::Sub;
    if (as_bitwise(value->op) != combine(combiner_, self, self)->op && !subtracts) return {};
    for (int side = 0; side < (subtracts ? 1 : 2); ++side) {
      const Expr& other = value->args[1 - side];
      if (reads_reducer(other)) continue;
      if (is_self(value->args[side])) return subtracts ? scalar::apply(Op::Neg, other) : other;
      if (const Expr inner = contribution(value->args[side], self)) return scalar::apply(value->op, inner, other);
    }
    return {};
  }

  /// Turns fills and stores into steps, and checks in source order that the steps make sense.
  Block recognise(const Block& block) {
    Block result;
    for (const Stmt& original : block) {
      const Stmt stmt = as_step(original);
      check(stmt);
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return recognise(nested); }));
    }
    return result;
  }

  Stmt as_step(const Stmt& stmt) const {
    if (const auto* fill = stmt.as<Fill>(); fill != nullptr && fill->dst.buffer == reducer_ && fill->dst.is_whole()) {
      return {stmt.location(), ReducerStep{ReducerStep::Kind::Open, reducer_, {}, fill->value}};
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->buffer != reducer_ || !is_open_) return stmt;
    const Expr self = load(reducer_, store->indices);
    // Adding a constant zero has been folded away.
    const Expr value = equal(store->value, self) ? identity() : contribution(store->value, self);
    if (!value) {
      throw CompileError(stmt.location(), "`{}` is a {} reducer, so it can be updated only by that operator",
                         reducer_->name, combiner_)
          .note(reducer_->declared_at, "`{}` is allocated here", reducer_->name);
    }
    return {stmt.location(), ReducerStep{ReducerStep::Kind::Update, reducer_, store->indices, value}};
  }

  void check(const Stmt& stmt) {
    const ReducerStep* step = own_step(stmt);
    bool touches = false;
    for_each_expr(stmt, [&](const Expr& expr) { touches = touches || reads_reducer(expr); });
    Effects declared;
    stmt.declare_effects(declared);
    if (is_open_ && (touches || declared.touches(reducer_))) {
      throw CompileError(stmt.location(), "the reducer `{}` holds only partial values here", reducer_->name)
          .help("call T.finalize_reducer({}) first", reducer_->name);
    }
    if (step == nullptr) return;
    if (step->kind != ReducerStep::Kind::Open && !is_open_) {
      throw CompileError(stmt.location(), "the reducer `{}` is not open here", reducer_->name)
          .help("open it first, with T.reducer_init or T.fill");
    }
    is_open_ = step->kind != ReducerStep::Kind::Close;
  }

  Block expand_updates(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<Parallel>()) {
        append(result, expand_loop(stmt.location(), *loop));
      } else if (const ReducerStep* step = own_step(stmt); step != nullptr && step->kind == ReducerStep::Kind::Update) {
        append(result, general_update(stmt.location(), *step));
      } else {
        result.push_back(map_blocks(stmt, [&](const Block& nested) { return expand_updates(nested); }));
      }
    }
    return result;
  }

  Block expand_loop(const Location& at, Parallel loop) {
    std::vector<Partials> own;
    loop.body = rewrite(loop.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const ReducerStep* step = own_step(stmt);
      if (step == nullptr) return std::nullopt;
      if (step->kind != ReducerStep::Kind::Update) {
        throw CompileError(stmt.location(), "a reducer cannot be opened or finalized inside T.Parallel");
      }
      const auto axes = loop_axes(loop, step->indices);
      if (!axes) return general_update(stmt.location(), *step);
      auto found = std::find_if(own.begin(), own.end(), [&](const Partials& each) { return each.axes == *axes; });
      if (found == own.end()) found = own.insert(own.end(), {fragment("_partial", constants_of(loop.extents)), *axes});
      const std::vector<Expr> here(loop.vars.begin(), loop.vars.end());
      const Expr value = combine(combiner_, load(found->fragment, here), scalar::convert(type(), step->value));
      return Block{Stmt(stmt.location(), Store{found->fragment, here, value})};
    });

    Block result = {Stmt(at, loop)};
    for (const Partials& partials : own) {
      if (product(constants_of(loop.extents)) <= kMaxPendingPerThread * threads_) {
        pending_.push_back(partials);
        continue;
      }
      result.insert(result.begin(), Stmt(at, Fill{Region::whole(partials.fragment), identity()}));
      append(result, fold(at, partials));
    }
    return result;
  }

  std::optional<std::vector<int>> loop_axes(const Parallel& loop, const std::vector<Expr>& indices) const {
    double iterations = 1;
    for (const Expr& extent : loop.extents) iterations *= static_cast<double>(as_int(extent).value_or(0));
    if (iterations < 1 || iterations > static_cast<double>(kMaxContributionsPerThread * threads_)) return std::nullopt;
    std::vector<int> axes;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const auto var = std::find(loop.vars.begin(), loop.vars.end(), indices[axis]->var);
      const int source = var == loop.vars.end() ? -1 : static_cast<int>(var - loop.vars.begin());
      const bool repeats = source >= 0 && std::find(axes.begin(), axes.end(), source) != axes.end();
      const bool covers = source < 0 ? is_int(indices[axis], 0) && is_int(reducer_->shape[axis], 1)
                                     : equal(loop.extents[source], reducer_->shape[axis]);
      if (repeats || !covers) return std::nullopt;
      axes.push_back(source);
    }
    return axes;
  }

  Buffer fragment(const std::string& suffix, const std::vector<int64_t>& shape) const {
    return make_on_chip_buffer(reducer_->name + suffix, type(), Scope::Fragment, shape, reducer_->declared_at);
  }

  /// For any subscript. Atomics serve where the order of the terms cannot show.
  Block general_update(const Location& at, const ReducerStep& step) {
    if (combiner_ != Combiner::Sum || !type().is_float()) return {atomic_update(at, step)};
    if (!own_sums_) own_sums_.emplace(reducer_, threads_, at);
    return own_sums_->add(at, step.indices, scalar::convert(type(), step.value));
  }

  Stmt atomic_update(const Location& at, const ReducerStep& step) {
    if (!shared_) {
      shared_ = make_on_chip_buffer(reducer_->name + "_shared", atomic_type(type()), Scope::Shared,
                                    constants_of(reducer_->shape), reducer_->declared_at);
    }
    return {at, Atomic{atomic_kind(combiner_), shared_, step.indices, widened(scalar::convert(type(), step.value))}};
  }

  Expr widened(const Expr& value) const { return cast(shared_->dtype, value); }

  /// Combines each element of the reducer with the value that `source` gives for its indices.
  Stmt merge(const Location& at, const std::function<Expr(const std::vector<Expr>&)>& source) const {
    Parallel loop{.extents = reducer_->shape};
    for (int axis = 0; axis < reducer_->rank(); ++axis) loop.vars.push_back(make_var("i"));
    const std::vector<Expr> here(loop.vars.begin(), loop.vars.end());
    loop.body = {Stmt(at, Store{reducer_, here, combine(combiner_, load(reducer_, here), source(here))})};
    return {at, std::move(loop)};
  }

  Block fold(const Location& at, const Partials& partials) const {
    Block block;
    Buffer rest = partials.fragment;
    for (int dim = rest->rank() - 1; dim >= 0; --dim) {
      if (std::find(partials.axes.begin(), partials.axes.end(), dim) != partials.axes.end()) continue;
      std::vector<int64_t> shape = constants_of(rest->shape);
      shape[dim] = 1;
      const Buffer folded = fragment("_folded", shape);
      block.emplace_back(at, Reduce{.src = rest, .dst = folded, .dim = dim, .combiner = combiner_});
      rest = folded;
    }
    block.push_back(merge(at, [&](const std::vector<Expr>& here) {
      std::vector<Expr> indices(rest->shape.size(), 0);
      for (size_t axis = 0; axis < here.size(); ++axis) {
        if (partials.axes[axis] >= 0) indices[partials.axes[axis]] = here[axis];
      }
      return load(rest, indices);
    }));
    return block;
  }

  Block open(const Location& at, const Expr& initial) const {
    Block block = {Stmt(at, Fill{Region::whole(reducer_), initial ? scalar::convert(type(), initial) : identity()})};
    for (const Partials& partials : pending_)
      block.emplace_back(at, Fill{Region::whole(partials.fragment), identity()});
    if (shared_) block.emplace_back(at, Fill{Region::whole(shared_), widened(identity())});
    if (own_sums_) append(block, own_sums_->clear(at));
    return block;
  }

  Block close(const Location& at) const {
    Block block;
    for (const Partials& partials : pending_) append(block, fold(at, partials));
    if (shared_)
      block.push_back(merge(at, [&](const std::vector<Expr>& here) { return cast(type(), load(shared_, here)); }));
    if (own_sums_) {
      append(block, own_sums_->gather(at, thread_));
      block.push_back(merge(at, [&](const std::vector<Expr>& here) { return cast(type(), own_sums_->total(here)); }));
    }
    return block;
  }

  Buffer reducer_;
  Combiner combiner_;
  int threads_;
  Expr thread_;
  bool is_open_ = false;
  std::vector<Partials> pending_;
  Buffer shared_;
  std::optional<ThreadSums> own_sums_;
};

void emit_step(Builder& b, ReducerStep step) {
  if (step.reducer->scope != Scope::Fragment || !b.is_expanded_at_kernel_end(step.reducer)) {
    throw b.error("`{}` is not a reducer", step.reducer->name).help("allocate it with T.alloc_reducer");
  }
  b.emit(std::move(step));
}

}  // namespace

Buffer allocate_reducer(Builder& b, const std::vector<Expr>& shape, DType dtype, Combiner combiner) {
  b.current_kernel("T.alloc_reducer");
  verify_combiner(combiner, dtype, "a reducer", b.location());
  if (shape.empty()) throw b.error("a reducer needs at least one axis");
  Buffer reducer = b.allocate(Scope::Fragment, shape, dtype);
  b.expand_at_kernel_end(reducer, [reducer, combiner](Kernel& kernel) {
    kernel.body = Expansion(reducer, combiner, kernel).run(kernel.body);
  });
  return reducer;
}

void open_reducer(Builder& b, const Buffer& reducer, const Expr& initial) {
  emit_step(b, {ReducerStep::Kind::Open, reducer, {}, initial});
}

void update_reducer(Builder& b, const Operand& element, const Expr& value) {
  if (element.form != Operand::Form::Element) throw b.error("T.reducer_update takes one element of a reducer");
  emit_step(b, {ReducerStep::Kind::Update, element.buffer(), element.region.origin, value});
}

void close_reducer(Builder& b, const Buffer& reducer) { emit_step(b, {ReducerStep::Kind::Close, reducer, {}, {}}); }

}  // namespace tileweave::ir
