#pragma once

#include <optional>

#include "arith/knowledge.h"

namespace tileweave::arith {

/// Operations on sums that give their result in normal form. Any of them may throw `TooLarge`.
///
/// Index arithmetic is mostly digits in mixed radix, and the normal form of a digit is `x / step % radix`. Division
/// and modulo take sums apart into digits, and addition puts neighbouring digits together again.
class Algebra {
 public:
  explicit Algebra(const Knowledge& known) : known_(known) {}

  /// The atom, with whatever else is known of it; a constant if that leaves it one value.
  Sum atom(AtomNode node) const;

  Sum add(const Sum& a, const Sum& b, int64_t factor) const;
  Sum multiply(const Sum& a, const Sum& b) const;
  /// Both round down. `b` is not the constant zero.
  Sum divide(const Sum& a, const Sum& b) const;
  Sum modulo(const Sum& a, const Sum& b) const;
  /// `op` is `Min` or `Max`.
  Sum extreme(ir::Op op, const Sum& a, const Sum& b) const;
  /// `op` is `BitAnd`, `BitOr` or `BitXor`, on two's complement of unlimited width.
  Sum bitwise(ir::Op op, const Sum& a, const Sum& b) const;

 private:
  /// `high + low`, where `high` is a multiple of some step and `low` lies in `[0, step)`.
  struct Split {
    Sum high, low;
  };

  Sum operation(ir::Op op, Sum a, Sum b, Interval range, int64_t divisor = 1) const;
  Sum monomial(const Atom& a, const Atom& b) const;
  Sum divide_by_constant(const Sum& a, int64_t divisor) const;
  Sum divide_remainder(const Sum& a, int64_t divisor) const;
  Sum modulo_constant(const Sum& a, int64_t modulus) const;
  std::optional<Split> split_low_digits(const Sum& a, int64_t modulus) const;
  std::optional<Sum> join_digits(const Sum& sum, const Term& low) const;
  /// `high * divisor + low`, where `high` takes the terms that have the symbolic `divisor` as a factor.
  Split split_multiples(const Sum& a, const Sum& divisor) const;
  bool is_below(const Sum& a, const Sum& limit) const;

  const Knowledge& known_;
};

/// The atoms whose product `atom` is.
std::vector<Atom> factors_of(const Atom& atom);

}  // namespace tileweave::arith
