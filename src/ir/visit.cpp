#include "ir/visit.h"

#include <algorithm>

namespace tileweave::ir {
namespace {

/// Forwards the members that are set to whichever callbacks are given.
struct Callbacks final : Fields {
  std::function<void(Expr&)> on_expr;
  std::function<void(Buffer&)> on_buffer;
  std::function<void(Var&)> on_binding;
  std::function<void(Block&)> on_block;
  std::function<void(Region&)> on_region;

  void region(std::string_view name, Region& value) override {
    if (on_region && value) on_region(value);
    Fields::region(name, value);
  }
  void expr(std::string_view /*name*/, Expr& value) override {
    if (on_expr && value) on_expr(value);
  }
  void buffer(std::string_view /*name*/, Buffer& value) override {
    if (on_buffer && value) on_buffer(value);
  }
  void binding(std::string_view /*name*/, Var& value) override {
    if (on_binding && value) on_binding(value);
  }
  void block(std::string_view /*name*/, Block& value) override {
    if (on_block) on_block(value);
  }
};

/// Applies `fields` to every statement at any depth.
Block edit_all(const Block& block, Callbacks& fields) {
  const auto edit = [&fields](Block& nested) {
    for (Stmt& stmt : nested) stmt = stmt.edited(fields);
  };
  fields.on_block = edit;
  Block result = block;
  edit(result);
  return result;
}

void add_effects(const Stmt& stmt, Effects& effects) {
  for_each_expr(stmt, [&](const Expr& root) {
    walk(root, [&](const Expr& expr) {
      if (expr->op == Op::Load) effects.read(Region::element(expr->buffer, expr->args));
    });
  });
  stmt.declare_effects(effects);
  for_each_block(stmt, [&](const Block& block) {
    for (const Stmt& nested : block) add_effects(nested, effects);
  });
}

bool is_affected(const Buffer& buffer, const Substitution& values) {
  return mentions(buffer, [&](const Var& var) { return values.contains(var); });
}

Buffer with_values(const Buffer& buffer, const Substitution& values) {
  return respelled(buffer, [&](const Expr& size) { return substitute(size, values); });
}

}  // namespace

void walk(const Expr& expr, const std::function<void(const Expr&)>& visit) {
  visit(expr);
  for (const Expr& arg : expr->args) walk(arg, visit);
}

bool contains(const Expr& expr, const std::function<bool(const Expr&)>& test) {
  return test(expr) ||
         std::any_of(expr->args.begin(), expr->args.end(), [&](const Expr& arg) { return contains(arg, test); });
}

bool mentions(const Expr& expr, const std::function<bool(const Var&)>& test) {
  return contains(expr, [&](const Expr& part) {
    return (part->var && test(part->var)) || (part->buffer && mentions(part->buffer, test));
  });
}

bool mentions(const Buffer& buffer, const std::function<bool(const Var&)>& test) {
  return std::ranges::any_of(description_of(buffer), [&](const Expr& part) { return mentions(part, test); });
}

bool uses(const Expr& expr, const Var& var) {
  return mentions(expr, [&](const Var& other) { return other == var; });
}

bool has_load(const Expr& expr) {
  return contains(expr, [](const Expr& part) { return part->op == Op::Load; });
}

std::optional<bool> evaluated_when(const Expr& expr, size_t operand) {
  if (operand == 0 || (expr->op != Op::Select && expr->op != Op::And && expr->op != Op::Or)) return std::nullopt;
  return operand == 1 && expr->op != Op::Or;
}

Expr with_args(const Expr& expr, std::vector<Expr> args) {
  const auto same = [](const Expr& a, const Expr& b) { return a.same_node(b); };
  if (std::equal(args.begin(), args.end(), expr->args.begin(), expr->args.end(), same)) return expr;
  ExprNode node = *expr;
  node.args = std::move(args);
  return Expr(std::move(node));
}

Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& change) {
  if (expr->args.empty()) return change(expr);
  std::vector<Expr> args;
  args.reserve(expr->args.size());
  for (const Expr& arg : expr->args) args.push_back(transform(arg, change));
  return change(with_args(expr, std::move(args)));
}

void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit) {
  Callbacks fields;
  fields.on_expr = std::cref(visit);
  stmt.inspect(fields);
}

void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visit) {
  Callbacks fields;
  fields.on_block = std::cref(visit);
  stmt.inspect(fields);
}

std::vector<Var> bindings_of(const Stmt& stmt) {
  std::vector<Var> vars;
  Callbacks fields;
  fields.on_binding = [&](const Var& var) { vars.push_back(var); };
  stmt.inspect(fields);
  return vars;
}

Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& change) {
  Callbacks fields;
  fields.on_expr = [&](Expr& expr) { expr = change(expr); };
  return stmt.edited(fields);
}

Stmt map_regions(const Stmt& stmt, const std::function<void(Region&)>& change) {
  Callbacks fields;
  fields.on_region = std::cref(change);
  return stmt.edited(fields);
}

Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& change) {
  bool has_blocks = false;
  for_each_block(stmt, [&](const Block&) { has_blocks = true; });
  if (!has_blocks) return stmt;
  Callbacks fields;
  fields.on_block = [&](Block& block) { block = change(block); };
  return stmt.edited(fields);
}

Stmt without_blocks(const Stmt& stmt) {
  return map_blocks(stmt, [](const Block&) { return Block(); });
}

void walk(const Block& block, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt);
    for_each_block(stmt, [&](const Block& nested) { walk(nested, visit); });
  }
}

bool contains(const Block& block, const std::function<bool(const Stmt&)>& test) {
  return std::any_of(block.begin(), block.end(), [&](const Stmt& stmt) {
    bool found = test(stmt);
    for_each_block(stmt, [&](const Block& nested) { found = found || contains(nested, test); });
    return found;
  });
}

bool mentions(const Block& block, const std::function<bool(const Var&)>& test) {
  bool found = false;
  Callbacks fields;
  fields.on_expr = [&](const Expr& expr) { found = found || mentions(expr, test); };
  fields.on_buffer = [&](const Buffer& buffer) { found = found || mentions(buffer, test); };
  return contains(block, [&](const Stmt& stmt) {
    stmt.inspect(fields);
    return found;
  });
}

bool uses(const Block& block, const Var& var) {
  return mentions(block, [&](const Var& other) { return other == var; });
}

std::set<Var> bound_in(const Block& block) {
  std::set<Var> vars;
  walk(block, [&](const Stmt& stmt) {
    for (const Var& var : bindings_of(stmt)) vars.insert(var);
  });
  return vars;
}

bool has_collective(const Stmt& stmt) {
  return contains(Block{stmt}, [](const Stmt& nested) { return nested.is_collective(); });
}

Block rewrite(const Block& block, const std::function<std::optional<Block>(const Stmt&)>& change) {
  Block result;
  for (const Stmt& original : block) {
    const Stmt stmt = map_blocks(original, [&](const Block& nested) { return rewrite(nested, change); });
    if (const std::optional<Block> replacement = change(stmt)) {
      append(result, *replacement);
    } else {
      result.push_back(stmt);
    }
  }
  return result;
}

Block transform(const Block& block, const std::function<Expr(const Expr&)>& change) {
  Callbacks fields;
  fields.on_expr = [&](Expr& expr) { expr = transform(expr, change); };
  return edit_all(block, fields);
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return transform(expr, [&](const Expr& part) {
    if (part->buffer && is_affected(part->buffer, values)) {
      ExprNode node = *part;
      node.buffer = with_values(node.buffer, values);
      return Expr(std::move(node));
    }
    const auto found = part->op == Op::Variable ? values.find(part->var) : values.end();
    return found == values.end() ? part : cast(part->type, found->second);
  });
}

Block substitute(const Block& block, const Substitution& values) {
  Callbacks fields;
  fields.on_expr = [&](Expr& expr) { expr = substitute(expr, values); };
  fields.on_buffer = [&](Buffer& buffer) {
    if (is_affected(buffer, values)) buffer = with_values(buffer, values);
  };
  return edit_all(block, fields);
}

Block replace_buffers(const Block& block, const std::map<Buffer, Buffer>& replacements) {
  Callbacks fields;
  fields.on_buffer = [&](Buffer& buffer) {
    if (const auto found = replacements.find(buffer); found != replacements.end()) buffer = found->second;
  };
  fields.on_expr = [&](Expr& root) {
    root = transform(root, [&](const Expr& expr) {
      if (!expr->buffer || !replacements.contains(expr->buffer)) return expr;
      ExprNode node = *expr;
      fields.on_buffer(node.buffer);
      return Expr(std::move(node));
    });
  };
  return edit_all(block, fields);
}

Block with_fresh_bindings(const Block& block) {
  Substitution fresh;
  Callbacks fields;
  fields.on_binding = [&](Var& var) {
    // A tensor made from an address refers to that very variable.
    if (var->type.is_handle()) return;
    var = fresh.try_emplace(var, make_var(var->name, var->type)).first->second->var;
  };
  const Block rebound = edit_all(block, fields);
  return substitute(rebound, fresh);
}

Effects effects_of(const Stmt& stmt) {
  Effects effects;
  add_effects(stmt, effects);
  return effects;
}

Effects effects_of(const Block& block) {
  Effects effects;
  for (const Stmt& stmt : block) add_effects(stmt, effects);
  return effects;
}

std::set<Buffer> buffers_of(const Block& block) {
  std::set<Buffer> buffers;
  Callbacks fields;
  fields.on_buffer = [&](const Buffer& buffer) { buffers.insert(buffer); };
  fields.on_expr = [&](const Expr& root) {
    walk(root, [&](const Expr& expr) {
      if (expr->buffer) buffers.insert(expr->buffer);
    });
  };
  walk(block, [&](const Stmt& stmt) { stmt.inspect(fields); });
  return buffers;
}

}  // namespace tileweave::ir
