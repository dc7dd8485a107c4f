#include "compiler/pass_runner.h"

#include "ir/printer.h"

namespace tileweave::compiler {

void StepTimer::finish(const std::string& step, const std::function<std::string()>& dump) {
  if (!options_.observer) return;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start_;
  options_.observer(step, taken.count(), options_.dump_ir && dump ? dump() : "");
  start_ = std::chrono::steady_clock::now();
}

analysis::CompilationUnit run(Phase phase, analysis::CompilationUnit unit, const passes::Setup& setup,
                              StepTimer& timer) {
  for (const Pass& pass : passes_of(phase)) {
    pass.run(unit, setup);
    timer.finish(pass.name, [&] { return to_text(unit.kernel.body); });
  }
  return unit;
}

}  // namespace tileweave::compiler
