#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "arith/interval.h"
#include "ir/expr.h"

namespace tileweave::arith {

/// `constant` plus the sum of `coefficient * atom`, where an atom is anything that is no sum or constant multiple.
/// Casts between integer types are seen through, so an atom may be narrower than the whole.
struct LinearForm {
  struct Term {
    ir::Expr atom;
    int64_t coefficient = 0;
  };
  std::vector<Term> terms;
  int64_t constant = 0;
};

/// What is known about the variables at one point of a program, and what follows from it. Every answer is sound, and
/// "not proved" is always a possible answer. A value: copying takes constant time, and adding to a copy leaves the
/// original as it was, so a walk copies it on entering a scope. Copies share a cache of answers, so they belong to one
/// thread.
class Facts {
 public:
  /// `0 <= var < extent`, where `extent` may be symbolic.
  void bind_range(const ir::Var& var, const ir::Expr& extent);
  void bind_interval(const ir::Var& var, Interval interval);
  /// `var` is `value`. Queries see through it when it is an int32, int64 or bool free of loads.
  void bind_value(const ir::Var& var, const ir::Expr& value);
  /// Uses what it can of `condition`: comparisons, `x % c == 0`, conjunctions and negations. Parts that load are
  /// ignored, since memory may change.
  void assume(const ir::Expr& condition);

  /// An equal expression with its integer and boolean parts in normal form. Variables with known values are replaced.
  /// Equal normal forms are `ir::equal`. Floating-point arithmetic is left exactly as it is, and so is any
  /// integer operation whose normal form might overflow where the original does not.
  ir::Expr simplify(const ir::Expr& expr) const;
  /// The simplified integer `expr`, term by term.
  LinearForm linear_form(const ir::Expr& expr) const;

  bool proves(const ir::Expr& condition) const;
  Interval interval(const ir::Expr& expr) const;
  /// The largest known divisor of `expr`; 0 if `expr` is zero.
  int64_t divisor(const ir::Expr& expr) const;
  bool divides(int64_t factor, const ir::Expr& expr) const { return divisor(expr) % factor == 0; }

  /// As `simplify`, for code that is about to be emitted: named variables stay, and floor division and modulo of values
  /// that are not negative become the cheapest operation that gives the same result.
  ir::Expr simplify_for_emission(const ir::Expr& expr) const;

 private:
  struct State;
  State& state() const;
  template <class Change>
  void update(const Change& change);

  mutable std::shared_ptr<State> state_;
};

}  // namespace tileweave::arith
