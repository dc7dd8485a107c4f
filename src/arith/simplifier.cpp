#include "arith/simplifier.h"

#include "arith/prover.h"
#include "ir/visit.h"

namespace tileweave::arith {
namespace {

using ir::Expr;
using ir::Op;

constexpr size_t kMostWitnesses = 48;

}  // namespace

Expr Simplifier::simplify(const Expr& expr) {
  if (expr->args.empty() && !(expr->var && is_integral(expr->type))) return expr;
  if (const auto found = simplified_.find(expr); found != simplified_.end()) return found->second;
  Expr result = rewrite(expr);
  if (ir::equal(result, expr)) result = expr;
  simplified_.emplace(expr, result);
  return result;
}

Expr Simplifier::rewrite(const Expr& expr) {
  const DType type = expr->type;
  if (type == kBool) return condition(expr);
  if (!is_integral(type)) return as_written(expr);
  const Sum& sum = normal_form(expr);
  if (sum.is_constant()) return ir::int_constant(type, sum.constant);
  if (const AtomNode* atom = as_atom(sum); atom && atom->leaf && atom->leaf->type == type) return atom->leaf;
  try {
    if (Expr rebuilt = is_index(type) ? rebuilder_for(expr).sum(sum, type) : Expr()) return rebuilt;
  } catch (const TooLarge&) {
    return as_written(expr);
  }
  return as_written(expr);
}

/// The same operation on simplified operands, which is always safe.
Expr Simplifier::as_written(const Expr& expr) {
  if (const Binding* binding = transparent_ ? nullptr : binding_of(expr)) return simplify(binding->value);
  if (expr->op == Op::Select && expr->args[0]->type == kBool) {
    const Expr test = simplify(expr->args[0]);
    if (as_int(test)) return simplify(expr->args[test->int_value != 0 ? 1 : 2]);
    const Expr yes = guarded(expr->args[1], expr->args[0], true).expr;
    const Expr no = guarded(expr->args[2], expr->args[0], false).expr;
    return ir::equal(yes, no) ? yes : ir::with_args(expr, {test, yes, no});
  }
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(simplify(arg));
  if (transparent_ && expr->op == Op::Cast && expr->type == kBFloat16 && is_integral(args[0]->type)) {
    // From a wide integer this would take care not to round twice.
    constexpr int64_t kExactInFloat32 = 1 << 24;
    const bool is_small = rough_range(normal_form(expr->args[0])).within(-kExactInFloat32, kExactInFloat32);
    if (is_small) args[0] = ir::cast(kFloat32, args[0]);
  }
  if (!is_integral(expr->type)) return ir::with_args(expr, std::move(args));
  if (transparent_ && (expr->op == Op::FloorDiv || expr->op == Op::FloorMod)) {
    const auto is_non_negative = [&](int i) { return proves_non_negative(known_, normal_form(expr->args[i])); };
    return cheapest_division(expr->op, args[0], args[1], is_non_negative(0) && is_non_negative(1));
  }
  if (expr->op >= Op::Add && expr->op <= Op::Mul) return ir::binary(expr->op, args[0], args[1]);
  return ir::with_args(expr, std::move(args));
}

Rebuilder Simplifier::rebuilder_for(const Expr& expr) {
  return {known_, transparent_ != nullptr, [this, &expr] {
            std::vector<Witness> witnesses;
            collect_witnesses(expr, witnesses);
            return witnesses;
          }};
}

void Simplifier::collect_witnesses(const Expr& expr, std::vector<Witness>& witnesses) {
  if (!is_index(expr->type) || as_int(expr) || witnesses.size() >= kMostWitnesses) return;
  witnesses.push_back({&normal_form(expr), expr->type});
  if (const Binding* binding = transparent_ ? nullptr : binding_of(expr)) collect_witnesses(binding->value, witnesses);
  if (expr->op == Op::Select) return;  // An arm that is not chosen may overflow.
  for (const Expr& arg : expr->args) collect_witnesses(arg, witnesses);
}

}  // namespace tileweave::arith
