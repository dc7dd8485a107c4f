#pragma once

#include "ir/stmt.h"

namespace tileweave::ir {

/// Sums of floats in a fixed order, whatever their subscripts: each thread adds its terms to an array of its own, and a
/// tree then adds those.
class ThreadSums {
 public:
  /// For the elements of `reducer`, in a block of this many threads. Throws at `at` if there are too many.
  ThreadSums(const Buffer& reducer, int threads, const Location& at);

  Block clear(const Location& at) const;
  Block add(const Location& at, const std::vector<Expr>& indices, const Expr& term) const;
  /// Collective. After it, `total` gives the sum over the threads that ran it.
  Block gather(const Location& at, const Expr& thread) const;
  Expr total(const std::vector<Expr>& indices) const;

 private:
  std::vector<Expr> shape_;
  int threads_;
  int64_t columns_;  // How many sums are gathered at a time.
  Buffer own_, totals_;
};

}  // namespace tileweave::ir
