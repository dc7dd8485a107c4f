#include "compiler/access_conditions.h"

#include <algorithm>
#include <functional>

#include "ir/control.h"
#include "ir/visit.h"

namespace tileweave::compiler {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Op;

// Beyond these, a condition counts as true, so that plans stay small.
constexpr int kMostNodes = 128;
constexpr size_t kMostPaths = 32;

bool never_wraps(DType type) { return type == kInt32 || type == kInt64; }

/// Whether the launcher has this operation, and gets the device's result from it.
bool is_exact_at_launch(const Expr& expr) {
  if (expr->type.lanes != 1 || expr->type == kUInt64 || !(expr->type.is_int() || expr->type.is_bool())) return false;
  switch (expr->op) {
    case Op::IntConstant:
    case Op::Variable:
    case Op::Min:
    case Op::Max:
    case Op::BitAnd:
    case Op::BitOr:
    case Op::BitXor:
    case Op::ShiftRight:
    case Op::Equal:
    case Op::NotEqual:
    case Op::Less:
    case Op::LessEqual:
    case Op::And:
    case Op::Or:
    case Op::Not:
    case Op::Select: return true;
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::FloorDiv:
    case Op::FloorMod:
    case Op::TruncDiv:
    case Op::TruncMod:
    case Op::Neg: return never_wraps(expr->type);
    case Op::Cast: return never_wraps(expr->type) && expr->args[0]->type.bits() < expr->type.bits();
    default: return false;
  }
}

/// Forwards a statement's own expressions and buffers.
struct Members final : ir::Fields {
  std::function<void(const Expr&)> on_expr;
  std::function<void(const Buffer&)> on_buffer;

  void expr(std::string_view /*name*/, Expr& value) override {
    if (value) on_expr(value);
  }
  void buffer(std::string_view /*name*/, Buffer& value) override {
    if (value) on_buffer(value);
  }
  void binding(std::string_view /*name*/, ir::Var& /*value*/) override {}
  void block(std::string_view /*name*/, ir::Block& /*value*/) override {}
};

}  // namespace

void AccessConditions::add(const ir::Kernel& kernel, const ir::Block& body, std::map<Buffer, Buffer> stands_for) {
  stands_for_ = std::move(stands_for);
  lets_.clear();
  // A branch around a kernel empties its grid.
  const Expr& blocks = kernel.grid[0];
  const bool may_be_skipped = blocks->op == Op::Select && is_int(blocks->args[2], 0);
  const Expr always = ir::bool_constant(true);
  visit(body, may_be_skipped ? within(always, blocks->args[0], true) : always);
}

Expr AccessConditions::of(const Buffer& tensor) const {
  Expr any = ir::bool_constant(false);
  if (const auto found = paths_.find(tensor); found != paths_.end()) {
    for (const Expr& path : found->second) any = logical_or(any, path);
  }
  return any;
}

void AccessConditions::visit(const ir::Block& block, const Expr& path) {
  Members members;
  members.on_expr = [&](const Expr& expr) { visit(expr, path); };
  members.on_buffer = [&](const Buffer& buffer) { note(buffer, path); };
  for (const ir::Stmt& stmt : block) {
    stmt.inspect(members);
    if (const auto* let = stmt.as<ir::Let>()) {
      lets_[let->var] = let->value;
    } else if (const auto* branch = stmt.as<ir::If>()) {
      visit(branch->then, within(path, branch->condition, true));
      if (!branch->otherwise.empty()) visit(branch->otherwise, within(path, branch->condition, false));
    } else {
      for_each_block(stmt, [&](const ir::Block& nested) { visit(nested, path); });
    }
  }
}

void AccessConditions::visit(const Expr& expr, const Expr& path) {
  if (expr->buffer) note(expr->buffer, path);
  for (size_t operand = 0; operand < expr->args.size(); ++operand) {
    const std::optional<bool> when = evaluated_when(expr, operand);
    visit(expr->args[operand], when ? within(path, expr->args[0], *when) : path);
  }
}

void AccessConditions::note(const Buffer& buffer, const Expr& path) {
  if (buffer->scope != ir::Scope::Global) return;
  const Buffer storage = storage_of(buffer);
  const auto original = stands_for_.find(storage);
  std::vector<Expr>& paths = paths_[original == stands_for_.end() ? storage : original->second];
  if (std::ranges::any_of(paths, [&](const Expr& known) { return is_int(known, 1) || equal(known, path); })) return;
  if (is_int(path, 1) || paths.size() == kMostPaths) {
    paths = {ir::bool_constant(true)};
  } else {
    paths.push_back(path);
  }
}

Expr AccessConditions::within(const Expr& path, const Expr& condition, bool value) const {
  int budget = kMostNodes;
  return logical_and(path, implied(condition, value, budget));
}

Expr AccessConditions::implied(const Expr& condition, bool value, int& budget) const {
  if (condition->type != kBool || --budget < 0) return ir::bool_constant(true);
  if (condition->op == Op::Not) return implied(condition->args[0], !value, budget);
  if (condition->var && lets_.contains(condition->var)) return implied(lets_.at(condition->var), value, budget);
  const bool is_conjunction = condition->op == Op::And || condition->op == Op::BitAnd;
  if (is_conjunction || condition->op == Op::Or || condition->op == Op::BitOr) {
    const Expr first = implied(condition->args[0], value, budget);
    const Expr second = implied(condition->args[1], value, budget);
    return is_conjunction == value ? logical_and(first, second) : logical_or(first, second);
  }
  const Expr known = at_launch(condition, budget);
  if (!known) return ir::bool_constant(true);
  return value ? known : logical_not(known);
}

Expr AccessConditions::at_launch(const Expr& expr, int& budget) const {
  if (--budget < 0 || !is_exact_at_launch(expr)) return {};
  if (expr->var && !known_.contains(expr->var))
    return lets_.contains(expr->var) ? at_launch(lets_.at(expr->var), budget) : Expr();
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) {
    if (!args.emplace_back(at_launch(arg, budget))) return {};
  }
  return args.empty() ? expr : with_args(expr, std::move(args));
}

}  // namespace tileweave::compiler
