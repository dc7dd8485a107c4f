#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/expr.h"
#include "support/linear_sum.h"

namespace tileweave::frontend {

/// The little arithmetic that the meaning of a subscript depends on: that `k * B:(k + 1) * B` has `B` elements, and
/// that `-1 - i` counts from the end. It follows a kernel as it is built, and sees through its lets. It does not ask
/// the prover, so that a stronger prover cannot change what a program means.
class LinearFacts {
 public:
  void define(const ir::Var& var, const ir::Expr& value);
  /// `var` counts from zero, and stays below `extent`.
  void count(const ir::Var& var, const ir::Expr& extent);
  /// The same for an index of the grid or the block.
  void count_hardware(const ir::Var& var, const ir::Expr& extent);
  void note_size(const ir::Var& var) { sizes_.insert(var); }
  /// `condition` holds until the matching `leave_branch`. What it says of loaded values is ignored.
  void enter_branch(const ir::Expr& condition);
  void leave_branch() { branches_.pop_back(); }
  /// Loads from now on may differ from earlier ones.
  void forget_memory() { ++epoch_; }

  /// `hi - lo`, as a constant if the terms cancel.
  ir::Expr difference(const ir::Expr& hi, const ir::Expr& lo) const;
  /// Whether intervals show that it is, here and where the optional `condition` holds as well.
  bool is_negative(const ir::Expr& value, const ir::Expr& condition = {}) const;
  bool may_be_negative(const ir::Expr& value) const;
  /// Whether it is a sum of counters that is never negative, on any grid. This decides the form of a trip count, and
  /// so the hashes of stored tuning records: it must not learn more.
  bool is_plain_count(const ir::Expr& value) const;
  /// Whether the lanes of `vector` are computed from one base, as those of a slice are, and not loaded one by one.
  bool is_ramp(const ir::Expr& vector) const;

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
  using Bounds = std::vector<Sum>;  // Each is at most zero.
  struct Counter {
    Sum last;
    bool is_hardware = false;
  };
  class Intervals;

  Sum sum_of(const ir::Expr& expr) const;
  Sum sum_of_difference(const ir::Expr& hi, const ir::Expr& lo) const;
  static bool reads_memory(const Sum& sum);
  void add_bounds(const ir::Expr& condition, bool holds, Bounds& bounds) const;
  Bounds bounds_here() const;

  std::map<ir::Var, Sum> definitions_;
  std::map<ir::Var, ir::Expr> conditions_;
  std::set<ir::Var> ramps_, sizes_;
  std::map<ir::Var, Counter> counters_;
  std::vector<Bounds> branches_;
  int epoch_ = 1;
};

}  // namespace tileweave::frontend
