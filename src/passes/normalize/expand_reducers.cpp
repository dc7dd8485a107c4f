// An update whose indices are loop variables goes to a fragment of the loop's own shape, with one element for each
// iteration, and closing the reducer reduces that fragment. Any other term of a float sum goes to `ThreadSums`. The
// rest, whose order cannot affect the result, are atomics on a shared copy.

#include <algorithm>

#include "analysis/iterations.h"
#include "ir/control.h"
#include "ir/reducer_ops.h"
#include "ir/scalar.h"
#include "ir/thread_ops.h"
#include "passes/distribute/loop_forms.h"
#include "passes/normalize/thread_sums.h"
#include "passes/passes.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

using ir::Atomic, ir::Combiner, ir::Fill, ir::ReducerStep;

/// Beyond this many elements for each thread, a loop's contributions are folded as soon as it ends.
constexpr int64_t kMaxPendingPerThread = 32;
constexpr int64_t kMaxContributionsPerThread = 256;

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

class Expansion {
 public:
  Expansion(const ir::DeclareReducer& reducer, const ir::Kernel& kernel)
      : reducer_(reducer.buffer),
        combiner_(reducer.combiner),
        threads_(kernel.thread_count()),
        thread_(kernel.flat_thread_index()) {}

  Block run(const Block& body) {
    // The updates decide which buffers there are to clear and to fold.
    return rewrite(expand_updates(body), [&](const Stmt& stmt) -> std::optional<Block> {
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

  Block expand_updates(const Block& block) {
    Block result;
    for (const Stmt& stmt : block) {
      if (const auto* loop = stmt.as<ir::Parallel>()) {
        append(result, expand_loop(stmt.location(), *loop));
      } else if (const ReducerStep* step = own_step(stmt); step != nullptr && step->kind == ReducerStep::Kind::Update) {
        append(result, general_update(stmt.location(), *step));
      } else {
        result.push_back(map_blocks(stmt, [&](const Block& nested) { return expand_updates(nested); }));
      }
    }
    return result;
  }

  Block expand_loop(const Location& at, ir::Parallel loop) {
    std::vector<Partials> own;
    loop.body = rewrite(loop.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const ReducerStep* step = own_step(stmt);
      if (step == nullptr) return std::nullopt;
      const auto axes = loop_axes(loop, step->indices);
      if (!axes) return general_update(stmt.location(), *step);
      auto found = std::ranges::find_if(own, [&](const Partials& each) { return each.axes == *axes; });
      if (found == own.end()) found = own.insert(own.end(), {fragment("_partial", constants_of(loop.extents)), *axes});
      const std::vector<Expr> here(loop.vars.begin(), loop.vars.end());
      const Expr value = combine(combiner_, load(found->fragment, here), ir::scalar::convert(type(), step->value));
      return Block{Stmt(stmt.location(), ir::Store{found->fragment, here, value})};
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

  std::optional<std::vector<int>> loop_axes(const ir::Parallel& loop, const std::vector<Expr>& indices) const {
    if (!analysis::can_enumerate(loop.extents, kMaxContributionsPerThread * threads_)) return std::nullopt;
    std::vector<int> axes;
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      const auto var = std::ranges::find(loop.vars, indices[axis]->var);
      const int source = var == loop.vars.end() ? -1 : static_cast<int>(var - loop.vars.begin());
      const bool repeats = source >= 0 && std::ranges::find(axes, source) != axes.end();
      const bool covers = source < 0 ? is_int(indices[axis], 0) && is_int(reducer_->shape[axis], 1)
                                     : equal(loop.extents[source], reducer_->shape[axis]);
      if (repeats || !covers) return std::nullopt;
      axes.push_back(source);
    }
    return axes;
  }

  Buffer fragment(const std::string& suffix, const std::vector<int64_t>& shape) const {
    return ir::make_on_chip_buffer(reducer_->name + suffix, type(), Scope::Fragment, shape, reducer_->declared_at);
  }

  /// For any subscript. Atomics serve where the order of the terms cannot show.
  Block general_update(const Location& at, const ReducerStep& step) {
    if (combiner_ != Combiner::Sum || !type().is_float()) return {atomic_update(at, step)};
    if (!own_sums_) own_sums_.emplace(reducer_, threads_, at);
    return own_sums_->add(at, step.indices, ir::scalar::convert(type(), step.value));
  }

  Stmt atomic_update(const Location& at, const ReducerStep& step) {
    if (!shared_) {
      shared_ = ir::make_on_chip_buffer(reducer_->name + "_shared", atomic_type(type()), Scope::Shared,
                                        constants_of(reducer_->shape), reducer_->declared_at);
    }
    return {at,
            Atomic{atomic_kind(combiner_), shared_, step.indices, widened(ir::scalar::convert(type(), step.value))}};
  }

  Expr widened(const Expr& value) const { return cast(shared_->dtype, value); }

  /// Combines each element of the reducer with the value that `source` gives for its indices.
  Stmt merge(const Location& at, const std::function<Expr(const std::vector<Expr>&)>& source) const {
    ir::Parallel loop{.vars = make_loop_vars(reducer_->shape.size()), .extents = reducer_->shape};
    const std::vector<Expr> here(loop.vars.begin(), loop.vars.end());
    loop.body = {Stmt(at, ir::Store{reducer_, here, combine(combiner_, load(reducer_, here), source(here))})};
    return {at, std::move(loop)};
  }

  Block fold(const Location& at, const Partials& partials) const {
    Block block;
    Buffer rest = partials.fragment;
    for (int dim = rest->rank() - 1; dim >= 0; --dim) {
      if (std::ranges::find(partials.axes, dim) != partials.axes.end()) continue;
      std::vector<int64_t> shape = constants_of(rest->shape);
      shape[dim] = 1;
      const Buffer folded = fragment("_folded", shape);
      block.emplace_back(at, ir::Reduce{.src = rest, .dst = folded, .dim = dim, .combiner = combiner_});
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
    Block block = {
        Stmt(at, Fill{Region::whole(reducer_), initial ? ir::scalar::convert(type(), initial) : identity()})};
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
  std::vector<Partials> pending_;
  Buffer shared_;
  std::optional<ThreadSums> own_sums_;
};

}  // namespace

void expand_reducers(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  for (const Stmt& stmt : ir::extract<ir::DeclareReducer>(body)) {
    const auto& reducer = *stmt.as<ir::DeclareReducer>();
    body = Expansion(reducer, unit.kernel).run(with_explicit_steps(body, reducer));
  }
}

}  // namespace tileweave::passes
