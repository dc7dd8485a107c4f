#pragma once

#include "frontend/ops/remote.h"

/// Barriers across blocks and ranks, and the collectives that are built on them.
namespace tileweave::frontend {

/// A barrier for one use among `blocks` blocks of one GPU. The whole grid sets it up.
void initialize_grid_barrier(Builder& b, const Operand& word, const Expr& blocks);
void arrive_at_grid_barrier(Builder& b, const Operand& word);
void wait_at_grid_barrier(Builder& b, const Operand& word);

/// Some of the job's ranks, as each of them sees it: all, those of its node, those that have its place on their
/// nodes, or itself.
enum class Team : uint8_t { Job, Node, Counterparts, Self };

/// A barrier over one thread, warp or block of each member. If it `completes`, earlier puts and gets are then complete.
void team_barrier(Builder& b, Team team, Callers callers, bool completes);

/// A `BlocksBarrier`. `slots` has a symmetric int32 for each rank, which is zero before and after.
void blocks_barrier(Builder& b, const Operand& slots);

/// Gives every member's `to` the bytes at `from` of the member numbered `root`.
void broadcast_from(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& bytes, const Expr& root,
                    Callers callers);
/// Gives every member's `to` the `count` elements at each member's `from`, in their order.
void collect_from_all(Builder& b, Team team, const Expr& to, const Expr& from, const Expr& count, Callers callers);

}  // namespace tileweave::frontend
