#include "compiler/initial_unit.h"

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::compiler {
namespace {

using analysis::CompilationUnit;
using ir::Expr;
using ir::Var;

analysis::Alignment alignment_of(const ir::Function& function, const Options& options) {
  const std::vector<Var> sizes = dynamic_sizes(function);
  std::set<Var> launch_values(sizes.begin(), sizes.end());
  std::set<ir::Buffer> passed;
  for (const ir::Parameter& parameter : function.parameters) {
    if (parameter.tensor) passed.insert(parameter.tensor);  // A caller may supply the outputs too.
    if (parameter.scalar && parameter.scalar->type.is_int()) launch_values.insert(parameter.scalar);
  }
  return {!options.general_variant, launch_values, passed, {function.scratch.begin(), function.scratch.end()}};
}

/// Rounding such a size up to whole tiles cannot overflow, so that indices and guards keep to 32 bits.
void assume_ordinary_axes(const ir::Function& function, CompilationUnit& unit) {
  for (const ir::Parameter& parameter : function.parameters) {
    if (!parameter.tensor) continue;
    for (const Expr& size : parameter.tensor->shape) {
      if (!size->var || size->type != kInt32) continue;
      const Expr is_ordinary = size <= analysis::kLongestOrdinaryAxis;
      if (unit.alignment.holds(is_ordinary, unit.facts)) unit.facts.assume(is_ordinary);
    }
  }
}

void flatten_thread_index(CompilationUnit& unit) {
  ir::Kernel& kernel = unit.kernel;
  const auto [x, y, z] = kernel.threads;
  const auto [tx, ty, tz] = kernel.thread_index;
  const bool is_flat = x == kernel.thread_count();
  unit.thread = is_flat ? tx : ir::make_var("thread");
  const Expr thread = unit.thread;
  ir::Substitution parts{{ty, thread / x % y}, {tz, z == 1 ? Expr(0) : thread / (x * y)}};
  if (!is_flat) {
    parts[tx] = thread % x;
    unit.prologue.emplace_back(kernel.at, ir::Let{unit.thread, (Expr(tz) * y + ty) * x + tx});
  }
  kernel.body = substitute(kernel.body, parts);
}

/// Kernels name some type even for a function that returns nothing, so only its use says that a call has a result.
ir::Block without_unused_results(const ir::Block& body) {
  return ir::rewrite(body, [&](const ir::Stmt& stmt) -> std::optional<ir::Block> {
    const auto* call = stmt.as<ir::ExternCall>();
    if (call == nullptr || !call->result || ir::uses(body, call->result)) return std::nullopt;
    return ir::Block{{stmt.location(), ir::ExternCall{call->callee, call->args, {}}}};
  });
}

}  // namespace

std::vector<Var> dynamic_sizes(const ir::Function& function) {
  std::set<Var> seen;
  for (const ir::Parameter& parameter : function.parameters) {
    if (parameter.scalar) seen.insert(parameter.scalar);
  }
  std::vector<Var> sizes;
  const auto collect = [&](const std::vector<Expr>& exprs) {
    for (const Expr& root : exprs) {
      walk(root, [&](const Expr& expr) {
        if (expr->var && seen.insert(expr->var).second) sizes.push_back(expr->var);
      });
    }
  };
  for (const ir::Parameter& parameter : function.parameters) {
    if (!parameter.tensor) continue;
    collect(parameter.tensor->shape);
    collect(parameter.tensor->strides);
  }
  return sizes;
}

CompilationUnit initial_unit(const ir::Function& function, const ir::Kernel& kernel, const Options& options) {
  CompilationUnit unit{.function = &function,
                       .kernel = kernel,
                       .switches = options.switches,
                       .alignment = alignment_of(function, options)};
  for (const Var& size : dynamic_sizes(function)) unit.facts.assume(Expr(size) >= 0);
  for (const ir::Requirement& requirement : function.requirements) unit.facts.assume(requirement.condition);
  assume_ordinary_axes(function, unit);
  for (int axis = 0; axis < 3; ++axis) unit.facts.bind_range(kernel.block_index[axis], kernel.grid[axis]);
  for (const int index : options.may_alias) {
    if (const ir::Buffer& tensor = function.parameters.at(index).tensor) unit.kernel.may_alias.push_back(tensor);
  }
  flatten_thread_index(unit);
  unit.kernel.body = without_unused_results(unit.kernel.body);
  return unit;
}

}  // namespace tileweave::compiler
