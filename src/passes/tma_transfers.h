#pragma once

#include "analysis/site.h"
#include "target/machine_ops.h"

namespace tileweave::passes {

/// The copy between `global` and `shared` as TMA transfers, if TMA can do it. What that takes for granted about the
/// tensor is noted in `alignment`.
std::optional<target::TmaTransfer> plan_tma(const ir::Region& global, const ir::Region& shared,
                                            const layout::MemoryLayout& layout, const arith::Facts& facts,
                                            analysis::Alignment& alignment);

}  // namespace tileweave::passes
