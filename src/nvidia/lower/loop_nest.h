#pragma once

#include "layout/distributed_ops.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// A distributed loop as one thread sees it: a loop for each register digit.
class LoopNest {
 public:
  /// Each of `inner`, which must divide a register digit of the loop, gets a variable but no loop.
  LoopNest(const layout::DistributedLoop& loop, const layout::Digits& inner, const Site& site);

  const ir::Var& inner_var(size_t index) const { return inner_vars_[index]; }
  /// Knows the ranges of all the variables.
  const Site& site() const { return site_; }
  /// The loop's body in terms of the thread index and those variables, with fragments as arrays and padding skipped.
  Block body(const Location& at, Context& context) const;
  /// The values of the loop's own variables.
  std::vector<Expr> coordinates() const;
  Block wrap(Block body, const Location& at) const;

 private:
  const layout::DistributedLoop& loop_;
  Site site_;
  std::vector<ir::Var> inner_vars_;
  std::vector<std::pair<ir::Var, int64_t>> outer_;  // Innermost first.
  std::vector<Expr> by_register_;
  bool indexes_fragments_ = false;
};

}  // namespace tileweave::lower
