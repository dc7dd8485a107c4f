#pragma once

#include <string>

#include "frontend/builder.h"

namespace tileweave::frontend {

/// `T.CUDASourceCodeKernel`: each thread of the open kernel runs the `__global__` function `entry` of `source`.
///
/// Its arguments are the function's tensors in the order of their names, and then the variables in their shapes and
/// strides in the order of theirs. It may leave out the last ones.
void call_source_kernel(Builder& b, const std::string& source, const std::string& entry);

}  // namespace tileweave::frontend
