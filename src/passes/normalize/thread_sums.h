#pragma once

#include "ir/stmt.h"

namespace tileweave::passes {

/// Sums of floats in a fixed order, whatever their subscripts: each thread adds its terms to an array of its own, and a
/// tree then adds those.
class ThreadSums {
 public:
  /// For the elements of `reducer`, in a block of this many threads. Throws at `at` if there are too many.
  ThreadSums(const ir::Buffer& reducer, int threads, const Location& at);

  ir::Block clear(const Location& at) const;
  ir::Block add(const Location& at, const std::vector<ir::Expr>& indices, const ir::Expr& term) const;
  /// Collective. After it, `total` gives the sum over the threads that ran it.
  ir::Block gather(const Location& at, const ir::Expr& thread) const;
  ir::Expr total(const std::vector<ir::Expr>& indices) const;

 private:
  std::vector<ir::Expr> shape_;
  int threads_;
  int64_t columns_;  // How many sums are gathered at a time.
  ir::Buffer own_, totals_;
};

}  // namespace tileweave::passes
