// The rules of `Algebra` for floor division and modulo.

#include <algorithm>
#include <numeric>

#include "arith/algebra.h"
#include "arith/prover.h"
#include "support/math.h"

namespace tileweave::arith {
namespace {

using ir::Op;

int64_t common_factor(const Sum& a, int64_t divisor) {
  return std::gcd(std::gcd(common_coefficient(a), a.constant), divisor);
}

/// A sum with the same remainder and smaller numbers.
Sum without_multiples(const Sum& a, int64_t modulus) {
  Sum rest(floor_mod(a.constant, modulus));
  rest.terms.reserve(a.terms.size());
  for (const Term& term : a.terms) {
    if (divisor_of(term) % modulus != 0) rest.terms.push_back({term.atom, term.coefficient % modulus});
  }
  return rest;
}

/// No quotient is larger in magnitude than its dividend.
Interval quotient_range(Interval a, Interval b) {
  if (b.min < 0) return hull(a, a * -1);
  const Interval by_least = floor_div(a, std::max<int64_t>(b.min, 1));
  return {std::min<int64_t>(by_least.min, 0), std::max<int64_t>(by_least.max, 0)};
}

Interval remainder_range(Interval a, Interval b) {
  if (b.min < 0) return hull(b, {0, 0});
  const int64_t below_divisor = b.max == Interval::kNoMax ? b.max : std::max<int64_t>(b.max - 1, 0);
  return {0, a.min >= 0 ? std::min(a.max, below_divisor) : below_divisor};
}

}  // namespace

/// Looks for the largest step that divides `modulus` and that the terms which are no multiples of it stay below.
std::optional<Algebra::Split> Algebra::split_low_digits(const Sum& a, int64_t modulus) const {
  std::optional<Split> best;
  int64_t best_step = 1;
  for (const Term& candidate : a.terms) {
    const int64_t step = std::gcd(divisor_of(candidate), modulus);
    if (step <= best_step) continue;
    Split split{.low = a.constant};
    for (const Term& term : a.terms) (divisor_of(term) % step == 0 ? split.high : split.low).terms.push_back(term);
    const Interval carry = floor_div(known_.range(split.low), step);
    if (!carry.is_point()) continue;
    split.high.constant = checked_product(carry.min, step);
    split.low = split.low - split.high.constant;
    if (split.low.is_constant() && split.low.constant == 0) continue;
    best = std::move(split);
    best_step = step;
  }
  return best;
}

Sum Algebra::divide_by_constant(const Sum& a, int64_t divisor) const {
  if (divisor == 1) return a;
  Sum whole(tileweave::floor_div(a.constant, divisor));
  Sum rest(floor_mod(a.constant, divisor));
  for (const Term& term : a.terms) {
    if (term.coefficient % divisor == 0) {
      whole.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      rest.terms.push_back(term);
    }
  }
  return rest.is_constant() ? whole : whole + divide_remainder(rest, divisor);
}

/// `a` has no coefficient that is a multiple of `divisor`.
Sum Algebra::divide_remainder(const Sum& a, int64_t divisor) const {
  const Interval range = floor_div(known_.range(a), divisor);
  if (range.is_point()) return range.min;
  if (const int64_t common = common_factor(a, divisor); common > 1) {
    return divide_by_constant(divide_terms(a, common), divisor / common);
  }
  if (const std::optional<Split> split = split_low_digits(a, divisor)) return divide_by_constant(split->high, divisor);
  if (a.terms.size() == 1 && a.terms[0].coefficient == 1) {
    const AtomNode& inner = *a.terms[0].atom;
    if (const int64_t step = inner.constant_divisor(Op::FloorDiv)) {
      return divide_by_constant(add_scaled(inner.operands[0], a.constant, step), checked_product(step, divisor));
    }
    const int64_t radix = inner.constant_divisor(Op::FloorMod);
    if (radix != 0 && radix % divisor == 0 && a.constant == 0) {
      return modulo_constant(divide_by_constant(inner.operands[0], divisor), radix / divisor);
    }
  }
  const int64_t multiple = known_.divisor(a);
  return operation(Op::FloorDiv, a, divisor, range, multiple % divisor == 0 ? multiple / divisor : 1);
}

Sum Algebra::modulo_constant(const Sum& a, int64_t modulus) const {
  Sum rest = without_multiples(a, modulus);
  if (rest.is_constant()) return rest;
  const Interval range = known_.range(rest);
  if (const Interval turns = floor_div(range, modulus); turns.is_point()) return add_scaled(rest, turns.min, -modulus);
  if (const int64_t common = common_factor(rest, modulus); common > 1) {
    return modulo_constant(divide_terms(rest, common), modulus / common) * common;
  }
  if (const std::optional<Split> split = split_low_digits(rest, modulus)) {
    return modulo_constant(split->high, modulus) + split->low;
  }
  for (const Term& term : rest.terms) {
    const int64_t radix = term.atom->constant_divisor(Op::FloorMod);
    if (radix != 0 && checked_product(term.coefficient, radix) % modulus == 0) {
      return modulo_constant(replace(rest, term, term.atom->operands[0]), modulus);
    }
  }
  const int64_t step = std::gcd(known_.divisor(rest), modulus);
  return operation(Op::FloorMod, rest, modulus, remainder_range(range, {modulus, modulus}), step);
}

Algebra::Split Algebra::split_multiples(const Sum& a, const Sum& divisor) const {
  if (compare(a, divisor) == 0) return {.high = 1};
  Split split{.low = a};
  if (divisor.terms.size() != 1 || divisor.constant != 0) return split;
  const Term& unit = divisor.terms[0];
  const std::vector<Atom> needed = factors_of(unit.atom);
  for (const Term& term : a.terms) {
    std::vector<Atom> factors = factors_of(term.atom);
    const size_t count = factors.size();
    for (const Atom& factor : needed) {
      const auto found = std::find_if(factors.begin(), factors.end(), [&](const Atom& x) { return same(*x, *factor); });
      if (found != factors.end()) factors.erase(found);
    }
    if (factors.size() + needed.size() != count || term.coefficient % unit.coefficient != 0) continue;
    Sum quotient(term.coefficient / unit.coefficient);
    for (const Atom& factor : factors) quotient = multiply(quotient, Sum(factor));
    split.high = split.high + quotient;
    split.low = replace(split.low, term, 0);
  }
  return split;
}

bool Algebra::is_below(const Sum& a, const Sum& limit) const {
  if (a.is_constant() && a.constant == 0) return true;  // Division by zero has no meaning to preserve.
  return proves_non_negative(known_, a) && proves_non_negative(known_, limit - a - 1);
}

Sum Algebra::divide(const Sum& a, const Sum& b) const {
  if (b.is_constant())
    return b.constant > 0 ? divide_by_constant(a, b.constant) : divide_by_constant(a * -1, -b.constant);
  const auto [whole, rest] = split_multiples(a, b);
  if (is_below(rest, b)) return whole;
  return whole + operation(Op::FloorDiv, rest, b, quotient_range(known_.range(rest), known_.range(b)));
}

Sum Algebra::modulo(const Sum& a, const Sum& b) const {
  if (b.is_constant())
    return b.constant > 0 ? modulo_constant(a, b.constant) : modulo_constant(a * -1, -b.constant) * -1;
  Sum rest = split_multiples(a, b).low;
  if (is_below(rest, b)) return rest;
  return operation(Op::FloorMod, rest, b, remainder_range(known_.range(rest), known_.range(b)),
                   std::gcd(known_.divisor(rest), known_.divisor(b)));
}

}  // namespace tileweave::arith
