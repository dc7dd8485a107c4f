#pragma once

#include <optional>
#include <vector>

#include "ir/matrix_ops.h"
#include "nvidia/lower/context.h"

namespace tileweave::lower {

/// One `mma.sync` or `mma.sp`. `args` are the addresses of the registers of C, A and B, and then any metadata.
Stmt multiply_in_warp(const ir::MmaForm& form, std::vector<Expr> args, const Location& at);

/// Keeps the CUDA compiler from moving accesses to this local array across the statement. If it `discards` the
/// old values, they need no registers until here.
Stmt pin_registers(const Buffer& registers, const Location& at, bool discards = false);

/// Any statement of ir/matrix_ops.h.
std::optional<Block> lower_matrix_op(const Stmt& stmt, Context& context);

}  // namespace tileweave::lower
