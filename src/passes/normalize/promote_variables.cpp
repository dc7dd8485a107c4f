#include <algorithm>

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// Facts take the integers behind a name to be unbounded, but a variable that holds a hash must wrap.
bool may_overflow(const Expr& value, const arith::Facts& facts) {
  constexpr int64_t kLargest = 1 << 30;
  return contains(value, [&](const Expr& part) {
    const bool grows = part->op == ir::Op::Mul || part->op == ir::Op::ShiftLeft;
    return grows && part->type.is_signed_int() && !facts.interval(part).within(-kLargest, kLargest);
  });
}

/// Replaces each store to one of `variables` with a name, and each read that is sure to follow that store.
class Promoter {
 public:
  explicit Promoter(std::set<Buffer> variables) : variables_(std::move(variables)) {}

  Block promote(const Block& block, Site site, std::map<Buffer, Expr> values = {}) {
    Block result;
    for (const Stmt& stmt : block) {
      const auto* store = stmt.as<ir::Store>();
      if (store != nullptr && variables_.contains(store->buffer)) {
        const ir::Let name{ir::make_var(store->buffer->name, store->value->type), read(store->value, values)};
        if (may_overflow(name.value, site.facts)) unpromotable_.insert(store->buffer);
        values[store->buffer] = name.var;
        site.step_over(result.emplace_back(stmt.location(), name));
        continue;
      }
      const ir::Effects effects = effects_of(stmt);
      const std::map<Buffer, Expr> before = values;
      std::erase_if(values, [&](const auto& entry) { return effects.writes(entry.first); });
      const std::map<Buffer, Expr>& inside = stmt.is<ir::If>() ? before : values;
      ir::Effects own;
      stmt.declare_effects(own);
      for (const ir::Access& access : own.accesses) unpromotable_.insert(access.region.buffer);
      result.push_back(
          map_blocks(map_exprs(stmt, [&](const Expr& expr) { return read(expr, inside); }), site,
                     [&](const Block& nested, const Site& start) { return promote(nested, start, inside); }));
      site.step_over(result.back());
    }
    return result;
  }

  /// Those for which the result is wrong.
  const std::set<Buffer>& unpromotable() const { return unpromotable_; }

 private:
  Expr read(const Expr& root, const std::map<Buffer, Expr>& values) {
    return transform(root, [&](const Expr& expr) {
      if (!expr->buffer || !variables_.contains(expr->buffer)) return expr;
      const auto value = values.find(expr->buffer);
      if (value != values.end() && value->second->type == expr->type) return value->second;
      unpromotable_.insert(expr->buffer);
      return expr;
    });
  }

  std::set<Buffer> variables_, unpromotable_;
};

}  // namespace

void promote_variables(CompilationUnit& unit, const Setup& /*setup*/) {
  Block& body = unit.kernel.body;
  std::set<Buffer> variables = buffers_of(body);
  std::erase_if(variables, [exposed = analysis::exposed_buffers(body)](const Buffer& buffer) {
    const bool is_index = buffer->dtype == kInt32 || buffer->dtype == kInt64 || buffer->dtype == kBool;
    return buffer->scope != Scope::Local || !is_index || !analysis::is_cell(buffer) || exposed.contains(buffer);
  });
  // A variable that stays is an unknown to the others, some of which may then overflow.
  while (!variables.empty()) {
    Promoter promoter(variables);
    Block promoted = promoter.promote(body, Site::at_start(unit));
    if (std::erase_if(variables, [&](const Buffer& each) { return promoter.unpromotable().contains(each); }) > 0)
      continue;
    body = std::move(promoted);
    return;
  }
}

}  // namespace tileweave::passes
