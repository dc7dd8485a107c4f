// Deciding conditions, and learning from them.

#include <numeric>

#include "arith/prover.h"
#include "arith/simplifier.h"
#include "ir/visit.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;

bool compares_integers(const Expr& expr) {
  return expr->op >= Op::Equal && expr->op <= Op::LessEqual && is_integral(expr->args[0]->type);
}

Expr negation(const Expr& expr) {
  if (!compares_integers(expr)) return ir::logical_not(expr);
  const Expr& a = expr->args[0];
  const Expr& b = expr->args[1];
  switch (expr->op) {
    case Op::Equal: return ir::binary(Op::NotEqual, a, b);
    case Op::NotEqual: return ir::equals(a, b);
    case Op::Less: return b <= a;
    default: return b < a;
  }
}

bool is_conjunction(Op op) { return op == Op::And || op == Op::BitAnd; }
bool is_disjunction(Op op) { return op == Op::Or || op == Op::BitOr; }

bool involves_integers(const Expr& expr) {
  return ir::contains(expr, [](const Expr& part) { return part->var && is_integral(part->type); });
}

}  // namespace

Expr Simplifier::condition(const Expr& expr) {
  if (transparent_) {
    // Assumptions are filed under atoms without names, so the transparent view decides more.
    if (Expr plain = transparent_->simplify(expr); as_int(plain)) return plain;
  }
  Expr result;
  if (compares_integers(expr)) {
    result = comparison(expr);
  } else if (expr->op == Op::Not || expr->op == Op::BitNot) {
    result = negation(simplify(expr->args[0]));
  } else if (is_conjunction(expr->op) || is_disjunction(expr->op)) {
    result = connective(expr);
  } else if (expr->op == Op::Cast && is_integral(expr->args[0]->type)) {
    result = simplify(ir::binary(Op::NotEqual, expr->args[0], ir::int_constant(expr->args[0]->type, 0)));
  } else {
    result = as_written(expr);
  }
  const Record* record = as_int(result) ? nullptr : known_.find(identified({.leaf = result}));
  return record && record->range.is_point() ? ir::bool_constant(record->range.min != 0) : result;
}

std::optional<bool> Simplifier::decide(const Expr& comparison) {
  const Op op = comparison->op;
  const Sum gap = algebra_.add(normal_form(comparison->args[1]), normal_form(comparison->args[0]), -1);
  const auto at_least = [&](int64_t bound) { return proves_non_negative(known_, gap - bound); };
  const auto at_most = [&](int64_t bound) { return proves_non_negative(known_, Sum(bound) - gap); };
  if (op == Op::Less || op == Op::LessEqual) {
    const int64_t least = op == Op::Less ? 1 : 0;
    if (at_least(least)) return true;
    return at_most(least - 1) ? std::optional(false) : std::nullopt;
  }
  const int64_t step = known_.divisor(gap - gap.constant);
  if ((step != 0 && gap.constant % step != 0) || at_least(1) || at_most(-1)) return op == Op::NotEqual;
  return at_least(0) && at_most(0) ? std::optional(op == Op::Equal) : std::nullopt;
}

Expr Simplifier::comparison(const Expr& expr) {
  try {
    if (const std::optional<bool> truth = decide(expr)) return ir::bool_constant(*truth);
  } catch (const TooLarge&) {
    return as_written(expr);
  }
  // Terms stay on their own sides: moving one could overflow.
  Expr result = as_written(expr);
  const auto narrowed = [](const Expr& side) {
    if (as_int(side)) return Expr(side->int_value);
    return side->op == Op::Cast ? side->args[0] : side;
  };
  if (result->args[0]->type != kInt64) return result;
  const Expr a = narrowed(result->args[0]);
  const Expr b = narrowed(result->args[1]);
  return a->type == kInt32 && b->type == kInt32 ? ir::binary(expr->op, a, b) : result;
}

Expr Simplifier::connective(const Expr& expr) {
  const bool all = is_conjunction(expr->op);
  const bool lazy = expr->op == Op::And || expr->op == Op::Or;
  const Expr first = simplify(expr->args[0]);
  if (as_int(first)) return is_int(first, all ? 1 : 0) ? simplify(expr->args[1]) : first;
  const Expr second = lazy ? guarded(expr->args[1], expr->args[0], all).expr : simplify(expr->args[1]);
  if (as_int(second)) return is_int(second, all ? 1 : 0) ? first : second;
  return ir::equal(first, second) ? first : ir::with_args(expr, {first, second});
}

Simplifier::Outcome Simplifier::guarded(const Expr& expr, const Expr& guard, bool truth) {
  const auto outcome = [&](Simplifier& simplifier) {
    Outcome result{.expr = simplifier.simplify(expr)};
    if (!is_integral(expr->type) || expr->type.is_bool()) return result;
    const Sum& sum = simplifier.normal_form(expr);
    try {
      result.range = simplifier.known_.range(sum);
      result.divisor = simplifier.known_.divisor(sum);
    } catch (const TooLarge&) {
      result.range = rough_range(sum);
    }
    return result;
  };
  if (!involves_integers(expr)) return outcome(*this);
  Knowledge narrower = known_;
  (transparent_ ? *transparent_ : *this).learn(narrower, guard, truth);
  if (narrower.revision() == known_.revision()) return outcome(*this);
  Simplifier transparent(narrower);
  Simplifier emitting(narrower, &transparent);
  return outcome(transparent_ ? emitting : transparent);
}

void Simplifier::learn(Knowledge& target, const Expr& condition, bool truth) {
  const Op op = condition->op;
  if (condition->type != kBool) return;
  if (const Binding* binding = binding_of(condition)) return learn(target, binding->value, truth);
  if (op == Op::Not || op == Op::BitNot) return learn(target, condition->args[0], !truth);
  if (truth ? is_conjunction(op) : is_disjunction(op)) {
    learn(target, condition->args[0], truth);
    learn(target, condition->args[1], truth);
    return;
  }
  const Expr simple = simplify(condition);
  if (as_int(simple)) return;
  if (!compares_integers(condition) && compares_integers(simple)) return learn(target, simple, truth);
  try {
    if (compares_integers(condition)) learn_comparison(target, condition, truth);
  } catch (const TooLarge&) {
    return;
  }
  if (compares_integers(simple) && simple->op != Op::Equal && simple->op != Op::NotEqual) return;
  // What intervals cannot express is at least recognised when it comes again.
  const auto record = [&](const Expr& known, int64_t value) {
    target.restrict(std::make_shared<const AtomNode>(identified({.leaf = known, .range = {0, 1}})), {value, value});
  };
  record(simple, truth ? 1 : 0);
  if (compares_integers(simple)) record(negation(simple), truth ? 0 : 1);
}

void Simplifier::learn_comparison(Knowledge& target, const Expr& comparison, bool truth) {
  const Op op = comparison->op;
  const Sum gap = algebra_.add(normal_form(comparison->args[1]), normal_form(comparison->args[0]), -1);
  if (op == Op::Less || op == Op::LessEqual) {
    const Sum margin = gap - (op == Op::Less ? 1 : 0);
    target.assume_non_negative(truth ? margin : Sum(-1) - margin);
  } else if ((op == Op::Equal) == truth) {
    target.assume_non_negative(gap);
    target.assume_non_negative(gap * -1);
  } else if (proves_non_negative(target, gap)) {
    target.assume_non_negative(gap - 1);
  } else if (proves_non_negative(target, gap * -1)) {
    target.assume_non_negative(Sum(-1) - gap);
  }
}

}  // namespace tileweave::arith
