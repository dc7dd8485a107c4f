#pragma once

#include "ir/tensor_memory_ops.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// The placed statements of ir/tensor_memory_ops.h. Each brings its own waits and fences, so any barrier orders them.
std::optional<Block> lower_tensor_memory_op(const Stmt& stmt, const Site& site, Context& context);

/// Orders the thread's use of tensor memory before a barrier, or after one.
Stmt tensor_fence(const Location& at, bool after);
/// Waits for the thread's stores to tensor memory, or for its loads.
Stmt await_cells(const Location& at, bool stored);
/// For one warp to run.
Block allocate_or_free(const ir::TensorMemoryAllocation& op, const Location& at);
/// For one thread to run, which then commits.
Block issue_gemm(const ir::TensorMemoryGemm& op, const Location& at, const Context& context);
/// One arrival on the mbarrier at that shared address, once the thread's gemms are complete.
Stmt commit_gemms(const Expr& barrier, bool are_paired, bool in_both_blocks, const Location& at);

/// The statements of ir/launch_control_ops.h.
std::optional<Block> lower_launch_control(const Stmt& stmt);

/// The statement of ir/row_copy.h.
std::optional<Block> lower_row_copy(const Stmt& stmt, Context& context);

/// Whether the TMA loads of a pair complete on the first block's copy of `barriers`.
bool is_common_to_pair(const Buffer& barriers, const ir::Kernel& kernel);

/// The registers that one load or store of tensor memory may take.
int most_cells_moved(const Context& context);

}  // namespace tileweave::lower
