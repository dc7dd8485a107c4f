#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "ir/stmt.h"

/// Generic walks over the tree, built on each statement's `fields`.
namespace tileweave::ir {

/// Visits `expr` and all its operands, parents first.
void walk(const Expr& expr, const std::function<void(const Expr&)>& visit);
bool contains(const Expr& expr, const std::function<bool(const Expr&)>& test);
/// Whether it depends on a variable that passes `test`, if only through the description of a tensor.
bool mentions(const Expr& expr, const std::function<bool(const Var&)>& test);
bool mentions(const Buffer& buffer, const std::function<bool(const Var&)>& test);
bool uses(const Expr& expr, const Var& var);
bool has_load(const Expr& expr);
/// For an operand that is evaluated only on demand: the value that the first operand then has.
std::optional<bool> evaluated_when(const Expr& expr, size_t operand);

/// Rebuilds `expr` from the leaves up. Parts that `change` returns as they are stay shared.
Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& change);
Expr with_args(const Expr& expr, std::vector<Expr> args);

/// The statement's own members, not those of statements nested in it.
void for_each_expr(const Stmt& stmt, const std::function<void(const Expr&)>& visit);
void for_each_block(const Stmt& stmt, const std::function<void(const Block&)>& visit);
std::vector<Var> bindings_of(const Stmt& stmt);
Stmt map_exprs(const Stmt& stmt, const std::function<Expr(const Expr&)>& change);
Stmt map_regions(const Stmt& stmt, const std::function<void(Region&)>& change);
Stmt map_blocks(const Stmt& stmt, const std::function<Block(const Block&)>& change);
Stmt without_blocks(const Stmt& stmt);

/// Visits every statement at any depth, parents first.
void walk(const Block& block, const std::function<void(const Stmt&)>& visit);
bool contains(const Block& block, const std::function<bool(const Stmt&)>& test);
bool mentions(const Block& block, const std::function<bool(const Var&)>& test);
bool uses(const Block& block, const Var& var);
/// The variables that the statements bind, at any depth.
std::set<Var> bound_in(const Block& block);
/// Whether `stmt` is or holds a collective operation.
bool has_collective(const Stmt& stmt);

/// Replaces each statement for which `change` returns something, children first.
Block rewrite(const Block& block, const std::function<std::optional<Block>(const Stmt&)>& change);
/// `transform` on every expression at any depth.
Block transform(const Block& block, const std::function<Expr(const Expr&)>& change);

/// It also reaches the sizes and strides of tensors, whose new values must not load.
using Substitution = std::map<Var, Expr>;
Expr substitute(const Expr& expr, const Substitution& values);
Block substitute(const Block& block, const Substitution& values);
Block replace_buffers(const Block& block, const std::map<Buffer, Buffer>& replacements);
/// A copy of `block` that binds new variables, so that it can stand beside the original.
Block with_fresh_bindings(const Block& block);

/// Everything that the statements do, their loads and nested statements included. Regions may mention variables that
/// are bound inside them.
Effects effects_of(const Stmt& stmt);
Effects effects_of(const Block& block);

/// Every buffer that `block` mentions.
std::set<Buffer> buffers_of(const Block& block);

}  // namespace tileweave::ir
