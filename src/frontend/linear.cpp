#include "frontend/linear.h"

#include <algorithm>

#include "ir/visit.h"

namespace tileweave::frontend {

using ir::Expr, ir::Op, ir::Var;

LinearFacts::Sum LinearFacts::sum_of(const Expr& expr) const {
  const std::vector<Expr>& args = expr->args;
  // An unsigned slice such as `u:u + 8` reaches here under the cast that makes an index of it.
  const bool widens = expr->op == Op::Cast && args[0]->type.is_int() && args[0]->type.bits() >= 32 &&
                      args[0]->type.bits() <= expr->type.bits();
  if (widens) return sum_of(args[0]);
  if (expr->var && definitions_.contains(expr->var)) return definitions_.at(expr->var);
  try {
    if (as_int(expr)) return expr->int_value;
    if (expr->op == Op::Add) return sum_of(args[0]) + sum_of(args[1]);
    if (expr->op == Op::Sub) return sum_of(args[0]) - sum_of(args[1]);
    if (expr->op == Op::Neg) return sum_of(args[0]) * -1;
    if (expr->op == Op::Mul && as_int(args[1])) return sum_of(args[0]) * args[1]->int_value;
    if (expr->op == Op::Mul && as_int(args[0])) return sum_of(args[1]) * args[0]->int_value;
  } catch (const TooLarge&) {  // NOLINT(bugprone-empty-catch): it is then an atom.
  }
  return Sum(Atom{expr, has_load(expr) ? epoch_ : 0});
}

void LinearFacts::define(const Var& var, const Expr& value) {
  // Only these types are taken not to wrap.
  if (value->type == kInt32 || value->type == kInt64 || value->type == kUInt32) definitions_[var] = sum_of(value);
}

void LinearFacts::count(const Var& var, const Expr& extent) { counters_[var] = extent ? as_int(extent) : std::nullopt; }

Expr LinearFacts::difference(const Expr& hi, const Expr& lo) const {
  // A bare node, since `hi - lo` would fold constants in a type in which they may wrap.
  const Sum sum = sum_of(Expr(ir::ExprNode{Op::Sub, hi->type, {hi, lo}}));
  if (sum.is_constant()) return sum.constant;
  return hi->op == Op::Add && equal(hi->args[0], lo) ? hi->args[1] : hi - lo;
}

bool LinearFacts::is_negative(const Expr& value) const {
  if (as_int(value)) return value->int_value < 0;
  const Sum sum = sum_of(value);
  int64_t room = -1 - sum.constant;  // What the terms may add.
  for (const auto& [atom, coefficient] : sum.terms) {
    const auto counter = atom.expr->var ? counters_.find(atom.expr->var) : counters_.end();
    if (counter == counters_.end()) return false;
    if (coefficient < 0) continue;
    const int64_t last = std::max<int64_t>(counter->second.value_or(INT64_MAX), 1) - 1;
    if (last > room / coefficient) return false;
    room -= last * coefficient;
  }
  return room >= 0;
}

}  // namespace tileweave::frontend
