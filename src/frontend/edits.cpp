#include "frontend/edits.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ir/annotations.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::frontend {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Var;

std::set<Var> sizes_of(const Buffer& tensor) {
  std::set<Var> sizes;
  for (const auto* exprs : {&tensor->shape, &tensor->strides}) {
    for (const Expr& root : *exprs) {
      walk(root, [&](const Expr& part) {
        if (part->var) sizes.insert(part->var);
      });
    }
  }
  return sizes;
}

std::set<Buffer> mentioned_storage(const ir::Function& function) {
  std::set<Buffer> storage;
  for (const ir::Kernel& kernel : function.kernels) {
    for (const Buffer& buffer : buffers_of(kernel.body)) storage.insert(storage_of(buffer));
    for (const Buffer& buffer : kernel.may_alias) storage.insert(storage_of(buffer));
    for (const auto* hints : {&kernel.safe_values, &kernel.l2_hit_ratios}) {
      for (const ir::BufferValue& hint : *hints) storage.insert(storage_of(hint.buffer));
    }
  }
  return storage;
}

/// Other than by the parameters.
bool is_mentioned(const ir::Function& function, const Var& size) {
  const auto in_expr = [&](const Expr& expr) { return uses(expr, size); };
  const auto in_kernel = [&](const ir::Kernel& kernel) {
    return std::ranges::any_of(kernel.grid, in_expr) || uses(kernel.body, size);
  };
  return std::ranges::any_of(function.kernels, in_kernel) ||
         std::ranges::any_of(function.requirements, in_expr, &ir::Requirement::condition) ||
         std::ranges::any_of(function.scratch, [&](const Buffer& buffer) { return sizes_of(buffer).contains(size); });
}

}  // namespace

std::vector<CallSite> extern_calls(const ir::Function& function) {
  std::vector<CallSite> calls;
  for (const ir::Kernel& kernel : function.kernels) {
    ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
      const auto* call = stmt.as<ir::ExternCall>();
      if (call == nullptr) return;
      const Var& result = call->result;
      calls.push_back({call->callee, call->args, result ? result->type : kHandle, result && uses(kernel.body, result)});
    });
  }
  return calls;
}

ir::Function without_extern_calls(ir::Function function, const std::set<int>& positions) {
  int position = 0;
  for (ir::Kernel& kernel : function.kernels) {
    kernel.body = ir::rewrite(kernel.body, [&](const ir::Stmt& stmt) -> std::optional<ir::Block> {
      if (!stmt.is<ir::ExternCall>() || !positions.contains(position++)) return std::nullopt;
      return ir::Block();
    });
  }
  ir::verify_annotated(function);
  return function;
}

std::set<int> unused_tensors(const ir::Function& function, const std::set<int>& outputs) {
  const std::set<Buffer> mentioned = mentioned_storage(function);
  std::set<int> unused;
  std::set<Var> given;
  std::set<Var> wanted;
  for (int index = 0; index < std::ssize(function.parameters); ++index) {
    const ir::Parameter& parameter = function.parameters[index];
    if (parameter.scalar) {
      given.insert(parameter.scalar);
    } else if (outputs.contains(index)) {
      wanted.merge(sizes_of(parameter.tensor));
    } else if (mentioned.contains(parameter.tensor)) {
      given.merge(sizes_of(parameter.tensor));
    } else {
      unused.insert(index);
    }
  }
  const auto is_missing = [&](const Var& size) {
    return !given.contains(size) && (wanted.contains(size) || is_mentioned(function, size));
  };
  std::erase_if(unused, [&](int index) {
    std::set<Var> sizes = sizes_of(function.parameters[index].tensor);
    const bool is_needed = std::ranges::any_of(sizes, is_missing);
    if (is_needed) given.merge(sizes);
    return is_needed;
  });
  return unused;
}

ir::Function without_parameters(ir::Function function, const std::set<int>& positions) {
  const std::vector<ir::Parameter> all = std::exchange(function.parameters, {});
  for (int index = 0; index < std::ssize(all); ++index) {
    if (!positions.contains(index)) function.parameters.push_back(all[index]);
  }
  ir::verify_annotated(function);
  return function;
}

}  // namespace tileweave::frontend
