#pragma once

#include "analysis/site.h"
#include "nvidia/ops/machine_ops.h"

namespace tileweave::nvidia {

/// Whether the kernel's plain copies may become TMA transfers. On Blackwell, those of a kernel that reaches other
/// ranks' tensors do not.
bool prefers_tma(const ir::Kernel& kernel, const target::Target& target);

/// The copy between `global` and `shared` as TMA transfers, if TMA can do it. What that takes for granted about the
/// tensor is noted in `alignment`.
std::optional<TmaTransfer> tma_transfer_for(const ir::Region& global, const ir::Region& shared,
                                            const layout::MemoryLayout& layout, const arith::Facts& facts,
                                            analysis::Alignment& alignment, const Refusal& refuse = {});

/// The same in TMA's im2col mode.
std::optional<TmaTransfer> tma_transfer_for(const ir::Unfold& unfold, const layout::MemoryLayout& layout,
                                            const arith::Facts& facts, analysis::Alignment& alignment,
                                            const Refusal& refuse = {});

/// The same for a copy that has to be TMA's: its author vouches that `shared` stays inside its buffer, the launcher
/// refuses a tensor that is not aligned, and anything else in the way is a `CompileError` with the reason.
TmaTransfer require_tma(const ir::Region& global, const ir::Region& shared, const layout::MemoryLayout& layout,
                        const arith::Facts& facts, analysis::Alignment& alignment, const Location& at);

}  // namespace tileweave::nvidia
