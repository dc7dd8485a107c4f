#pragma once

#include <memory>
#include <vector>

#include "arith/interval.h"
#include "ir/expr.h"
#include "support/linear_sum.h"

/// The normal form of integer expressions.
///
/// A sum is a mathematical integer: it has no type and cannot overflow, so the rules of arith/algebra.h are plain
/// identities. Types come back only in arith/rebuild.h, which refuses a sum that it cannot compute safely.
namespace tileweave::arith {

struct AtomNode;
using Atom = std::shared_ptr<const AtomNode>;
using Sum = LinearSum<Atom>;
using Term = Sum::Term;

/// Either a leaf, which is an expression that the rules do not look into, or `op` applied to `operands`.
struct AtomNode {
  ir::Expr leaf;
  /// `Mul` of two or more atoms; or `FloorDiv`, `FloorMod`, `Min`, `Max`, `BitAnd`, `BitOr` or `BitXor` of two sums.
  ir::Op op = ir::Op::Variable;
  /// For a leaf that is a named value: that value. It is no part of the leaf's identity.
  std::vector<Sum> operands;

  // What was known where the atom was made.
  Interval range;
  int64_t divisor = 1;

  size_t hash = 0;
  bool loads = false;

  bool is(ir::Op kind) const { return !leaf && op == kind; }
  /// The positive constant that a `kind` of division divides by; 0 for any other atom.
  int64_t constant_divisor(ir::Op kind) const {
    return is(kind) && operands[1].is_constant() ? operands[1].constant : 0;
  }
};

/// Fills in `hash` and `loads`.
AtomNode identified(AtomNode node);

/// A total order that depends only on structure and on the order in which variables were made.
int compare(const AtomNode& a, const AtomNode& b);
int compare(const Sum& a, const Sum& b);
inline int compare_atoms(const Atom& a, const Atom& b) { return compare(*a, *b); }
inline bool same(const AtomNode& a, const AtomNode& b) { return &a == &b || (a.hash == b.hash && compare(a, b) == 0); }

/// The atom, if the sum is exactly one; else null.
const AtomNode* as_atom(const Sum& sum);
int64_t coefficient_of(const Sum& sum, const AtomNode& atom);
/// `factor` divides every coefficient; the constant rounds down.
Sum divide_terms(Sum sum, int64_t factor);
/// `sum` with `value` in the place of the atom of `term`, which is one of its terms.
Sum replace(const Sum& sum, const Term& term, const Sum& value);

/// The greatest common divisor of the coefficients alone.
int64_t common_coefficient(const Sum& sum);
/// A divisor of the term's value.
int64_t divisor_of(const Term& term);
/// A divisor of the product of two values with divisors `a` and `b`.
int64_t product_divisor(int64_t a, int64_t b);
/// What the ranges of its atoms alone say of `sum`.
Interval rough_range(const Sum& sum);
bool has_load(const Sum& sum);

}  // namespace tileweave::arith
