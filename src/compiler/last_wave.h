#pragma once

#include "analysis/compilation_unit.h"
#include "target/target.h"

namespace tileweave::compiler {

/// A grid's last wave may leave most SMs idle for as long as a full one takes. This gives two kernels to launch instead
/// of `source`, if that is quicker: the full waves, and the rest as a small grid, whose blocks will be split.
///
/// `start` and `scheduled` are the unit of `source` before and after the passes.
std::optional<std::array<ir::Kernel, 2>> cut_off_last_wave(const ir::Kernel& source,
                                                           const analysis::CompilationUnit& start,
                                                           const analysis::CompilationUnit& scheduled,
                                                           const target::Target& target);

}  // namespace tileweave::compiler
