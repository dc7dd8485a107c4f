#include <set>

#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

class ConditionFolder {
 public:
  explicit ConditionFolder(const ir::Kernel& kernel) : exact_(kernel.block_index.begin(), kernel.block_index.end()) {}

  Block fold(const Block& block, Site site) {
    Block result;
    for (const Stmt& stmt : block) {
      note_bindings(stmt, site);
      const auto* branch = stmt.as<ir::If>();
      if (const std::optional<bool> taken = branch != nullptr ? decide(branch->condition, site) : std::nullopt) {
        append(result, fold(*taken ? branch->then : branch->otherwise, site));
        continue;
      }
      const Stmt own = map_exprs(stmt, [&](const Expr& root) { return fold_selects(root, site); });
      result.push_back(
          map_blocks(own, site, [&](const Block& nested, const Site& inner) { return fold(nested, inner); }));
      site.step_over(stmt);
    }
    return result;
  }

 private:
  Expr fold_selects(const Expr& root, const Site& site) const {
    return transform(root, [&](const Expr& expr) {
      const std::optional<bool> taken = expr->op == ir::Op::Select ? decide(expr->args[0], site) : std::nullopt;
      return taken ? expr->args[*taken ? 1 : 2] : expr;
    });
  }

  std::optional<bool> decide(const Expr& condition, const Site& site) const {
    if (condition->type != kBool || !is_exact(condition, site.facts)) return std::nullopt;
    const std::optional<int64_t> value = as_int(site.facts.simplify(condition));
    return value ? std::optional(*value != 0) : std::nullopt;
  }

  void note_bindings(const Stmt& stmt, const Site& site) {
    bool exact = stmt.is<ir::Let>() || stmt.is<ir::For>() || stmt.is<ir::Parallel>();
    for_each_expr(stmt, [&](const Expr& expr) { exact = exact && is_exact(expr, site.facts); });
    if (!exact) return;
    for (const ir::Var& var : bindings_of(stmt)) exact_.insert(var);
  }

  /// Whether it is arithmetic on indices that cannot overflow. Facts take integers to be unbounded, but data wraps.
  bool is_exact(const Expr& expr, const arith::Facts& facts) const {
    constexpr int64_t kLargest = 1 << 30;
    const auto is_data = [&](const Expr& part) {
      return part->buffer || (part->var && !exact_.contains(part->var)) ||
             (part->type != kBool && part->type != kInt32 && part->type != kInt64);
    };
    const auto is_large = [&](const Expr& part) {
      return part->type != kBool && !facts.interval(part).within(-kLargest, kLargest);
    };
    return !contains(expr, is_data) && !contains(expr, is_large);
  }

  std::set<ir::Var> exact_;
};

}  // namespace

void fold_conditions(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = ConditionFolder(unit.kernel).fold(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
