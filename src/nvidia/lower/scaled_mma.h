#pragma once

#include "ir/tile_ops.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// One block-scaled `mma.sync`, for the 16 x 8 results at (`row`, `column`) and the 64 elements of step `k`.
/// `registers` are the addresses of its sums, of A and of B.
Stmt multiply_with_scales(const ir::Gemm& gemm, std::vector<Expr> registers, const Expr& row, const Expr& column,
                          const Expr& k, const Location& at, const Site& site);

}  // namespace tileweave::lower
