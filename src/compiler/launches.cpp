#include "compiler/launches.h"

#include "compiler/last_wave.h"
#include "compiler/pipeline.h"

namespace tileweave::compiler {

std::vector<ScheduledLaunch> schedule_launches(const std::vector<ir::Kernel>& kernels, const UnitMaker& start_of,
                                               const target::Target& target, StepTimer& timer) {
  const auto schedule = [&](const ir::Kernel& kernel, const analysis::CompilationUnit& start) {
    const analysis::CompilationUnit tiled = run(Phase::Tiling, start, {target}, timer);
    const bool is_split = tiled.kernel.block_index != kernel.block_index;
    return ScheduledLaunch{is_split ? tiled.kernel : kernel, run_passes(tiled, target, timer)};
  };
  std::vector<ScheduledLaunch> launches;
  for (const ir::Kernel& kernel : kernels) {
    const analysis::CompilationUnit start = start_of(kernel);
    launches.push_back(schedule(kernel, start));
    const auto parts = cut_off_last_wave(kernel, start, launches.back().unit, target);
    if (!parts) continue;
    const auto& [full_waves, rest] = *parts;
    launches.back() = schedule(full_waves, start_of(full_waves));
    launches.push_back(schedule(rest, start_of(rest)));
    launches.back().unit.remarks.add(Remark::Kind::Schedule, kernel.at,
                                     "the last blocks have this launch of their own, since they would leave SMs idle");
  }
  return launches;
}

}  // namespace tileweave::compiler
