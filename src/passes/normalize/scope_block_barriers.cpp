#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// `dependent` collects the serials of the variables and local buffers that depend on the block index.
Block scoped(const Block& block, bool is_conditional, std::set<uint64_t>& dependent) {
  const auto is_dependent = [&](const Expr& part) {
    return part->buffer ? dependent.contains(part->buffer->serial) : part->var && dependent.contains(part->var->serial);
  };
  Block result;
  for (const Stmt& stmt : block) {
    if (const auto* barrier = stmt.as<ir::BlocksBarrier>()) {
      append(result, is_conditional ? barrier->one_block : barrier->all_blocks);
      continue;
    }
    bool depends = false;
    for_each_expr(stmt, [&](const Expr& root) { depends = depends || contains(root, is_dependent); });
    if (depends) {
      for (const ir::Var& var : bindings_of(stmt)) dependent.insert(var->serial);
      const auto* store = stmt.as<ir::Store>();
      if (store != nullptr && store->buffer->scope == Scope::Local) dependent.insert(store->buffer->serial);
    }
    const auto inside = [&](const Block& nested) { return scoped(nested, is_conditional || depends, dependent); };
    result.push_back(map_blocks(stmt, inside));
  }
  return result;
}

}  // namespace

void scope_block_barriers(CompilationUnit& unit, const Setup& /*setup*/) {
  std::set<uint64_t> dependent;
  for (const ir::Var& index : unit.kernel.block_index) dependent.insert(index->serial);
  unit.kernel.body = scoped(unit.kernel.body, false, dependent);
}

}  // namespace tileweave::passes
