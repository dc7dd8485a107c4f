#include "arith/rebuild.h"

#include <algorithm>
#include <bit>

#include "arith/prover.h"
#include "support/math.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;

/// Whether the terms fit in whatever order and with whatever signs they are added.
bool has_room(const Sum& value, DType type) {
  const auto either_sign = [](Interval range) { return hull(range, range * -1); };
  Interval total = either_sign({value.constant, value.constant});
  for (const Term& term : value.terms) {
    total = total + either_sign(hull(term.atom->range, {1, 1}) * term.coefficient);
  }
  return holds(type, total);
}

/// Added terms before subtracted ones, and large steps before small ones, as people write an index.
std::vector<const Term*> in_reading_order(const Sum& value) {
  std::vector<const Term*> terms;
  terms.reserve(value.terms.size());
  for (const Term& term : value.terms) terms.push_back(&term);
  const auto key = [](const Term* term) {
    return std::tuple(term->coefficient < 0, -std::abs(term->coefficient), term);
  };
  std::sort(terms.begin(), terms.end(), [&](const Term* a, const Term* b) { return key(a) < key(b); });
  return terms;
}

Expr add_constant(const Expr& expr, int64_t constant) {
  if (constant == 0) return expr;
  if (!holds(expr->type, {-std::abs(constant), std::abs(constant)})) return {};
  return ir::binary(constant > 0 ? Op::Add : Op::Sub, expr, ir::int_constant(expr->type, std::abs(constant)));
}

bool has_factor(const Term& term, const AtomNode& factor) {
  const std::vector<Atom> factors = factors_of(term.atom);
  return std::any_of(factors.begin(), factors.end(), [&](const Atom& own) { return same(*own, factor); });
}

/// The factor of a product that occurs in most terms, if any occurs in two.
Atom most_shared_factor(const Sum& value) {
  Atom best;
  std::ptrdiff_t best_count = 1;
  for (const Term& term : value.terms) {
    if (!term.atom->is(Op::Mul)) continue;
    for (const Atom& factor : factors_of(term.atom)) {
      const auto count = std::count_if(value.terms.begin(), value.terms.end(),
                                       [&](const Term& other) { return has_factor(other, *factor); });
      if (count <= best_count) continue;
      best = factor;
      best_count = count;
    }
  }
  return best;
}

}  // namespace

Expr cheapest_division(Op op, const Expr& a, const Expr& b, bool non_negative) {
  const bool quotient = op == Op::FloorDiv;
  if (const auto divisor = as_int(b); divisor && is_power_of_two(*divisor)) {
    const int shift = std::countr_zero(static_cast<uint64_t>(*divisor));
    return ir::binary(quotient ? Op::ShiftRight : Op::BitAnd, a,
                      ir::int_constant(a->type, quotient ? shift : *divisor - 1));
  }
  return ir::binary(!non_negative ? op : quotient ? Op::TruncDiv : Op::TruncMod, a, b);
}

bool Rebuilder::fits(const Sum& value, DType type) {
  const AtomNode* lone = as_atom(value);
  if (lone && !lone->is(Op::Mul)) return true;  // `atom` answers for it.
  const Interval range = known_.range(value);
  const Interval limits = interval_of(type);
  bool high_enough = range.min != Interval::kNoMin && range.min >= limits.min;
  bool low_enough = range.max != Interval::kNoMax && range.max <= limits.max;
  if (high_enough && low_enough) return true;
  if (!witnesses_) witnesses_ = find_witnesses_();
  for (const Witness& witness : *witnesses_) {
    if (witness.type.bits() > type.bits()) continue;
    const Interval margin = rough_range(*witness.sum - value);
    low_enough = low_enough || margin.min >= 0;
    high_enough = high_enough || margin.max <= 0;
    if (high_enough && low_enough) return true;
  }
  return false;
}

Expr Rebuilder::sum(const Sum& value, DType type) {
  if (value.is_constant()) return holds(type, rough_range(value)) ? ir::int_constant(type, value.constant) : Expr();
  if (as_atom(value)) return atom(value.terms[0].atom, type);
  if (!for_emission_) return term_by_term(value, type);
  if (type == kInt64 && has_room(value, kInt32)) {
    if (const Expr narrow = sum(value, kInt32)) return ir::cast(type, narrow);
  }
  if (Expr factored = with_shared_factor(value, type)) return factored;
  if (Expr mixed = type == kInt64 ? with_narrow_part(value) : Expr()) return mixed;
  return term_by_term(value, type);
}

Expr Rebuilder::term_by_term(const Sum& value, DType type) {
  const bool unchecked = has_room(value, type);
  const std::vector<const Term*> terms = in_reading_order(value);
  const bool constant_first = terms[0]->coefficient < 0 && value.constant > 0;
  Sum done(constant_first ? value.constant : 0);
  Expr result = constant_first ? sum(done, type) : Expr();
  if (constant_first && !result) return {};
  for (const Term* term : terms) {
    const int64_t scale = result ? std::abs(term->coefficient) : term->coefficient;
    if (!unchecked) {
      done = done + Sum(term->atom, term->coefficient);
      if (!holds(type, {scale, scale}) || !fits(Sum(term->atom, scale), type) || !fits(done, type)) return {};
    }
    Expr part = atom(term->atom, type);
    if (!part) return {};
    if (scale == -1) {
      part = Expr({.op = Op::Neg, .type = type, .args = {part}});
    } else if (scale != 1) {
      part = part * ir::int_constant(type, scale);
    }
    result = result ? ir::binary(term->coefficient > 0 ? Op::Add : Op::Sub, result, part) : part;
  }
  if (constant_first) return result;
  return unchecked || fits(value, type) ? add_constant(result, value.constant) : Expr();
}

Expr Rebuilder::atom(const Atom& value, DType type) {
  if (value->leaf) {
    const DType own = value->leaf->type;
    return own == type || holds(type, value->range) ? ir::cast(type, value->leaf) : Expr();
  }
  if (type == kInt64 && holds(kInt32, value->range)) {
    if (const Expr narrow = atom(value, kInt32)) return ir::cast(type, narrow);
  }
  if (value->is(Op::Mul)) return product(value, type);
  const Expr a = sum(value->operands[0], type);
  const Expr b = a ? sum(value->operands[1], type) : Expr();
  if (!b) return {};
  if (!value->is(Op::FloorDiv) && !value->is(Op::FloorMod)) return ir::binary(value->op, a, b);
  // The least value divided by -1 overflows.
  if (!as_int(b) && known_.range(value->operands[1]).min < 0 && !holds(type, known_.range(value->operands[0]) * -1))
    return {};
  if (!for_emission_) return ir::binary(value->op, a, b);
  const bool is_shift = is_power_of_two(as_int(b).value_or(0));
  const bool non_negative =
      !is_shift && proves_non_negative(known_, value->operands[0]) && proves_non_negative(known_, value->operands[1]);
  return cheapest_division(value->op, a, b, non_negative);
}

Expr Rebuilder::product(const Atom& value, DType type) {
  Sum done(1);
  Expr result;
  for (const Atom& factor : factors_of(value)) {
    done = Algebra(known_).multiply(done, Sum(factor));
    const Expr next = atom(factor, type);
    if (!next || !fits(done, type)) return {};
    result = result ? result * next : next;
  }
  return result;
}

Expr Rebuilder::complete(const Sum& value, const Sum& part, const Expr& built, bool part_first) {
  const DType type = built->type;
  const Sum terms = value - value.constant;
  const Sum others = terms - part;
  if (!fits(part, type) || !fits(terms, type) || !fits(value, type)) return {};
  if (others.is_constant()) return add_constant(built, value.constant);
  const Expr rest = sum(others, type);
  return rest ? add_constant(part_first ? built + rest : rest + built, value.constant) : Expr();
}

/// `(row0 + i) * pitch` takes one multiplication where its normal form takes two.
Expr Rebuilder::with_shared_factor(const Sum& value, DType type) {
  const Atom shared = most_shared_factor(value);
  if (!shared) return {};
  Sum part;
  for (const Term& term : value.terms) {
    if (has_factor(term, *shared)) part.terms.push_back(term);
  }
  const Expr count = sum(Algebra(known_).divide(part, Sum(shared)), type);
  const Expr factor = atom(shared, type);
  return count && factor ? complete(value, part, count * factor, true) : Expr();
}

/// The GPU adds 64-bit numbers in two steps, so small terms are summed in 32 bits first.
Expr Rebuilder::with_narrow_part(const Sum& value) {
  Sum part;
  for (const Term& term : value.terms) {
    part.terms.push_back(term);
    if (!has_room(part, kInt32)) part.terms.pop_back();
  }
  if (part.is_constant() || as_atom(part)) return {};
  const Expr narrow = sum(part, kInt32);
  return narrow ? complete(value, part, ir::cast(kInt64, narrow), false) : Expr();
}

}  // namespace tileweave::arith
