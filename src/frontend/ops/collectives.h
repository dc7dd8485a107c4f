#pragma once

#include "frontend/ops/scan.h"

/// What the units of the innermost scale do together.
namespace tileweave::frontend {

/// The type in which an all-reduce combines values of `type`.
DType combined_type(DType type);

void all_reduce(Builder& b, const std::vector<Buffer>& operands, const Combination& function);
void all_reduce(Builder& b, const std::vector<Buffer>& operands, Combiner combiner);
void all_gather(Builder& b, const Buffer& part, const Buffer& whole, int dim);
void group_barrier(Builder& b);

}  // namespace tileweave::frontend
