#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace tileweave::arith {

/// Both ends are included. The extremes of int64 stand for "no bound".
struct Interval {
  int64_t min = std::numeric_limits<int64_t>::min();
  int64_t max = std::numeric_limits<int64_t>::max();

  bool within(int64_t low, int64_t high) const { return min >= low && max <= high; }
  bool operator==(const Interval&) const = default;
};

/// `constant` plus the sum of `coefficient * atom`, where an atom is anything that is no sum or constant multiple.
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
/// original as it was, so a walk copies it on entering a scope.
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
  /// Equal normal forms are `ir::equal`. Floating-point arithmetic is left exactly as it is.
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

  struct State;

 private:
  std::shared_ptr<const State> state_;
};

}  // namespace tileweave::arith
