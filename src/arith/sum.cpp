#include "arith/sum.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>

#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::arith {
namespace {

size_t mix(size_t seed, uint64_t value) { return (std::rotl(seed, 29) ^ value) * 0x9E3779B97F4A7C15ULL; }

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : b < a ? 1 : 0;
}

template <class T, class Compare>
int order_lists(const std::vector<T>& a, const std::vector<T>& b, Compare compare_items) {
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (const int result = compare_items(a[i], b[i])) return result;
  }
  return order(a.size(), b.size());
}

int compare_exprs(const ir::Expr& a, const ir::Expr& b) {
  if (a.same_node(b)) return 0;
  if (a->var && b->var) return order(a->var->serial, b->var->serial);
  const auto key = [](const ir::Expr& e) {
    return std::tuple(e->op, e->type.scalar, e->type.lanes, e->int_value, std::bit_cast<uint64_t>(e->float_value),
                      e->buffer ? e->buffer->serial : 0);
  };
  const int result = order(key(a), key(b));
  return result != 0 ? result : order_lists(a->args, b->args, compare_exprs);
}

}  // namespace

const AtomNode* as_atom(const Sum& sum) {
  return sum.constant == 0 && sum.terms.size() == 1 && sum.terms[0].coefficient == 1 ? sum.terms[0].atom.get()
                                                                                     : nullptr;
}

int64_t coefficient_of(const Sum& sum, const AtomNode& atom) {
  for (const Term& term : sum.terms) {
    if (same(*term.atom, atom)) return term.coefficient;
  }
  return 0;
}

AtomNode identified(AtomNode node) {
  if (node.leaf) {
    node.hash = node.leaf->hash;
    node.loads = !node.leaf->var && ir::has_load(node.leaf);
    return node;
  }
  node.hash = static_cast<size_t>(node.op);
  for (const Sum& operand : node.operands) {
    node.hash = mix(node.hash, operand.constant);
    for (const Term& term : operand.terms) node.hash = mix(mix(node.hash, term.atom->hash), term.coefficient);
    node.loads = node.loads || has_load(operand);
  }
  return node;
}

int compare(const AtomNode& a, const AtomNode& b) {
  if (&a == &b) return 0;
  if (a.leaf && b.leaf) return compare_exprs(a.leaf, b.leaf);
  if (a.leaf || b.leaf) return a.leaf ? -1 : 1;
  if (a.op != b.op) return order(a.op, b.op);
  return order_lists(a.operands, b.operands, [](const Sum& x, const Sum& y) { return compare(x, y); });
}

int compare(const Sum& a, const Sum& b) {
  // Constants come last, as in `min(n, 64)`.
  if (a.is_constant() != b.is_constant()) return a.is_constant() ? 1 : -1;
  const int result = order_lists(a.terms, b.terms, [](const Term& x, const Term& y) {
    const int atoms = compare(*x.atom, *y.atom);
    return atoms != 0 ? atoms : order(x.coefficient, y.coefficient);
  });
  return result != 0 ? result : order(a.constant, b.constant);
}

Sum divide_terms(Sum sum, int64_t factor) {
  for (Term& term : sum.terms) term.coefficient /= factor;
  sum.constant = tileweave::floor_div(sum.constant, factor);
  return sum;
}

Sum replace(const Sum& sum, const Term& term, const Sum& value) {
  return add_scaled(sum, value - Sum(term.atom), term.coefficient);
}

int64_t common_coefficient(const Sum& sum) {
  int64_t common = 0;
  for (const Term& term : sum.terms) common = std::gcd(common, term.coefficient);
  return common;
}

int64_t product_divisor(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) || product > kLargestCoefficient ? std::max(a, b) : product;
}

int64_t divisor_of(const Term& term) { return product_divisor(std::abs(term.coefficient), term.atom->divisor); }

Interval rough_range(const Sum& sum) {
  Interval range{sum.constant, sum.constant};
  for (const Term& term : sum.terms) range = range + term.atom->range * term.coefficient;
  return range;
}

bool has_load(const Sum& sum) {
  return std::any_of(sum.terms.begin(), sum.terms.end(), [](const Term& term) { return term.atom->loads; });
}

}  // namespace tileweave::arith
