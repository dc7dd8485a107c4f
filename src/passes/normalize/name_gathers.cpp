#include <algorithm>
#include <utility>

#include "ir/annotations.h"
#include "ir/control.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// Up to this depth an index is written out, so that later passes can see what it loads.
constexpr int kDeepestUnnamed = 2;

bool is_in_memory(const Expr& expr) {
  return expr->buffer && (expr->buffer->scope == Scope::Global || expr->buffer->scope == Scope::Shared);
}

/// How many accesses to memory are nested in each other's indices: two in `x[rows[i]]`.
int gather_depth(const Expr& expr) {
  int depth = 0;
  for (const Expr& arg : expr->args) depth = std::max(depth, gather_depth(arg));
  return depth + (is_in_memory(expr) ? 1 : 0);
}

class Namer {
 public:
  explicit Namer(Location at) : at_(std::move(at)) {}

  /// `expr`, which is evaluated only if `reached`, with a name for each index that loads.
  Expr flatten(const Expr& expr, const Expr& reached) {
    std::vector<Expr> args = expr->args;
    for (size_t i = 0; i < args.size(); ++i) {
      const std::optional<bool> when = evaluated_when(expr, i);
      if (!when) {
        args[i] = flatten(args[i], reached);
        if (is_in_memory(expr) && gather_depth(args[i]) > 0)
          args[i] = named("index", select(reached, args[i], ir::constant(args[i]->type, 0)));
      } else if (gather_depth(args[i]) > 1) {
        args[0] = named("test", logical_and(reached, args[0]));
        args[i] = flatten(args[i], *when ? args[0] : named("test", logical_and(reached, logical_not(args[0]))));
      }
    }
    return with_args(expr, std::move(args));
  }

  Block lets() && { return std::move(lets_); }

 private:
  Expr named(const std::string& name, const Expr& value) {
    const ir::Var var = ir::make_var(name, value->type);
    lets_.emplace_back(at_, ir::Let{var, value});
    return var;
  }

  Location at_;
  Block lets_;
};

std::optional<Block> with_named_gathers(const Stmt& stmt) {
  // These are never evaluated where they stand.
  if (stmt.is<ir::Assume>() || stmt.is<ir::Yield>()) return std::nullopt;
  const Location& at = stmt.location();
  Namer namer(at);
  const Stmt flat = map_exprs(stmt, [&](const Expr& expr) {
    return gather_depth(expr) > kDeepestUnnamed ? namer.flatten(expr, ir::bool_constant(true)) : expr;
  });
  Block block = std::move(namer).lets();
  if (block.empty()) return std::nullopt;
  const auto* loop = flat.as<ir::While>();
  if (loop == nullptr) {
    block.push_back(flat);
    return block;
  }
  block.emplace_back(at, ir::If{logical_not(loop->condition), {{at, ir::Jump{ir::Jump::Kind::Break}}}});
  append(block, loop->body);
  return Block{{at, ir::While{ir::bool_constant(true), block}}};
}

}  // namespace

void name_gathers(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = ir::rewrite(unit.kernel.body, with_named_gathers);
}

}  // namespace tileweave::passes
