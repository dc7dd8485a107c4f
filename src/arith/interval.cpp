#include "arith/interval.h"

#include <algorithm>

#include "support/math.h"

namespace tileweave::arith {
namespace {

__extension__ using Wide = __int128;

int64_t saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, Interval::kNoMin, Interval::kNoMax));
}

/// With the missing upper bound at 2^63, every multiple of a missing bound saturates again.
Wide upper_end(Interval a) { return a.max == Interval::kNoMax ? Wide{a.max} + 1 : a.max; }

}  // namespace

Interval interval_of(DType type) {
  if (type.is_bool()) return {0, 1};
  const int bits = type.scalar_bits();
  if (type.is_unsigned_int()) return {0, saturate((Wide{1} << bits) - 1)};
  return {saturate(-(Wide{1} << (bits - 1))), saturate((Wide{1} << (bits - 1)) - 1)};
}

bool holds(DType type, Interval values) {
  const Interval all = interval_of(type);
  return values.is_bounded() && values.within(all.min, all.max);
}

Interval operator+(Interval a, Interval b) {
  return {a.min == Interval::kNoMin || b.min == Interval::kNoMin ? Interval::kNoMin : saturate(Wide{a.min} + b.min),
          a.max == Interval::kNoMax || b.max == Interval::kNoMax ? Interval::kNoMax : saturate(Wide{a.max} + b.max)};
}

Interval operator*(Interval a, Interval b) {
  const auto [low, high] =
      std::minmax({Wide{a.min} * b.min, a.min * upper_end(b), upper_end(a) * b.min, upper_end(a) * upper_end(b)});
  return {saturate(low), saturate(high)};
}

Interval operator*(Interval a, int64_t factor) {
  const int64_t from_min = saturate(Wide{a.min} * factor);
  const int64_t from_max = saturate(upper_end(a) * factor);
  return factor < 0 ? Interval{from_max, from_min} : Interval{from_min, from_max};
}

Interval floor_div(Interval a, int64_t divisor) {
  return {a.min == Interval::kNoMin ? a.min : tileweave::floor_div(a.min, divisor),
          a.max == Interval::kNoMax ? a.max : tileweave::floor_div(a.max, divisor)};
}

Interval hull(Interval a, Interval b) { return {std::min(a.min, b.min), std::max(a.max, b.max)}; }

Interval intersect(Interval a, Interval b) {
  const Interval common{std::max(a.min, b.min), std::min(a.max, b.max)};
  return common.min <= common.max ? common : b;
}

}  // namespace tileweave::arith
