#include "compiler/pass_runner.h"

#include "compiler/unit_text.h"
#include "ir/annotations.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "nvidia/passes/multicast.h"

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
    timer.finish(pass.name, [&] { return to_text(unit, setup); });
    if (timer.options().verify_passes) verify_after(pass, unit);
  }
  return unit;
}

ir::Function expanded(const ir::Function& recorded, StepTimer& timer) {
  const passes::Setup setup{target::Target::named(timer.options().arch)};
  ir::Function function = recorded;
  nvidia::find_multicast_tensors(function, timer.options().multicast, timer.options().may_alias);
  if (!function.multicast.empty()) {
    timer.options().multimem_instructions ? nvidia::choose_multimem(function, setup.target)
                                          : nvidia::loop_over_copies(function);
    timer.finish("expand-multicast", [&] { return to_text(function); });
  }
  for (ir::Kernel& kernel : function.kernels)
    kernel = run(Phase::Expansion, {.function = &recorded, .kernel = kernel}, setup, timer).kernel;
  ir::verify(function);
  timer.finish("verify-expansion", [&] { return to_text(function); });
  return function;
}

std::vector<Pass> all_passes() {
  std::vector<Pass> all;
  for (size_t phase = 0; phase < enumerators<Phase>().size(); ++phase) {
    for (const Pass& pass : passes_of(static_cast<Phase>(phase))) all.push_back(pass);
  }
  return all;
}

// A unit has no thread index during expansion.
void verify(const analysis::CompilationUnit& unit) {
  if (!unit.thread) {
    ir::Function function = *unit.function;
    function.kernels = {unit.kernel};
    return verify_annotated(function);
  }
  ir::Kernel kernel = unit.kernel;
  kernel.body.insert(kernel.body.begin(), unit.prologue.begin(), unit.prologue.end());
  const auto& block = unit.hardware_block[0] ? unit.hardware_block : kernel.block_index;
  std::vector<ir::Var> indices{block[0], block[1], block[2], unit.workers};
  std::erase(indices, ir::Var());
  ir::verify(*unit.function, kernel, indices);
}

void verify_after(const Pass& pass, const analysis::CompilationUnit& unit) {
  try {
    verify(unit);
  } catch (const CompileError& error) {
    if (!unit.thread) throw;  // Some of the author's mistakes show only once a layout has been applied.
    throw InternalError(format("the IR is invalid after the pass {}: {}", pass.name, error.what()));
  }
}

}  // namespace tileweave::compiler
