#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace tileweave::ir {

/// The little arithmetic that the meaning of a subscript depends on: that `k * B:(k + 1) * B` has `B` elements, and
/// that `-1 - i` counts from the end. It follows a kernel as it is built, and sees through its lets.
class LinearFacts {
 public:
  void define(const Var& var, const Expr& value);
  /// `var` counts from zero, up to `extent` if that is set and constant.
  void count(const Var& var, const Expr& extent);
  /// Loads from now on may differ from earlier ones.
  void forget_memory() { ++epoch_; }

  /// `hi - lo`, as a constant if the terms cancel.
  Expr difference(const Expr& hi, const Expr& lo) const;
  bool is_negative(const Expr& value) const;

 private:
  struct Term {
    Expr atom;
    int epoch = 0;  // When its loads were made; 0 if it has none.
    int64_t scale = 0;
  };
  struct Sum {
    std::vector<Term> terms;
    int64_t constant = 0;
    bool overflowed = false;

    void add(const Term& term, int64_t scale);
    int64_t multiply_add(int64_t a, int64_t b, int64_t c);
  };

  void accumulate(Sum& sum, const Expr& expr, int64_t scale) const;

  std::map<Var, Sum> definitions_;
  std::map<Var, std::optional<int64_t>> counters_;
  int epoch_ = 1;
};

}  // namespace tileweave::ir
