#pragma once

#include <map>
#include <set>

#include "compiler/access_conditions.h"
#include "compiler/compile.h"
#include "nvidia/lower/lower.h"

namespace tileweave::compiler {

/// Writes the launch plan of a function, one kernel at a time.
class PlanBuilder {
 public:
  /// Throws if `outputs` are not distinct tensor parameters, or `host_mapped` are not input tensors.
  PlanBuilder(const ir::Function& function, const std::vector<int>& outputs, const std::set<int>& host_mapped);

  /// Also lists the scalars that `lowered` takes. `source` is the kernel as the user wrote it.
  void add_launch(const ir::Kernel& source, const analysis::CompilationUnit& unit, lower::LoweredKernel& lowered);

  plan::LaunchPlan finish() &&;

 private:
  void add_tensor(const ir::Buffer& tensor, plan::Parameter::Role role);
  int add_symbol(const ir::Var& var);
  void add_sizes(const ir::Function& function, const std::vector<int>& outputs);
  void add_scalar_arguments(ir::ThreadKernel& kernel, plan::Launch& launch) const;
  void add_tensor_map(const lower::TensorMap& map);
  plan::KernelArgument tensor_argument(const ir::Buffer& tensor) const;
  void note_communication(const ir::Kernel& source);
  void note_effects(const ir::Kernel& source, const analysis::CompilationUnit& unit);
  void note_accesses(const ir::Kernel& source, const lower::LoweredKernel& lowered);
  void note_assumptions(const ir::Kernel& source, const analysis::CompilationUnit& unit);
  plan::IntExpr at_launch(const ir::Expr& expr, const Location& at) const;

  plan::LaunchPlan plan_;
  std::map<ir::Var, int> symbols_, scalars_;  // To indices of symbols, and of parameters.
  std::map<ir::Buffer, int> tensors_;
  AccessConditions accesses_{{}};
};

}  // namespace tileweave::compiler
