// The way from expressions to sums.

#include <algorithm>
#include <numeric>

#include "arith/prover.h"
#include "arith/simplifier.h"
#include "ir/math_function.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;

/// The power of two by which a shift of `type` by `amount` scales, if that is a constant within its width.
std::optional<int64_t> shift_factor(DType type, const Sum& amount) {
  const int most = std::min(type.bits() - 1, 61);
  if (!amount.is_constant() || amount.constant < 0 || amount.constant > most) return std::nullopt;
  return int64_t{1} << amount.constant;
}

/// The peer family's rank is a uint64. Without its range, no index made from it would be known to fit 32 bits.
bool is_own_rank(const Expr& expr) {
  return expr->op == Op::Load && expr->buffer == ir::rank_table_of(ir::Family::Peer) &&
         is_int(expr->args[0], rank_table::kRank);
}

}  // namespace

const Sum& Simplifier::normal_form(const Expr& expr) {
  if (const auto found = sums_.find(expr); found != sums_.end()) return found->second;
  Sum sum;
  try {
    sum = normalize(expr);
  } catch (const TooLarge&) {
    const AtomNode node{.leaf = as_written(expr), .range = interval_of(expr->type)};
    sum = Sum(std::make_shared<const AtomNode>(identified(node)));
  }
  return sums_.emplace(expr, std::move(sum)).first->second;
}

Sum Simplifier::normalize(const Expr& expr) {
  const DType type = expr->type;
  if (expr->op == Op::IntConstant) {
    if (type == kUInt64 && expr->int_value < 0) throw TooLarge();
    return expr->int_value;
  }
  if (type.is_bool()) {
    const Expr truth = simplify(expr);
    return as_int(truth) ? truth->int_value : leaf({truth, interval_of(type)});
  }
  if (expr->op == Op::Variable) return variable(expr);
  if (expr->op == Op::Select) return choice(expr);
  const std::optional<Sum> exact = exact_value(expr);
  if (!exact) return opaque(expr);
  // Programs shift bits out and truncate by casting on purpose, whatever the type.
  const bool widens = expr->op == Op::Cast && type == kInt64 && expr->args[0]->type != kUInt64;
  const bool may_wrap = !is_index(type) || expr->op == Op::ShiftLeft || (expr->op == Op::Cast && !widens);
  if (!may_wrap) return *exact;
  const Interval range = known_.range(*exact);
  const int64_t divisor = known_.divisor(*exact);
  if (!holds(type, range)) return leaf({as_written(expr), interval_of(type), divisor & -divisor});
  if (is_index(type) || expr->op == Op::Cast || exact->is_constant()) return *exact;
  return leaf({as_written(expr), range, divisor});
}

/// The value that `expr` would have if its type had no limits.
std::optional<Sum> Simplifier::exact_value(const Expr& expr) {
  if (expr->op == Op::Cast && is_integral(expr->args[0]->type)) return normal_form(expr->args[0]);
  if (expr->op == Op::Neg) return normal_form(expr->args[0]) * -1;
  if (expr->op == Op::BitNot) return Sum(-1) - normal_form(expr->args[0]);
  return expr->op >= Op::Add && expr->op <= Op::ShiftRight ? binary_value(expr) : std::nullopt;
}

std::optional<Sum> Simplifier::binary_value(const Expr& expr) {
  const Op op = expr->op;
  const Sum& a = normal_form(expr->args[0]);
  const Sum& b = normal_form(expr->args[1]);
  switch (op) {
    case Op::Add: return algebra_.add(a, b, 1);
    case Op::Sub: return algebra_.add(a, b, -1);
    case Op::Mul: return algebra_.multiply(a, b);
    case Op::TruncDiv:
    case Op::TruncMod:
      if (!proves_non_negative(known_, a) || !proves_non_negative(known_, b)) return std::nullopt;
      [[fallthrough]];
    case Op::FloorDiv:
    case Op::FloorMod:
      if (b.is_constant() && b.constant == 0) return std::nullopt;
      return op == Op::FloorDiv || op == Op::TruncDiv ? algebra_.divide(a, b) : algebra_.modulo(a, b);
    case Op::Min:
    case Op::Max: return algebra_.extreme(op, a, b);
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor: return algebra_.bitwise(op, a, b);
    case Op::ShiftLeft:
    case Op::ShiftRight: {
      const std::optional<int64_t> factor = shift_factor(expr->type, b);
      if (!factor) return std::nullopt;
      return op == Op::ShiftLeft ? a * *factor : algebra_.divide(a, *factor);
    }
    default: return std::nullopt;
  }
}

const Binding* Simplifier::binding_of(const Expr& expr) const {
  const Record* record = expr->var ? known_.find(identified({.leaf = expr})) : nullptr;
  return record ? record->binding.get() : nullptr;
}

Sum Simplifier::variable(const Expr& expr) {
  const Binding* binding = binding_of(expr);
  if (!binding) return leaf({expr, interval_of(expr->type)});
  if (!transparent_) return binding->revision == known_.revision() ? binding->sum : normal_form(binding->value);
  const Sum& value = transparent_->normal_form(expr);
  if (value.is_constant()) return value;
  return algebra_.atom({.leaf = expr,
                        .operands = {value},
                        .range = intersect(known_.range(value), interval_of(expr->type)),
                        .divisor = known_.divisor(value)});
}

Sum Simplifier::choice(const Expr& expr) {
  const Expr test = simplify(expr->args[0]);
  if (as_int(test)) return normal_form(expr->args[test->int_value != 0 ? 1 : 2]);
  const Outcome yes = guarded(expr->args[1], expr->args[0], true);
  const Outcome no = guarded(expr->args[2], expr->args[0], false);
  const Expr chosen = ir::equal(yes.expr, no.expr) ? yes.expr : ir::with_args(expr, {test, yes.expr, no.expr});
  return leaf({chosen, hull(yes.range, no.range), std::gcd(yes.divisor, no.divisor)});
}

Sum Simplifier::opaque(const Expr& expr) {
  Interval range = interval_of(expr->type);
  const auto operand = [&](int index) { return known_.range(normal_form(expr->args[index])); };
  if (expr->op == Op::ShiftRight || (expr->op == Op::TruncDiv && operand(1).min >= 0)) {
    range = hull(operand(0), {0, 0});
  } else if (is_own_rank(expr)) {
    range = {0, rank_table::kMaxRanks - 1};
  } else if (expr->op == Op::TruncMod) {
    range = intersect(hull(operand(1), operand(1) * -1), hull(operand(0), {0, 0}));
  } else if (expr->op == Op::Math) {
    const auto function = static_cast<ir::MathFunction>(expr->int_value);
    if (function == ir::MathFunction::PopCount || function == ir::MathFunction::CountLeadingZeros) {
      range = {0, expr->args[0]->type.bits()};
    } else if (function == ir::MathFunction::Abs && is_index(expr->type)) {
      range = {0, hull(operand(0), operand(0) * -1).max};
    }
  }
  return leaf({as_written(expr), range});
}

Sum Simplifier::leaf(const Outcome& outcome) const {
  return algebra_.atom({.leaf = outcome.expr,
                        .range = intersect(outcome.range, interval_of(outcome.expr->type)),
                        .divisor = std::max<int64_t>(outcome.divisor, 1)});
}

}  // namespace tileweave::arith
