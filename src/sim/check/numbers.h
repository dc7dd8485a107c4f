#pragma once

#include <span>

#include "sim/ops/matrix.h"

/// Reports of numbers that have gone wrong.
namespace tileweave::sim {

/// `tw_fail_with(text, a, b, c)`: fails with that text, in which each `{}` stands for the next of the three doubles.
void fail_with_numbers(Warp& warp, const Instruction& call, Mask lanes);

/// Fails if `a * b + c` has a NaN where none of the numbers that meet is one.
void check_product_for_nans(const Warp& warp, const Instruction& instruction, const MatrixProduct& product,
                            std::span<const Operand> c);

}  // namespace tileweave::sim
