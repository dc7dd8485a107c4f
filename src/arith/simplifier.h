#pragma once

#include <optional>
#include <unordered_map>

#include "arith/rebuild.h"

namespace tileweave::arith {

/// The types whose arithmetic is taken not to overflow.
inline bool is_index(DType type) { return type == kInt32 || type == kInt64; }
/// The types whose values have a normal form.
inline bool is_integral(DType type) { return type.lanes == 1 && (type.is_int() || type.is_bool()); }

/// Takes expressions to normal form and back under one body of knowledge, and remembers the results.
class Simplifier {
 public:
  /// With `transparent`, it prepares code for emission: named values keep their names, and what is known of them comes
  /// from that other simplifier. Both arguments must outlive it.
  explicit Simplifier(const Knowledge& known, Simplifier* transparent = nullptr)
      : known_(known), algebra_(known), transparent_(transparent) {}

  /// `expr` is integral.
  const Sum& normal_form(const ir::Expr& expr);
  ir::Expr simplify(const ir::Expr& expr);
  Rebuilder rebuilder_for(const ir::Expr& expr);

  /// Adds to `target` what follows from `condition` having the value `truth`.
  void learn(Knowledge& target, const ir::Expr& condition, bool truth);

 private:
  struct Hash {
    size_t operator()(const ir::Expr& expr) const { return expr->hash; }
  };
  struct Equal {
    bool operator()(const ir::Expr& a, const ir::Expr& b) const { return ir::equal(a, b); }
  };
  template <class Value>
  using Memo = std::unordered_map<ir::Expr, Value, Hash, Equal>;

  /// A simplified expression, with what is known of it if it is integral.
  struct Outcome {
    ir::Expr expr;
    Interval range;
    int64_t divisor = 1;
  };

  // In normal_form.cpp.
  Sum normalize(const ir::Expr& expr);
  std::optional<Sum> exact_value(const ir::Expr& expr);
  std::optional<Sum> binary_value(const ir::Expr& expr);
  Sum variable(const ir::Expr& expr);
  Sum choice(const ir::Expr& expr);
  Sum opaque(const ir::Expr& expr);
  Sum leaf(const Outcome& outcome) const;
  const Binding* binding_of(const ir::Expr& expr) const;

  // In simplifier.cpp.
  ir::Expr rewrite(const ir::Expr& expr);
  ir::Expr as_written(const ir::Expr& expr);
  void collect_witnesses(const ir::Expr& expr, std::vector<Witness>& witnesses);

  // In conditions.cpp.
  ir::Expr condition(const ir::Expr& expr);
  ir::Expr comparison(const ir::Expr& expr);
  ir::Expr connective(const ir::Expr& expr);
  std::optional<bool> decide(const ir::Expr& comparison);
  /// `expr` where it is evaluated only if `guard` has the value `truth`.
  Outcome guarded(const ir::Expr& expr, const ir::Expr& guard, bool truth);
  void learn_comparison(Knowledge& target, const ir::Expr& comparison, bool truth);

  const Knowledge& known_;
  Algebra algebra_;
  Simplifier* transparent_;
  Memo<Sum> sums_;
  Memo<ir::Expr> simplified_;
};

}  // namespace tileweave::arith
