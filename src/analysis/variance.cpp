#include "analysis/variance.h"

#include <algorithm>

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::analysis {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

Variance::Variance(const KernelPlan& plan, std::function<bool(const Buffer&)> source_varies)
    : source_varies_(std::move(source_varies)), vars_{plan.thread} {
  size_t known = 0;
  while (known != vars_.size() + locals_.size()) {
    known = vars_.size() + locals_.size();
    propagate(plan.kernel.body, false, false);
  }
}

Variance Variance::among_threads(const KernelPlan& plan) {
  return {plan, [](const Buffer&) { return false; }};
}

bool Variance::varies(const Buffer& buffer) const {
  const Buffer& storage = storage_of(buffer);
  return locals_.contains(storage) || source_varies_(storage) || (storage->pointer && vars_.contains(storage->pointer));
}

bool Variance::varies(const Expr& expr) const {
  return contains(expr, [&](const Expr& part) {
    return (part->var && vars_.contains(part->var)) || (part->buffer && varies(part->buffer));
  });
}

bool Variance::has_divergent_jump(const Block& block) const {
  return std::any_of(block.begin(), block.end(), [&](const Stmt& stmt) {
    if (is_loop(stmt) || !escapes(stmt)) return false;
    bool found = diverges(stmt);
    for_each_block(stmt, [&](const Block& nested) { found = found || has_divergent_jump(nested); });
    return found;
  });
}

bool Variance::diverges(const Stmt& stmt) const {
  if (const auto* branch = stmt.as<ir::If>()) return varies(branch->condition);
  if (const auto* loop = stmt.as<ir::For>()) return varies(loop->extent) || has_divergent_jump(loop->body);
  if (const auto* loop = stmt.as<ir::While>()) return varies(loop->condition) || has_divergent_jump(loop->body);
  return stmt.is_collective() || stmt.is<layout::ThreadScope>();
}

void Variance::propagate(const Block& block, bool diverged, bool parallel) {
  for (const Stmt& stmt : block) {
    bool operands_vary = false;
    for_each_expr(stmt, [&](const Expr& expr) { operands_vary = operands_vary || varies(expr); });
    const bool is_plain = stmt.is<ir::Let>() || stmt.is<ir::Store>() || stmt.is<ir::For>();
    const bool splits = diverges(stmt);
    if (operands_vary || splits || !is_plain) {
      for (const ir::Var& var : bindings_of(stmt)) vars_.insert(var);
    }
    if (operands_vary || diverged || !is_plain) {
      ir::Effects effects;
      stmt.declare_effects(effects);
      for (const ir::Access& access : effects.accesses) {
        const Buffer& storage = storage_of(access.region.buffer);
        // Scalar code writes each thread's own copy of a fragment.
        const bool is_private = storage->scope == ir::Scope::Local ||
                                (storage->scope == ir::Scope::Fragment && stmt.is<ir::Store>() && !parallel);
        if (access.writes() && is_private) locals_.insert(storage);
      }
    }
    const auto* jump = stmt.as<ir::Jump>();
    if (jump != nullptr && jump->kind == ir::Jump::Kind::Return && diverged) returns_diverge_ = true;
    for_each_block(
        stmt, [&](const Block& nested) { propagate(nested, diverged || splits, parallel || stmt.is_collective()); });
  }
}

}  // namespace tileweave::analysis
