#pragma once

#include "frontend/builder.h"
#include "ir/thread_ops.h"
#include "ir/tile_ops.h"

/// Naming threads, and exchanging values among them.
namespace tileweave::frontend {

inline constexpr int kLanesPerWarp = 32;
inline constexpr int kThreadsPerWarpGroup = 128;

/// Opens a branch that only the threads of these warp groups take.
void begin_warp_groups(Builder& b, std::vector<int> groups);
/// Opens a scope in which a thread index, or else a block index, runs over `extent`, and returns that index.
/// Outside a kernel it opens one first.
Expr begin_hardware_loop(Builder& b, bool of_threads, int axis, const Expr& extent);
/// True in the first of every `group` threads; with 0, in the first of the block.
Expr is_elected(Builder& b, const Expr& group);

/// `id` and `count` are optional.
void sync_threads(Builder& b, const Expr& id, const Expr& count, bool arrive_only = false);
/// A barrier of the whole block that gives the number of threads in which `predicate` holds.
Expr count_in_block(Builder& b, const Expr& predicate);
void sync_warp(Builder& b, const Expr& mask);
Expr shuffle(Builder& b, WarpExchange::Kind kind, const Expr& value, const Expr& lane, const Expr& width,
             const Expr& mask);
Expr vote(Builder& b, WarpExchange::Kind kind, const Expr& predicate, const Expr& mask);
/// `kind` is `MatchAny` or `MatchAll`. Values match if their bits do.
Expr match(Builder& b, WarpExchange::Kind kind, const Expr& value, const Expr& mask);
/// A uint64, as a ballot is.
Expr active_mask(Builder& b);
/// Gives every lane of a full warp the fold of all their values.
Expr warp_reduce(Builder& b, Combiner combiner, const Expr& value);
/// Gives each thread the fold of the values of all that differ from it only in the thread index `axis`.
Expr all_reduce(Builder& b, const Expr& value, const Expr& axis,
                const std::function<Expr(const Expr&, const Expr&)>& fold);

}  // namespace tileweave::frontend
