#pragma once

#include "ir/language/remote.h"

/// Barriers across blocks and ranks, and the collectives that are built on them.
namespace tileweave::ir {

/// A barrier for one use among `blocks` blocks of one GPU. The whole grid sets it up.
void initialize_grid_barrier(Builder& b, const Operand& word, const Expr& blocks);
void arrive_at_grid_barrier(Builder& b, const Operand& word);
void wait_at_grid_barrier(Builder& b, const Operand& word);

/// Meets one thread, warp or block of each rank.
void meet_ranks(Builder& b, Family family, Callers callers);

/// Meets the other ranks through `slots`, a symmetric int32 for each rank that is zero before and after. Under a
/// condition on the block index it joins one block of each rank, and otherwise all blocks of all ranks.
void meet_blocks(Builder& b, const Operand& slots);

/// Gives every rank's `to` the bytes at the root's `from`.
void broadcast_from(Builder& b, const Expr& to, const Expr& from, const Expr& bytes, const Expr& root, Callers callers);
/// Gives every rank's `to` the `count` elements at each rank's `from`, in rank order.
void collect_from_all(Builder& b, const Expr& to, const Expr& from, const Expr& count, Callers callers);

}  // namespace tileweave::ir
