#include <map>
#include <unordered_set>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"
#include "ir/widen.h"
#include "passes/passes.h"

/// The simplifier and NVRTC both take signed arithmetic not to overflow, and would turn `x * 1000003 % 7` into
/// `x * 4 % 7`. Hashes and checksums overflow on purpose, so arithmetic on data is done in the unsigned type.
///
/// Positions keep their signed form, which is what lets guards and addresses be simplified. They are the indices,
/// whatever those are made of, and sums of those. widen-indices has seen to it that they do not overflow.
namespace tileweave::passes {
namespace {

using ir::Op;

/// Whether the low bits of its result depend only on the low bits of its operands, and it is signed.
bool can_wrap(const Expr& expr) {
  const bool is_ring = expr->op == Op::Add || expr->op == Op::Sub || expr->op == Op::Mul || expr->op == Op::Neg;
  return is_ring && expr->type.is_signed_int() && expr->type.scalar_bits() >= 32;
}

/// Whether the expressions of `stmt`, subscripts aside, are values rather than positions.
bool computes_values(const Stmt& stmt) {
  return stmt.is<ir::Let>() || stmt.is<ir::Store>() || stmt.is<ir::If>() || stmt.is<ir::While>() ||
         stmt.is<ir::Assert>() || stmt.is<ir::Atomic>() || stmt.is<ir::WarpExchange>() || stmt.is<ir::ExternCall>() ||
         stmt.is<ir::Print>();
}

class Wrapping {
 public:
  explicit Wrapping(const Block& body) {
    ir::walk(body, [&](const Stmt& stmt) { find_positions(stmt); });
  }

  Block rewritten(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      result.push_back(with_own_values_wrapped(
          map_blocks(stmt, site, [&](const Block& nested, const Site& inside) { return rewritten(nested, inside); }),
          site));
      site.step_over(result.back());
    }
    return result;
  }

 private:
  struct Value {
    Expr expr;
    bool is_data = false;
  };

  void find_positions(const Stmt& stmt) {
    if (const auto* let = stmt.as<ir::Let>()) definitions_.emplace(let->var, let->value);
    const auto add_subscripts = [&](const Buffer& buffer, const std::vector<Expr>& indices) {
      for (const Expr& index : indices) add_position(index);
      for (const Expr& size : buffer->shape) add_position(size);
    };
    ir::Effects own;
    stmt.declare_effects(own);
    for (const ir::Access& access : own.accesses) add_subscripts(access.region.buffer, access.region.origin);
    for_each_expr(stmt, [&](const Expr& root) {
      if (!computes_values(stmt)) add_position(root);
      walk(root, [&](const Expr& part) {
        if (part->buffer) add_subscripts(part->buffer, part->args);
      });
    });
  }

  void add_position(const Expr& expr) {
    if (as_int(expr) || !positions_.insert(expr).second) return;
    for (const Expr& operand : expr->args) add_position(operand);
    if (!expr->var) return;
    for (auto [entry, end] = definitions_.equal_range(expr->var); entry != end; ++entry) add_position(entry->second);
  }

  Stmt with_own_values_wrapped(const Stmt& stmt, const Site& site) {
    if (!computes_values(stmt)) return stmt;
    if (const auto* let = stmt.as<ir::Let>()) {
      const Value value = wrapped(let->value, site.facts);
      is_data_[let->var] = value.is_data;
      return {stmt.location(), ir::Let{let->var, value.expr}};
    }
    return map_exprs(stmt, [&](const Expr& value) { return wrapped(value, site.facts).expr; });
  }

  Value wrapped(const Expr& expr, const arith::Facts& facts) const {
    if (positions_.contains(expr)) return {expr};
    if (expr->buffer) return {expr, true};
    if (expr->var) return {expr, holds_data(expr->var, facts)};

    std::vector<Expr> operands;
    bool is_data = false;
    for (const Expr& operand : expr->args) {
      const Value value = wrapped(operand, facts);
      operands.push_back(value.expr);
      is_data |= value.is_data;
    }
    const Expr same = with_args(expr, operands);
    if (!can_wrap(expr) || (!is_data && expr->op != Op::Mul)) return {same, is_data};

    // A product of positions is a hash if it goes well beyond the sum of a few.
    const arith::Interval range = expr->type.lanes == 1 ? facts.interval(same) : arith::Interval{};
    if (holds(expr->type.element(), range) || (!is_data && range.within(-ir::kFar, ir::kFar))) return {same, is_data};
    return {cast(expr->type, in_unsigned_type(same)), true};
  }

  /// A parameter, or the result of a statement, may be anything. Loop and launch indices have bounds.
  bool holds_data(const ir::Var& var, const arith::Facts& facts) const {
    if (const auto named = is_data_.find(var); named != is_data_.end()) return named->second;
    return !var->type.is_signed_int() || var->type.lanes > 1 || facts.interval(var).min < 0;
  }

  static Expr in_unsigned_type(const Expr& expr) {
    ir::ExprNode node = *expr;
    node.type = (expr->type.scalar_bits() == 32 ? kUInt32 : kUInt64).with_lanes(expr->type.lanes);
    for (Expr& operand : node.args) {
      const bool was_unsigned = operand->op == Op::Cast && operand->args[0]->type == node.type;
      operand = was_unsigned ? operand->args[0] : cast(node.type, operand);
    }
    return Expr(std::move(node));
  }

  struct Hash {
    size_t operator()(const Expr& expr) const { return expr->hash; }
  };
  struct Equal {
    bool operator()(const Expr& a, const Expr& b) const { return equal(a, b); }
  };

  std::multimap<ir::Var, Expr> definitions_;
  std::unordered_set<Expr, Hash, Equal> positions_;
  std::map<ir::Var, bool> is_data_;
};

}  // namespace

void wrap_arithmetic(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = Wrapping(unit.kernel.body).rewritten(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
