#include "frontend/linear.h"

#include <algorithm>

#include "ir/visit.h"

namespace tileweave::ir {
namespace {

constexpr size_t kMaxTerms = 32;

/// Only these types are taken not to wrap.
bool is_index(const Expr& expr) { return expr->type == kInt32 || expr->type == kInt64; }

}  // namespace

int64_t LinearFacts::Sum::multiply_add(int64_t a, int64_t b, int64_t c) {
  int64_t result = 0;
  overflowed |= __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result);
  return result;
}

void LinearFacts::Sum::add(const Term& term, int64_t scale) {
  auto same = std::find_if(terms.begin(), terms.end(), [&](const Term& other) {
    return other.epoch == term.epoch && equal(other.atom, term.atom);
  });
  if (same == terms.end()) same = terms.insert(terms.end(), {term.atom, term.epoch, 0});
  same->scale = multiply_add(term.scale, scale, same->scale);
  if (same->scale == 0) terms.erase(same);
}

void LinearFacts::accumulate(Sum& sum, const Expr& expr, int64_t scale) const {
  const std::vector<Expr>& args = expr->args;
  const auto definition = expr->var ? definitions_.find(expr->var) : definitions_.end();
  // An unsigned slice such as `u:u + 8` reaches here under the cast that makes an index of it.
  const bool widens = expr->op == Op::Cast && args[0]->type.is_int() && args[0]->type.bits() >= 32 &&
                      args[0]->type.bits() <= expr->type.bits();
  if (as_int(expr)) {
    sum.constant = sum.multiply_add(expr->int_value, scale, sum.constant);
  } else if (expr->op == Op::Add || expr->op == Op::Sub) {
    accumulate(sum, args[0], scale);
    accumulate(sum, args[1], expr->op == Op::Add ? scale : sum.multiply_add(scale, -1, 0));
  } else if (expr->op == Op::Neg) {
    accumulate(sum, args[0], sum.multiply_add(scale, -1, 0));
  } else if (expr->op == Op::Mul && (as_int(args[0]) || as_int(args[1]))) {
    const int factor = as_int(args[1]) ? 1 : 0;
    accumulate(sum, args[1 - factor], sum.multiply_add(scale, args[factor]->int_value, 0));
  } else if (widens) {
    accumulate(sum, args[0], scale);
  } else if (definition != definitions_.end()) {
    sum.constant = sum.multiply_add(definition->second.constant, scale, sum.constant);
    for (const Term& term : definition->second.terms) sum.add(term, scale);
  } else {
    sum.add({expr, has_load(expr) ? epoch_ : 0, 1}, scale);
  }
}

void LinearFacts::define(const Var& var, const Expr& value) {
  if (!is_index(value) && value->type != kUInt32) return;
  Sum sum;
  accumulate(sum, value, 1);
  if (!sum.overflowed && sum.terms.size() <= kMaxTerms) definitions_.insert_or_assign(var, std::move(sum));
}

void LinearFacts::count(const Var& var, const Expr& extent) { counters_[var] = extent ? as_int(extent) : std::nullopt; }

Expr LinearFacts::difference(const Expr& hi, const Expr& lo) const {
  Sum sum;
  accumulate(sum, hi, 1);
  accumulate(sum, lo, -1);
  if (sum.terms.empty() && !sum.overflowed) return sum.constant;
  return hi->op == Op::Add && equal(hi->args[0], lo) ? hi->args[1] : hi - lo;
}

bool LinearFacts::is_negative(const Expr& value) const {
  if (as_int(value)) return value->int_value < 0;
  Sum sum;
  accumulate(sum, value, 1);
  int64_t highest = sum.constant;
  for (const Term& term : sum.terms) {
    const auto counter = term.atom->var ? counters_.find(term.atom->var) : counters_.end();
    if (counter == counters_.end() || (term.scale > 0 && !counter->second)) return false;
    if (term.scale > 0) highest = sum.multiply_add(term.scale, std::max<int64_t>(*counter->second - 1, 0), highest);
  }
  return highest < 0 && !sum.overflowed;
}

}  // namespace tileweave::ir
