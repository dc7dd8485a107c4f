#include "arith/algebra.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "arith/prover.h"
#include "support/math.h"

namespace tileweave::arith {
namespace {

using ir::Op;

constexpr size_t kMostFactors = 6;

int64_t lowest_bit(int64_t divisor) { return divisor & -divisor; }

/// The least `2^n - 1` that is at least `value`, which is not negative.
int64_t fill_bits(int64_t value) {
  return static_cast<int64_t>((uint64_t{1} << std::bit_width(static_cast<uint64_t>(value))) - 1);
}

Interval bitwise_range(Op op, Interval a, Interval b) {
  if (op == Op::BitAnd && (a.min >= 0 || b.min >= 0)) {
    return {0, std::min(a.min >= 0 ? a.max : Interval::kNoMax, b.min >= 0 ? b.max : Interval::kNoMax)};
  }
  const Interval both = hull(a, b);
  if (both.min >= 0) return {op == Op::BitOr ? std::max(a.min, b.min) : 0, fill_bits(both.max)};
  if (!both.is_bounded()) return {};
  const int64_t top = fill_bits(std::max(both.max, ~both.min));
  return {~top, top};
}

/// `x - x / m * m` is `x % m`: the factor by which `sum` holds that pattern for this quotient, or 0.
int64_t remainder_factor(const Sum& sum, const Term& quotient) {
  const int64_t step = quotient.atom->constant_divisor(Op::FloorDiv);
  if (step == 0 || quotient.coefficient % step != 0) return 0;
  const int64_t factor = -quotient.coefficient / step;
  for (const Term& term : quotient.atom->operands[0].terms) {
    if (coefficient_of(sum, *term.atom) != checked_product(term.coefficient, factor)) return 0;
  }
  return factor;
}

}  // namespace

std::vector<Atom> factors_of(const Atom& atom) {
  if (!atom->is(Op::Mul)) return {atom};
  std::vector<Atom> factors;
  for (const Sum& operand : atom->operands) factors.push_back(operand.terms[0].atom);
  return factors;
}

Sum Algebra::atom(AtomNode node) const {
  node = identified(std::move(node));
  if (const Record* record = known_.find(node)) {
    node.range = intersect(node.range, record->range);
    node.divisor = product_divisor(node.divisor, record->divisor / std::gcd(node.divisor, record->divisor));
  }
  if (node.divisor > 1) {
    const Interval multiples = floor_div(node.range + Interval{node.divisor - 1, 0}, node.divisor);
    if (multiples.min <= multiples.max) node.range = multiples * node.divisor;
  }
  if (node.range.is_point() && holds(kInt64, node.range * 2)) return node.range.min;
  return Sum(std::make_shared<const AtomNode>(std::move(node)));
}

Sum Algebra::operation(Op op, Sum a, Sum b, Interval range, int64_t divisor) const {
  AtomNode node{.op = op, .range = range, .divisor = std::max<int64_t>(divisor, 1)};
  node.operands.reserve(2);
  node.operands.push_back(std::move(a));
  node.operands.push_back(std::move(b));
  return atom(std::move(node));
}

Sum Algebra::add(const Sum& a, const Sum& b, int64_t factor) const {
  Sum sum = add_scaled(a, b, factor);
  if (a.is_constant() || b.is_constant()) return sum;
  for (const Term& term : sum.terms) {
    if (term.atom->leaf) continue;
    if (const std::optional<Sum> change = join_digits(sum, term)) return add(sum, *change, 1);
    if (const int64_t times = remainder_factor(sum, term)) {
      const Sum& dividend = term.atom->operands[0];
      const Sum& step = term.atom->operands[1];
      return add_scaled(sum, modulo(dividend, step) - dividend + Sum(term.atom, step.constant), times);
    }
  }
  return sum;
}

/// What to add to `sum` to merge the digit `low` with the next one up: `x / m * m + x % m` is `x`, and
/// `x / m % n * m + x % m` is `x % (m * n)`.
std::optional<Sum> Algebra::join_digits(const Sum& sum, const Term& low) const {
  const int64_t radix = low.atom->constant_divisor(Op::FloorMod);
  if (radix == 0) return std::nullopt;
  const Sum& whole = low.atom->operands[0];
  for (const Term& high : sum.terms) {
    if (high.atom->leaf || high.coefficient % radix != 0 || high.coefficient / radix != low.coefficient) continue;
    const Sum quotient = divide_by_constant(whole, radix);
    const Sum upper(high.atom);
    const int64_t next_radix = high.atom->constant_divisor(Op::FloorMod);
    const bool is_top = compare(quotient, upper) == 0;
    if (!is_top && (next_radix == 0 || compare(modulo_constant(quotient, next_radix), upper) != 0)) continue;
    const Sum joined = is_top ? whole : modulo_constant(whole, checked_product(radix, next_radix));
    // Modulo may take the joined digit apart again.
    const Sum change = joined - Sum(low.atom) - upper * radix;
    if (coefficient_of(joined, *low.atom) == 0 && coefficient_of(joined, *high.atom) == 0)
      return change * low.coefficient;
  }
  return std::nullopt;
}

Sum Algebra::monomial(const Atom& a, const Atom& b) const {
  std::vector<Atom> factors = factors_of(a);
  for (const Atom& factor : factors_of(b)) factors.push_back(factor);
  if (factors.size() > kMostFactors) throw TooLarge();
  std::sort(factors.begin(), factors.end(), [](const Atom& x, const Atom& y) { return compare(*x, *y) < 0; });
  AtomNode node{.op = Op::Mul, .range = a->range * b->range, .divisor = product_divisor(a->divisor, b->divisor)};
  for (const Atom& factor : factors) node.operands.emplace_back(factor);
  return atom(std::move(node));
}

Sum Algebra::multiply(const Sum& a, const Sum& b) const {
  if (b.is_constant()) return a * b.constant;
  if (a.is_constant()) return b * a.constant;
  Sum product = add_scaled(a * b.constant, b - b.constant, a.constant);
  for (const Term& x : a.terms) {
    for (const Term& y : b.terms) {
      product = add_scaled(product, monomial(x.atom, y.atom), checked_product(x.coefficient, y.coefficient));
    }
  }
  return product;
}

Sum Algebra::extreme(Op op, const Sum& a, const Sum& b) const {
  if (compare(a, b) > 0) return extreme(op, b, a);
  const bool least = op == Op::Min;
  if (proves_non_negative(known_, b - a)) return least ? a : b;
  if (proves_non_negative(known_, a - b)) return least ? b : a;
  const Interval x = known_.range(a);
  const Interval y = known_.range(b);
  const auto pick = [least](int64_t p, int64_t q) { return least ? std::min(p, q) : std::max(p, q); };
  return operation(op, a, b, {pick(x.min, y.min), pick(x.max, y.max)}, std::gcd(known_.divisor(a), known_.divisor(b)));
}

Sum Algebra::bitwise(Op op, const Sum& a, const Sum& b) const {
  const int order = compare(a, b);
  if (order > 0) return bitwise(op, b, a);
  if (order == 0) return op == Op::BitXor ? Sum() : a;
  if (b.is_constant()) {
    const int64_t mask = b.constant;
    if (a.is_constant())
      return op == Op::BitAnd ? a.constant & mask : op == Op::BitOr ? a.constant | mask : a.constant ^ mask;
    if (mask == 0) return op == Op::BitAnd ? b : a;
    if (op == Op::BitAnd && mask == -1) return a;
    if (op == Op::BitAnd && is_power_of_two(mask + 1)) return modulo_constant(a, mask + 1);
  }
  const int64_t x = lowest_bit(known_.divisor(a));
  const int64_t y = lowest_bit(known_.divisor(b));
  return operation(op, a, b, bitwise_range(op, known_.range(a), known_.range(b)),
                   op == Op::BitAnd ? std::max(x, y) : std::min(x, y));
}

}  // namespace tileweave::arith
