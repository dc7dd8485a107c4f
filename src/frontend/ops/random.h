#pragma once

#include "frontend/builder.h"

namespace tileweave::frontend {

/// Each thread's own stream of Philox-4x32-10 numbers. Word `n` of sequence `s` is word `n % 4` of the block that the
/// key `seed` makes of the counter (`n / 4`, `s`), which is how cuRAND numbers them too.
class RandomStream {
 public:
  /// Starts at word `offset`. `sequence` is optional: by default, the thread's number along x in the whole grid.
  RandomStream(Builder& b, const Expr& seed, const Expr& sequence, const Expr& offset);

  /// Each draw is a statement, so it happens once, and here.
  Expr next_word(Builder& b) const;
  /// A float32 or float64 from (0, 1].
  Expr uniform(Builder& b, DType type) const;
  Expr normal(Builder& b, DType type) const;

 private:
  void refill(Builder& b) const;

  Buffer seed_, sequence_, position_;  // uint64 variables.
  Buffer block_;                       // The four words around the position.
};

}  // namespace tileweave::frontend
