#pragma once

#include <cstdint>
#include <exception>
#include <vector>

namespace tileweave {

/// Thrown when a coefficient leaves 62 bits or a sum grows too long. The caller then does without it.
struct TooLarge : std::exception {};

inline constexpr int64_t kLargestCoefficient = (int64_t{1} << 62) - 1;

inline int64_t checked_coefficient(int64_t value) {
  if (value > kLargestCoefficient || value < -kLargestCoefficient) throw TooLarge();
  return value;
}

inline int64_t checked_product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw TooLarge();
  return checked_coefficient(result);
}

/// `constant` plus the terms, which are sorted by atom, distinct and not zero. It is a mathematical integer.
///
/// Its user decides what an atom is, and supplies `int compare_atoms(const Atom&, const Atom&)`.
template <class Atom>
struct LinearSum {
  static constexpr size_t kMostTerms = 64;

  struct Term {
    Atom atom;
    int64_t coefficient = 0;
  };

  std::vector<Term> terms;
  int64_t constant = 0;

  LinearSum() = default;
  LinearSum(int64_t value) : constant(checked_coefficient(value)) {}  // NOLINT(google-explicit-constructor)
  explicit LinearSum(Atom atom, int64_t coefficient = 1) : terms{{std::move(atom), coefficient}} {}

  bool is_constant() const { return terms.empty(); }

  /// `a + b * factor`.
  friend LinearSum add_scaled(const LinearSum& a, const LinearSum& b, int64_t factor) {
    if (factor == 0) return a;
    LinearSum result(a.constant + checked_product(b.constant, factor));
    result.terms.reserve(a.terms.size() + b.terms.size());
    auto next = a.terms.begin();
    for (const Term& term : b.terms) {
      int place = 1;
      while (next != a.terms.end() && (place = compare_atoms(next->atom, term.atom)) < 0)
        result.terms.push_back(*next++);
      int64_t coefficient = checked_product(term.coefficient, factor);
      const Atom& atom = place == 0 ? next->atom : term.atom;
      if (place == 0) coefficient = checked_coefficient(coefficient + (next++)->coefficient);
      if (coefficient != 0) result.terms.push_back({atom, coefficient});
    }
    result.terms.insert(result.terms.end(), next, a.terms.end());
    if (result.terms.size() > kMostTerms) throw TooLarge();
    return result;
  }

  friend LinearSum operator+(const LinearSum& a, const LinearSum& b) { return add_scaled(a, b, 1); }
  friend LinearSum operator-(const LinearSum& a, const LinearSum& b) { return add_scaled(a, b, -1); }
  friend LinearSum operator*(const LinearSum& a, int64_t factor) { return add_scaled({}, a, factor); }
};

}  // namespace tileweave
