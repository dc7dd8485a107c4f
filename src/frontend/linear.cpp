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

LinearFacts::Sum LinearFacts::sum_of_difference(const Expr& hi, const Expr& lo) const {
  // A bare node, since `hi - lo` would fold constants in a type in which they may wrap.
  return sum_of(Expr(ir::ExprNode{Op::Sub, hi->type, {hi, lo}}));
}

bool LinearFacts::reads_memory(const Sum& sum) {
  return std::ranges::any_of(sum.terms, [](const auto& term) {
    const auto& [atom, coefficient] = term;
    return atom.epoch != 0;
  });
}

void LinearFacts::define(const Var& var, const Expr& value) {
  // Only these types are taken not to wrap.
  if (value->type == kInt32 || value->type == kInt64 || value->type == kUInt32) definitions_[var] = sum_of(value);
  if (value->type == kBool) conditions_[var] = value;
  if (value->type.lanes > 1 && value->type.is_int() && is_ramp(value)) ramps_.insert(var);
}

void LinearFacts::count(const Var& var, const Expr& extent) { counters_[var] = {sum_of_difference(extent, 1)}; }

void LinearFacts::count_hardware(const Var& var, const Expr& extent) {
  counters_[var] = {sum_of_difference(extent, 1), true};
}

Expr LinearFacts::difference(const Expr& hi, const Expr& lo) const {
  const Sum sum = sum_of_difference(hi, lo);
  if (sum.is_constant()) return sum.constant;
  return hi->op == Op::Add && equal(hi->args[0], lo) ? hi->args[1] : hi - lo;
}

bool LinearFacts::is_plain_count(const Expr& value) const {
  const Sum sum = sum_of(value);
  int64_t room = sum.constant;  // What the terms may take away.
  for (const auto& [atom, coefficient] : sum.terms) {
    const auto counter = atom.expr->var ? counters_.find(atom.expr->var) : counters_.end();
    if (counter == counters_.end()) return false;
    if (coefficient > 0) continue;
    const auto& [last, is_hardware] = counter->second;
    const int64_t most = std::max<int64_t>(last.constant, 0);
    if (is_hardware || !last.is_constant() || most > room / -coefficient) return false;
    room += most * coefficient;
  }
  return room >= 0;
}

bool LinearFacts::is_ramp(const Expr& vector) const {
  const std::vector<Expr>& args = vector->args;
  if (vector->var) return ramps_.contains(vector->var);
  if (vector->op == Op::Pack) return args.size() == 1 || !reads_memory(sum_of_difference(args[1], args[0]));
  const bool is_linear = vector->op == Op::Add || vector->op == Op::Sub || vector->op == Op::Mul ||
                         vector->op == Op::Neg || (vector->op == Op::Cast && args[0]->type.is_int());
  return is_linear && std::ranges::all_of(args, [&](const Expr& arg) { return is_ramp(arg); });
}

}  // namespace tileweave::frontend
