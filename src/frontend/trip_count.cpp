#include "frontend/trip_count.h"

#include <algorithm>

#include "ir/promotion.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

bool is_non_negative(const LinearFacts& facts, const Expr& value) {
  return as_int(value) ? !scalar::may_be_negative(value) : facts.is_plain_count(value);
}

bool has_type(const LoopRange& range, DType type) {
  return range.start->type == type || range.stop->type == type || range.step->type == type;
}

/// `high - low`, or an empty handle if that might not fit 64 bits. Where it is negative, it may be too large.
Expr distance(const LinearFacts& facts, const Expr& high, const Expr& low) {
  const bool is_narrow = scalar::is_narrow(high) && scalar::is_narrow(low);
  const bool may_wrap = as_int(high) && as_int(low) && !is_narrow;
  Expr difference = facts.difference(high, low);
  const bool cancels = is_int(low, 0) || (high->op == Op::Add && equal(high->args[0], low));
  if (cancels || (as_int(difference) && !may_wrap)) return difference;
  if (is_narrow) return cast(kInt64, high) - cast(kInt64, low);
  return is_non_negative(facts, low) ? max(cast(kInt64, high), 0) - cast(kInt64, low) : Expr();
}

/// The count as a signed quotient, which the simplifier understands; an empty handle if that might overflow.
Expr signed_count(const LinearFacts& facts, const LoopRange& range) {
  if (has_type(range, kUInt64) || !scalar::is_narrow(range.step)) return {};
  const bool descends = as_int(range.step).value_or(1) < 0;
  const Expr span = descends ? distance(facts, range.start, range.stop) : distance(facts, range.stop, range.start);
  if (!span) return {};
  if (as_int(range.step)) return scalar::ceil_div(span, descends ? -range.step->int_value : range.step->int_value);
  return scalar::is_narrow(span) ? scalar::ceil_div(cast(kInt64, span), range.step) : Expr();
}

/// The count for any bounds: the distance between two 64-bit integers fits a uint64.
Expr unsigned_count(const LoopRange& range) {
  const auto count = [](const Expr& low, const Expr& high, const Expr& stride) {
    const Expr span = scalar::apply(Op::Sub, cast(kUInt64, high), cast(kUInt64, low));
    return select(scalar::apply(Op::Less, low, high), scalar::ceil_div(span, stride), 0);
  };
  const Expr step = cast(kUInt64, range.step);
  const Expr iterations = select(scalar::apply(Op::Less, 0, range.step), count(range.start, range.stop, step),
                                 count(range.stop, range.start, scalar::apply(Op::Neg, step)));
  return cast(kInt64, scalar::apply(Op::Min, iterations, scalar::finite_extreme(kInt64, true)));
}

/// The type of the loop's values.
DType value_type(const LinearFacts& facts, const LoopRange& range) {
  // From a signed start, small steps never get beyond int64.
  if (range.start->type == kUInt64 || (range.stop->type == kUInt64 && range.step->type != kInt32)) return kUInt64;
  if (has_type(range, kInt64) || has_type(range, kUInt64)) return kInt64;
  return facts.difference(range.stop, range.start)->type;
}

}  // namespace

Expr loop_bound(const Expr& value, std::string_view role) {
  return value->type == kUInt64 && as_int(value).value_or(-1) < 0 ? value : scalar::index(value, role);
}

Expr trip_count(const LinearFacts& facts, const LoopRange& range) {
  Expr count = signed_count(facts, range);
  if (!count) count = unsigned_count(range);
  if (as_int(count)) return std::max<int64_t>(count->int_value, 0);
  if (count->type == kInt32 || value_type(facts, range) != kInt32) return count;
  return cast(kInt32, min(max(count, scalar::finite_extreme(kInt32, false)), scalar::finite_extreme(kInt32, true)));
}

Expr value_in_iteration(const LinearFacts& facts, const LoopRange& range, const Expr& iteration) {
  const DType type = value_type(facts, range);
  const auto computed_in = [&](DType kind) {
    return cast(type, cast(kind, range.start) + cast(kind, iteration) * cast(kind, range.step));
  };
  const bool is_unit = is_int(range.step, 1) || is_int(range.step, -1);
  if (is_unit || type == kUInt64 || is_int(range.start, 0)) return computed_in(type);

  // Every value fits, but `iteration * step` alone may not if the loop crosses zero. Unsigned arithmetic then wraps
  // back.
  const auto is_above_zero = [&](const Expr& bound) {
    return is_non_negative(facts, bound) ? bool_constant(true) : scalar::apply(Op::LessEqual, 0, bound);
  };
  const Expr ascends = scalar::apply(Op::LessEqual, 0, range.step);
  const Expr stays = logical_or(logical_and(ascends, is_above_zero(range.start)),
                                logical_and(logical_not(ascends), is_above_zero(range.stop)));
  const bool is_short = !has_type(range, kUInt64) && scalar::is_narrow(range.start) && scalar::is_narrow(range.stop) &&
                        (type == kInt64 || as_int(facts.difference(range.stop, range.start)));
  return is_short ? computed_in(type)
                  : select(stays, computed_in(type), computed_in(type == kInt32 ? kUInt32 : kUInt64));
}

}  // namespace tileweave::frontend
