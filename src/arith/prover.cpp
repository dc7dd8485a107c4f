#include "arith/prover.h"

#include <algorithm>
#include <numeric>

#include "support/math.h"

namespace tileweave::arith {
namespace {

using ir::Op;

constexpr int kMostSteps = 24;

/// Whether `test` holds for `atom` or for any atom inside it.
template <class Test>
bool any_part(const AtomNode& atom, const Test& test) {
  if (test(atom)) return true;
  for (const Sum& operand : atom.operands) {
    for (const Term& term : operand.terms) {
      if (any_part(*term.atom, test)) return true;
    }
  }
  return false;
}

bool share_a_leaf(const AtomNode& a, const AtomNode& b) {
  return any_part(
      a, [&](const AtomNode& x) { return x.leaf && any_part(b, [&](const AtomNode& y) { return same(x, y); }); });
}

Sum without_names(const Sum& sum) {
  Sum result = sum;
  for (const Term& term : sum.terms) {
    if (term.atom->leaf && !term.atom->operands.empty()) result = replace(result, term, term.atom->operands[0]);
  }
  return result;
}

class Search {
 public:
  explicit Search(const Knowledge& known) : known_(known) {}

  /// Breadth first, so that a short proof is never lost behind a long dead end.
  bool proves(const Sum& sum) {
    std::vector<Sum> goals;
    if (settles(without_names(sum), goals)) return true;
    for (size_t next = 0; next < goals.size() && steps_++ < kMostSteps; ++next) {
      const Sum goal = goals[next];
      for (const Term& term : goal.terms) {
        for (const Sum& fact : facts_about(term)) {
          if (settles(cancel(goal, term, fact), goals)) return true;
        }
        if (proves_both_cases(goal, term)) return true;
      }
    }
    return false;
  }

 private:
  /// Whether intervals prove `goal`. If they leave it open, it joins `goals`.
  bool settles(const Sum& goal, std::vector<Sum>& goals) const {
    Sum core(goal.constant);
    Interval range{0, 0};
    int64_t divisor = 0;
    for (const Term& term : goal.terms) {
      const Record* record = known_.find(*term.atom);
      const Interval values =
          (record ? intersect(record->range, term.atom->range) : term.atom->range) * term.coefficient;
      if (is_independent(term, goal)) {
        if (values.min == Interval::kNoMin) return false;
        core.constant = (Sum(core.constant) + values.min).constant;
        continue;
      }
      core.terms.push_back(term);
      range = range + values;
      const int64_t latest = record ? product_divisor(std::abs(term.coefficient), record->divisor) : 1;
      divisor = std::gcd(divisor, std::max(divisor_of(term), latest));
    }
    if (core.is_constant()) return core.constant >= 0;
    // The terms move in steps of `divisor`, so the constant may grow to just below the next step.
    core.constant += divisor - 1 - floor_mod(core.constant, divisor);
    range = range + Interval{core.constant, core.constant};
    if (range.min >= 0) return true;
    core = divide_terms(core, common_coefficient(core));
    const auto is_core = [&](const Sum& other) { return compare(other, core) == 0; };
    if (range.max >= 0 && std::none_of(goals.begin(), goals.end(), is_core)) goals.push_back(std::move(core));
    return false;
  }

  /// Nothing ties such a term to the others, so it may as well take its least value.
  bool is_independent(const Term& term, const Sum& goal) const {
    const auto is_related = [&](const AtomNode& part) {
      const Record* record = known_.find(part);
      return record && record->is_related;
    };
    const auto is_tied = [&](const Term& other) { return &other != &term && share_a_leaf(*term.atom, *other.atom); };
    return !any_part(*term.atom, is_related) && std::none_of(goal.terms.begin(), goal.terms.end(), is_tied);
  }

  /// Sums that are not negative and hold the atom with the same sign as `term` does.
  std::vector<Sum> facts_about(const Term& term) const {
    const AtomNode& atom = *term.atom;
    const bool positive = term.coefficient > 0;
    std::vector<Sum> facts;
    if (const Record* record = known_.find(atom)) {
      for (const auto& fact : record->non_negative) {
        if ((coefficient_of(*fact, atom) > 0) == positive) facts.push_back(*fact);
      }
    }
    if (atom.leaf) return facts;
    const Sum self(term.atom);
    const Sum left = without_names(atom.operands[0]);
    const Sum right = without_names(atom.operands[1]);
    if (const int64_t step = atom.constant_divisor(Op::FloorDiv)) {
      facts.push_back(positive ? self * step + (step - 1) - left : left - self * step);
    } else if (atom.is(positive ? Op::Max : Op::Min)) {
      for (const Sum& operand : {left, right}) facts.push_back(positive ? self - operand : operand - self);
    } else if ((atom.is(Op::FloorMod) || atom.is(Op::FloorDiv)) && !positive && rough_range(right).min >= 0) {
      if (atom.is(Op::FloorMod) && !right.is_constant()) facts.push_back(right - 1 - self);
      if (rough_range(left).min >= 0) facts.push_back(left - self);
    }
    return facts;
  }

  static Sum cancel(const Sum& goal, const Term& term, const Sum& fact) {
    const int64_t own = std::abs(coefficient_of(fact, *term.atom));
    if (own == 0) return goal;
    const int64_t common = std::gcd(own, term.coefficient);
    const int64_t scale = own / common;
    return add_scaled(goal * scale + (scale - 1), fact, -std::abs(term.coefficient) / common);
  }

  /// A minimum is at least some value only if both of its operands are.
  bool proves_both_cases(const Sum& goal, const Term& term) {
    if (!term.atom->is(term.coefficient > 0 ? Op::Min : Op::Max)) return false;
    return proves(replace(goal, term, term.atom->operands[0])) && proves(replace(goal, term, term.atom->operands[1]));
  }

  const Knowledge& known_;
  int steps_ = 0;
};

}  // namespace

bool proves_non_negative(const Knowledge& known, const Sum& sum) {
  const Interval range = rough_range(sum);
  if (range.min >= 0 || range.max < 0) return range.min >= 0;
  try {
    return Search(known).proves(sum);
  } catch (const TooLarge&) {
    return false;
  }
}

}  // namespace tileweave::arith
