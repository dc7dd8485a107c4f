#pragma once

#include <chrono>

#include "compiler/compile.h"
#include "compiler/pass_list.h"

namespace tileweave::compiler {

/// Tells `Options::observer` of each step as it ends.
class StepTimer {
 public:
  explicit StepTimer(const Options& options) : options_(options) {}

  /// `dump` gives the IR after the step, and is called only if that is wanted.
  void finish(const std::string& step, const std::function<std::string()>& dump = {});
  const Options& options() const { return options_; }

 private:
  const Options& options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

analysis::CompilationUnit run(Phase phase, analysis::CompilationUnit unit, const passes::Setup& setup,
                              StepTimer& timer);

/// `recorded` after `Phase::Expansion`. The launch plan and the report describe this form, in which effects show all
/// that a kernel does.
ir::Function expanded(const ir::Function& recorded, StepTimer& timer);

/// Of all phases, in order.
std::vector<Pass> all_passes();

void verify(const analysis::CompilationUnit& unit);
/// The same, but what is wrong is an `InternalError` that names `pass`.
void verify_after(const Pass& pass, const analysis::CompilationUnit& unit);

}  // namespace tileweave::compiler
