#pragma once

#include "frontend/ops/access.h"
#include "ir/manual_ops.h"

/// Thread-block clusters. Each function but the first throws in a kernel that has no cluster.
namespace tileweave::frontend {

/// Has the open kernel launched in clusters of one to three extents, x first.
void set_cluster(Builder& b, const std::vector<int>& extents);
/// The number of blocks in a cluster. `user` names what needs one.
int cluster_size(Builder& b, std::string_view user);

/// The block's number in its cluster, x fastest.
Expr block_rank_in_cluster(Builder& b);
/// `block` as an int32, which as far as constants tell is a rank.
Expr peer_rank(Builder& b, const Expr& block, std::string_view user);
/// Throws unless each bit of `mask` stands for a rank.
void check_cluster_mask(Builder& b, int mask);
Expr is_in_mask(Builder& b, int mask);

void cluster_barrier(Builder& b, ClusterBarrier::Kind kind);

/// Copies a shared tile into `block`. With a barrier, that block's gets one arrival once the tile is there.
void copy_to_peer(Builder& b, const Operand& src, const Operand& dst, const Expr& block,
                  const std::optional<Operand>& barrier);
/// The lowest rank in `mask` loads its tile into all those in the mask; other blocks load their own. Each waits for it.
void multicast(Builder& b, const Operand& src, const Operand& dst, int mask);

}  // namespace tileweave::frontend
