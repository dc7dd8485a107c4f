#include "nvidia/lower/table_reads.h"

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"

namespace tileweave::lower {
namespace {

using ir::Block;
using ir::Expr;
using ir::Stmt;

bool reads_table(const Stmt& stmt) {
  return stmt.is<ir::Let>() && contains(stmt.as<ir::Let>()->value, ir::reads_fixed_word);
}

Block with_invariants_ahead(const Stmt& loop) {
  std::multiset<ir::Var> bound;
  ir::walk({loop}, [&](const Stmt& stmt) {
    for (const ir::Var& var : bindings_of(stmt)) bound.insert(var);
  });
  const auto varies = [&](const Expr& part) {
    return (part->var && bound.contains(part->var)) || (part->buffer && !reads_fixed_word(part));
  };
  Block ahead;
  const Block rest = ir::rewrite({loop}, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* let = stmt.as<ir::Let>();
    if (let == nullptr || bound.count(let->var) > 1 || contains(let->value, varies)) return std::nullopt;
    bound.erase(let->var);
    ahead.push_back(stmt);
    return Block{};
  });
  append(ahead, rest);
  return ahead;
}

}  // namespace

Block hoist_table_reads(const Block& block) {
  return ir::rewrite(block, [](const Stmt& stmt) -> std::optional<Block> {
    const bool is_loop = stmt.is<ir::For>() || stmt.is<ir::While>();
    if (!is_loop || !ir::contains({stmt}, reads_table)) return std::nullopt;
    return with_invariants_ahead(stmt);
  });
}

}  // namespace tileweave::lower
