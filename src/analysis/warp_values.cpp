#include "analysis/warp_values.h"

#include <algorithm>
#include <numeric>

#include "ir/integers.h"
#include "support/math.h"

namespace tileweave::analysis {
namespace {

using ir::Expr;
using ir::Op;
using layout::kWarpSize;
using layout::LaneMask;
using Trust = WarpValue::Trust;

std::optional<int64_t> apply(Op op, int64_t a, int64_t b, int64_t c) {
  switch (op) {
    case Op::Neg: return compute(Op::Sub, 0, a);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::BitNot: return ~a;
    case Op::Not: return a == 0;
    case Op::Select: return a != 0 ? b : c;
    case Op::Cast: return a;
    default: return compute(op, a, b);
  }
}

bool is_integer(const Expr& expr) { return expr->type.lanes == 1 && (expr->type.is_int() || expr->type.is_bool()); }

/// A sampled term moves a pattern about, but a sampled factor would make it up.
bool scales_by_sample(Op op, const std::vector<WarpValue>& args) {
  const bool scales = (op >= Op::Mul && op <= Op::TruncMod) || op == Op::ShiftLeft || op == Op::ShiftRight;
  const auto scales_other = [&](int i) {
    return args[i].trust == Trust::Sample && args[i].is_uniform() && !args[1 - i].is_uniform();
  };
  return scales && (scales_other(0) || scales_other(1));
}

/// What comes of operands in a way that is not followed.
WarpValue opaque(bool lanes_agree) { return WarpValue::uniform(0, lanes_agree ? Trust::Sample : Trust::Unknown); }

}  // namespace

WarpValue WarpValue::uniform(int64_t value, Trust trust) {
  WarpValue result{.trust = trust};
  result.lanes.fill(value);
  return result;
}

WarpValue WarpValue::counting_from(int64_t first) {
  WarpValue result;
  std::iota(result.lanes.begin(), result.lanes.end(), first);
  return result;
}

bool WarpValue::is_uniform() const {
  return trust != Trust::Unknown && std::count(lanes.begin(), lanes.end(), lanes[0]) == kWarpSize;
}

void WarpValues::store(const ir::Buffer& buffer, const WarpValue& value, LaneMask active) {
  WarpValue& held = locals_.try_emplace(buffer, opaque(true)).first->second;
  if (product(constants_of(buffer->shape)) != 1) {
    held = opaque(held.is_uniform() && value.is_uniform());
    return;
  }
  // Its value in one iteration of a loop, or after one arm of a branch, is no more than a sample.
  held.trust = std::max({value.trust, Trust::Sample, active == ~LaneMask{0} ? Trust::Sample : held.trust});
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if ((active >> lane & 1) != 0) held.lanes[lane] = value.lanes[lane];
  }
}

WarpValue WarpValues::evaluate(const Expr& expr) const {
  if (const auto value = as_int(expr)) return WarpValue::uniform(*value, Trust::Exact);
  if (expr->op == Op::Variable) return variables_.contains(expr->var) ? variables_.at(expr->var) : opaque(true);
  std::vector<WarpValue> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(evaluate(arg));
  const bool lanes_agree = std::ranges::all_of(args, std::mem_fn(&WarpValue::is_uniform));
  if (expr->op == Op::Load && lanes_agree && locals_.contains(expr->buffer)) return locals_.at(expr->buffer);
  if (!is_integer(expr) || !std::ranges::all_of(expr->args, is_integer)) return opaque(lanes_agree);

  WarpValue result;
  for (const WarpValue& arg : args) result.trust = std::max(result.trust, arg.trust);
  if (scales_by_sample(expr->op, args)) return opaque(false);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const auto operand = [&](size_t i) { return i < args.size() ? args[i].lanes[lane] : 0; };
    const std::optional<int64_t> value = apply(expr->op, operand(0), operand(1), operand(2));
    if (!value) return opaque(lanes_agree);
    result.lanes[lane] = ir::wrap(expr->type, *value);
  }
  return result;
}

LaneMask WarpValues::may_be(const Expr& condition, bool outcome) const {
  if (condition->op == Op::Not) return may_be(condition->args[0], !outcome);
  if (condition->op == Op::And || condition->op == Op::Or) {
    const LaneMask first = may_be(condition->args[0], outcome);
    const LaneMask second = may_be(condition->args[1], outcome);
    return (condition->op == Op::And) == outcome ? first & second : first | second;
  }
  const WarpValue value = evaluate(condition);
  LaneMask lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (value.trust != Trust::Exact || (value.lanes[lane] != 0) == outcome) lanes |= LaneMask{1} << lane;
  }
  return lanes;
}

}  // namespace tileweave::analysis
