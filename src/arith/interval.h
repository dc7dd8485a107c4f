#pragma once

#include <cstdint>
#include <limits>

#include "support/dtype.h"

namespace tileweave::arith {

/// Both ends are included. The extremes of int64 stand for "no bound".
struct Interval {
  static constexpr int64_t kNoMin = std::numeric_limits<int64_t>::min();
  static constexpr int64_t kNoMax = std::numeric_limits<int64_t>::max();

  int64_t min = kNoMin;
  int64_t max = kNoMax;

  bool within(int64_t low, int64_t high) const { return min >= low && max <= high; }
  bool is_bounded() const { return min != kNoMin && max != kNoMax; }
  bool is_point() const { return min == max && is_bounded(); }
  bool operator==(const Interval&) const = default;
};

/// All values of an integer or bool type.
Interval interval_of(DType type);
/// Whether `type` is certain to hold every value of `values`.
bool holds(DType type, Interval values);

// Arithmetic on unbounded integers: an end that leaves int64 becomes "no bound".
Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);
Interval operator*(Interval a, int64_t factor);
/// `divisor` is positive.
Interval floor_div(Interval a, int64_t divisor);
Interval hull(Interval a, Interval b);
/// Gives `b` if they are disjoint. That happens only in code that never runs, where any answer is right.
Interval intersect(Interval a, Interval b);

}  // namespace tileweave::arith
