#pragma once

#include "nvidia/lower/operations.h"
#include "nvidia/ops/manual_ops.h"

/// The statements of kernels that are scheduled by hand, as per-thread code.
namespace tileweave::lower {

/// Any of them but `AsyncTileCopy`, which only wraps an ordinary copy.
std::optional<Block> lower_manual_op(const Stmt& stmt, const Site& site, Context& context);

Block lower_mbarrier_init(const ir::MbarrierInit& init, const Location& at, const ir::Kernel& kernel);
/// Lets peers see the barriers that this thread has initialised, through a relaxed arrival at the cluster's.
Stmt publish_mbarriers(const Location& at);
Stmt lower_mbarrier_op(const ir::MbarrierOp& op, const Location& at, const target::Target& target);
Block lower_cluster_barrier(const ir::ClusterBarrier& barrier, const Location& at);
Block lower_peer_copy(const ir::PeerCopy& copy, const Location& at, const Site& site, Context& context);
Block lower_tma_copy(const nvidia::BoxedTmaCopy& boxed, const Location& at, Context& context);

/// `work`, between the cluster barriers that all the producer's threads must join before and after it.
Block with_cluster_barriers(const ir::Roles& roles, const Block& work);

/// A call of a function `name` that is the one PTX instruction `text`.
Stmt plain_instruction(const Location& at, const std::string& name, std::string_view text);

inline Expr shared_address_of(const Region& region) { return shared_address(region.buffer, region.origin); }

}  // namespace tileweave::lower
