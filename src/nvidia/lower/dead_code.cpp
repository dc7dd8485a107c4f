#include "nvidia/lower/dead_code.h"

#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::lower {
namespace {

using ir::Block;
using ir::Stmt;

struct Uses {
  std::set<ir::Var> vars;
  std::set<ir::Buffer> read;

  explicit Uses(const Block& block) {
    for (const ir::Buffer& buffer : buffers_of(block)) {
      if (storage_of(buffer)->pointer) vars.insert(storage_of(buffer)->pointer);
    }
    walk(block, [&](const Stmt& stmt) {
      // A variable that only feeds itself is still dead.
      const auto* store = stmt.as<ir::Store>();
      for_each_expr(stmt, [&](const ir::Expr& root) {
        walk(root, [&](const ir::Expr& expr) {
          if (expr->var) vars.insert(expr->var);
          if (expr->buffer && (store == nullptr || store->buffer != expr->buffer))
            read.insert(storage_of(expr->buffer));
        });
      });
    });
  }

  bool is_dead(const Stmt& stmt) const {
    if (const auto* let = stmt.as<ir::Let>()) return !vars.contains(let->var);
    if (const auto* branch = stmt.as<ir::If>()) return branch->then.empty() && branch->otherwise.empty();
    if (const auto* loop = stmt.as<ir::For>()) return loop->body.empty() || is_int(loop->extent, 0);
    const auto* store = stmt.as<ir::Store>();
    return store != nullptr && store->buffer->scope == ir::Scope::Local && !read.contains(storage_of(store->buffer));
  }
};

}  // namespace

Block remove_dead_code(Block block) {
  // What is left after a few rounds costs only some lines of text, and a long chain would make this quadratic.
  constexpr int kRounds = 4;
  bool changed = true;
  for (int round = 0; round < kRounds && changed; ++round) {
    const Uses uses(block);
    changed = false;
    block = rewrite(block, [&](const Stmt& stmt) -> std::optional<Block> {
      if (!uses.is_dead(stmt)) return std::nullopt;
      changed = true;
      return Block();
    });
  }
  return block;
}

}  // namespace tileweave::lower
