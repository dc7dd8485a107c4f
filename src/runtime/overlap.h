#pragma once

#include "runtime/argument.h"

namespace tileweave::runtime {

/// Whether two tensors may have a byte in common. Neither may be empty or have a negative stride.
///
/// Views of different columns of one array interleave without touching. They are told apart by a stride that both
/// repeat with: in `x[:, 0:4]` and `x[:, 4:8]` of an `x` with 8 columns, every element lies 0 to 3, or 4 to 7, elements
/// after a multiple of 8. Views that no stride separates count as overlapping.
bool may_overlap(const TensorView& a, const TensorView& b);

}  // namespace tileweave::runtime
