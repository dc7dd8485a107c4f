#pragma once

#include <chrono>

#include "analysis/compilation_unit.h"
#include "compiler/compile.h"
#include "target/target.h"

namespace tileweave::compiler {

/// Tells `Options::observer` of each step as it ends.
class StepTimer {
 public:
  explicit StepTimer(const Options& options) : options_(options) {}

  /// `dump` gives the IR after the step, and is called only if that is wanted.
  void finish(const std::string& step, const std::function<std::string()>& dump = {});

 private:
  const Options& options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Runs the passes over tile IR, under the best strategy that fits the target.
analysis::CompilationUnit run_passes(analysis::CompilationUnit start, const target::Target& target, StepTimer& timer);

}  // namespace tileweave::compiler
