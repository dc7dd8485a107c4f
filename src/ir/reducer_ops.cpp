#include "ir/reducer_ops.h"

#include "ir/control.h"
#include "ir/scalar.h"

namespace tileweave::ir {
namespace {

/// On bools, the language writes `and` and `or` where `combine` has the bitwise operators.
Op as_bitwise(Op op) { return op == Op::And ? Op::BitAnd : op == Op::Or ? Op::BitOr : op; }

class StepFinder {
 public:
  explicit StepFinder(const DeclareReducer& reducer) : reducer_(reducer.buffer), combiner_(reducer.combiner) {}

  Block run(const Block& block, bool in_parallel) {
    Block result;
    for (const Stmt& original : block) {
      const Stmt stmt = as_step(original);
      check(stmt, in_parallel);
      const bool inside = in_parallel || stmt.is<Parallel>();
      result.push_back(map_blocks(stmt, [&](const Block& nested) { return run(nested, inside); }));
    }
    return result;
  }

 private:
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

  Stmt as_step(const Stmt& stmt) const {
    if (const auto* fill = stmt.as<Fill>(); fill != nullptr && fill->dst.buffer == reducer_ && fill->dst.is_whole()) {
      return {stmt.location(), ReducerStep{ReducerStep::Kind::Open, reducer_, {}, fill->value}};
    }
    const auto* store = stmt.as<Store>();
    if (store == nullptr || store->buffer != reducer_ || !is_open_) return stmt;
    const Expr self = load(reducer_, store->indices);
    // Adding a constant zero has been folded away.
    const Expr value =
        equal(store->value, self) ? identity_of(combiner_, reducer_->dtype) : contribution(store->value, self);
    if (!value) {
      throw CompileError(stmt.location(), "`{}` is a {} reducer, so it can be updated only by that operator",
                         reducer_->name, combiner_)
          .note(reducer_->declared_at, "`{}` is allocated here", reducer_->name);
    }
    return {stmt.location(), ReducerStep{ReducerStep::Kind::Update, reducer_, store->indices, value}};
  }

  void check(const Stmt& stmt, bool in_parallel) {
    const Location& at = stmt.location();
    const auto* step = stmt.as<ReducerStep>();
    const bool is_step = step != nullptr && step->reducer == reducer_;
    Effects declared;
    stmt.declare_effects(declared);
    bool touches = !is_step && declared.touches(reducer_);
    for_each_expr(stmt, [&](const Expr& expr) { touches = touches || reads_reducer(expr); });
    if (is_open_ && touches) {
      throw CompileError(at, "the reducer `{}` holds only partial values here", reducer_->name)
          .help("call T.finalize_reducer({}) first", reducer_->name);
    }
    if (!is_step) return;
    if (step->kind != ReducerStep::Kind::Open && !is_open_) {
      throw CompileError(at, "the reducer `{}` is not open here", reducer_->name)
          .help("open it first, with T.reducer_init or T.fill");
    }
    if (step->kind != ReducerStep::Kind::Update && in_parallel)
      throw CompileError(at, "a reducer cannot be opened or finalized inside T.Parallel");
    is_open_ = step->kind != ReducerStep::Kind::Close;
  }

  Buffer reducer_;
  Combiner combiner_;
  bool is_open_ = false;
};

}  // namespace

Block with_explicit_steps(const Block& body, const DeclareReducer& reducer) {
  return StepFinder(reducer).run(body, false);
}

void verify_reducers(Block body) {
  std::map<Buffer, DeclareReducer> reducers;
  for (const Stmt& stmt : extract<DeclareReducer>(body))
    reducers[stmt.as<DeclareReducer>()->buffer] = *stmt.as<DeclareReducer>();
  walk(body, [&](const Stmt& stmt) {
    const auto* step = stmt.as<ReducerStep>();
    if (step == nullptr || reducers.contains(step->reducer)) return;
    throw CompileError(stmt.location(), "`{}` is not a reducer", step->reducer->name)
        .help("allocate it with T.alloc_reducer");
  });
  for (const auto& [buffer, reducer] : reducers) with_explicit_steps(body, reducer);
}

}  // namespace tileweave::ir
