#pragma once

#include "layout/distributed_ops.h"
#include "nvidia/lower/context.h"

/// Moves between shared memory and the layouts of tensor cores. Each lowering fails on a loop that is not of its kind.
namespace tileweave::lower {

/// One ldmatrix of `count` 8 x 8 matrices, into the words at `registers`. `row` is this lane's shared address.
Stmt load_matrices(const Location& at, int64_t count, bool transposes, const Expr& registers, const Expr& row);

/// A copy of 16-bit elements from one of the author's tiles to a fragment, as ldmatrix instructions.
std::optional<Block> lower_matrix_load(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                       Context& context);

/// A store of 16-bit elements, as stmatrix instructions.
std::optional<Block> lower_matrix_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                        Context& context);

/// A store of 32-bit elements, which go as pairs. Half a warp then stores four rows, and under the widest swizzle
/// neighbouring rows would fall into the same banks. So odd rows take the two halves of each 32 columns in reverse.
std::optional<Block> lower_staggered_store(const layout::DistributedLoop& loop, const Location& at, const Site& site,
                                           Context& context);

}  // namespace tileweave::lower
