#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/function.h"

/// Questions about a function that is finished, and the few changes that can be made to one.
namespace tileweave::frontend {

/// A `T.call_extern`.
struct CallSite {
  std::string callee;
  std::vector<ir::Expr> args;
  DType type;  // Of its result; a handle if it has none.
  bool is_result_used = false;
};

/// In source order.
std::vector<CallSite> extern_calls(const ir::Function& function);
/// `positions` count as `extern_calls` does. Throws `CompileError` if the result of one is used.
ir::Function without_extern_calls(ir::Function function, const std::set<int>& positions);

/// The positions of the tensor parameters that nothing mentions, and that are not needed to give a dynamic size.
/// `outputs` are never among them, and give no size.
std::set<int> unused_tensors(const ir::Function& function, const std::set<int>& outputs);
ir::Function without_parameters(ir::Function function, const std::set<int>& positions);

}  // namespace tileweave::frontend
