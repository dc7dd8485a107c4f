#pragma once

#include "ir/function.h"

namespace tileweave::ir {

/// Throws `CompileError`, at the offending line, unless the function has a meaning:
///   - every variable and tensor is in scope where it is used, and grids depend on launch-time values only;
///   - operands, indices, conditions and stored values have the right types;
///   - constant indices and slices stay inside on-chip buffers;
///   - a `Parallel` loop holds no collective, grid barrier or pipelined loop, and no `break` leaves it;
///   - each statement passes its own `verify`.
void verify(const Function& function);

/// The same for what a pass has made of one of its kernels, in which `indices` are the block indices. Each variable
/// must also be bound only once, since passes keep what they know of it by its identity.
void verify(const Function& function, const Kernel& kernel, const std::vector<Var>& indices);

/// Parts of that, for the builder. Of a region: its rank and index types, and its constant bounds if it is on chip.
void verify_block_size(const Kernel& kernel);
void verify_region(const Region& region, const Location& at);

}  // namespace tileweave::ir
