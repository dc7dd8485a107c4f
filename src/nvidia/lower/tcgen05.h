#pragma once

#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// The placed statements of ir/tensor_memory_ops.h. Each brings its own waits and fences, so any barrier orders them.
std::optional<Block> lower_tensor_memory_op(const Stmt& stmt, const Site& site, Context& context);

/// The statements of ir/launch_control_ops.h.
std::optional<Block> lower_launch_control(const Stmt& stmt);

/// The statement of ir/row_copy.h.
std::optional<Block> lower_row_copy(const Stmt& stmt, Context& context);

/// Whether the TMA loads of a pair complete on the first block's copy of `barriers`.
bool is_common_to_pair(const Buffer& barriers, const ir::Kernel& kernel);

}  // namespace tileweave::lower
