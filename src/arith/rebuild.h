#pragma once

#include <functional>
#include <optional>

#include "arith/algebra.h"

namespace tileweave::arith {

/// A value that the original expression computes in `type`, and that is therefore known to fit it.
struct Witness {
  const Sum* sum;
  DType type;
};

/// Turns sums back into int32 or int64 expressions.
///
/// A normal form may have steps that the original lacked: `(a - b) * 64` becomes `a * 64 - b * 64`. So every step must
/// be shown to fit its type, by intervals or by lying between values of the original. If one is not, the result is
/// empty.
class Rebuilder {
 public:
  /// `find_witnesses` is called at most once, and only if intervals do not suffice.
  Rebuilder(const Knowledge& known, bool for_emission, std::function<std::vector<Witness>()> find_witnesses)
      : known_(known), for_emission_(for_emission), find_witnesses_(std::move(find_witnesses)) {}

  ir::Expr sum(const Sum& value, DType type);
  ir::Expr atom(const Atom& value, DType type);

 private:
  bool fits(const Sum& value, DType type);
  ir::Expr term_by_term(const Sum& value, DType type);
  ir::Expr product(const Atom& value, DType type);
  ir::Expr with_shared_factor(const Sum& value, DType type);
  ir::Expr with_narrow_part(const Sum& value);
  /// `value`, given `part` as the expression `built`.
  ir::Expr complete(const Sum& value, const Sum& part, const ir::Expr& built, bool part_first);

  const Knowledge& known_;
  bool for_emission_;
  std::function<std::vector<Witness>()> find_witnesses_;
  std::optional<std::vector<Witness>> witnesses_;
};

/// `a / b` or `a % b`, rounding down, by the operation that costs the GPU least.
ir::Expr cheapest_division(ir::Op op, const ir::Expr& a, const ir::Expr& b, bool non_negative);

}  // namespace tileweave::arith
