#pragma once

#include "frontend/ops/access.h"

/// What a device scale does. Each operation is one or more launches of its own, between two of the author's grid, and
/// reaches other ranks as the SHMEM family does. The operands have been checked.
namespace tileweave::frontend {

void barrier_of_ranks(Builder& b);
void all_reduce_ranks(Builder& b, const Collective& op);
void all_gather_ranks(Builder& b, const Buffer& part, const Buffer& whole, int axis);
/// A side without a rank is this rank's.
void copy_once_per_rank(Builder& b, const Operand& src, const Expr& src_rank, const Operand& dst, const Expr& dst_rank);

}  // namespace tileweave::frontend
