#pragma once

#include <map>
#include <optional>

#include "ir/expr.h"
#include "support/linear_sum.h"

namespace tileweave::frontend {

/// The little arithmetic that the meaning of a subscript depends on: that `k * B:(k + 1) * B` has `B` elements, and
/// that `-1 - i` counts from the end. It follows a kernel as it is built, and sees through its lets. It does not ask
/// the prover, so that a stronger prover cannot change what a program means.
class LinearFacts {
 public:
  void define(const ir::Var& var, const ir::Expr& value);
  /// `var` counts from zero, up to `extent` if that is set and constant.
  void count(const ir::Var& var, const ir::Expr& extent);
  /// Loads from now on may differ from earlier ones.
  void forget_memory() { ++epoch_; }

  /// `hi - lo`, as a constant if the terms cancel.
  ir::Expr difference(const ir::Expr& hi, const ir::Expr& lo) const;
  bool is_negative(const ir::Expr& value) const;

 private:
  struct Atom {
    ir::Expr expr;
    int epoch = 0;  // When its loads were made; 0 if it has none.

    friend int compare_atoms(const Atom& a, const Atom& b) {
      if (a.epoch == b.epoch && equal(a.expr, b.expr)) return 0;
      return std::pair(a.expr->hash, a.epoch) < std::pair(b.expr->hash, b.epoch) ? -1 : 1;
    }
  };
  using Sum = LinearSum<Atom>;

  Sum sum_of(const ir::Expr& expr) const;

  std::map<ir::Var, Sum> definitions_;
  std::map<ir::Var, std::optional<int64_t>> counters_;
  int epoch_ = 1;
};

}  // namespace tileweave::frontend
