#include "frontend/ops/clusters.h"

#include <algorithm>
#include <bit>

#include "frontend/ops/manual.h"
#include "frontend/ops/tiles.h"
#include "ir/annotations.h"
#include "ir/cluster.h"
#include "ir/scalar.h"

namespace tileweave::frontend {
namespace {

constexpr int kLargestCluster = 16;

}  // namespace

void set_cluster(Builder& b, const std::vector<int>& extents) {
  Kernel& kernel = b.current_kernel("a cluster");
  if (extents.empty() || extents.size() > 3) throw b.error("a cluster has 1 to 3 extents, not {}", extents.size());
  std::array<int, 3> cluster{1, 1, 1};
  std::copy(extents.begin(), extents.end(), cluster.begin());
  if (std::ranges::min(cluster) < 1)
    throw b.error("the extents of a cluster must be positive, not ({})", join(extents));
  if (std::ranges::max(cluster) > kLargestCluster || cluster[0] * cluster[1] * cluster[2] > kLargestCluster)
    throw b.error("a cluster has at most {} blocks, so it cannot be ({})", kLargestCluster, join(extents));
  for (size_t axis = 0; axis < 3; ++axis) {
    if (as_int(kernel.grid[axis]).value_or(0) % cluster[axis] == 0) continue;
    throw b
        .error("the grid has {} blocks along {}, which clusters of {} do not divide", kernel.grid[axis],
               std::string(1, "xyz"[axis]), cluster[axis])
        .help("the grid counts blocks; round it up to whole clusters");
  }
  kernel.cluster = cluster;
}

int cluster_size(Builder& b, std::string_view user) {
  const Kernel& kernel = b.current_kernel(user);
  if (!kernel.cluster) throw b.error("{} needs a kernel with a cluster", user).help("give T.Kernel its cluster_dims");
  return ir::blocks_per_cluster(kernel);
}

Expr block_rank_in_cluster(Builder& b) {
  constexpr std::string_view kUser = "T.block_rank_in_cluster";
  cluster_size(b, kUser);
  return ir::rank_in_cluster(b.current_kernel(kUser));
}

Expr peer_rank(Builder& b, const Expr& block, std::string_view user) {
  const int blocks = cluster_size(b, user);
  const Expr rank = scalar::index(block, "the rank of a block");
  if (const int64_t known = as_int(rank).value_or(0); known < 0 || known >= blocks)
    throw b.error("a cluster of {} blocks has no rank {}", blocks, known);
  return cast(kInt32, rank);
}

void check_cluster_mask(Builder& b, int mask) {
  const int blocks = cluster_size(b, "a cluster_mask");
  if (mask <= 0 || mask >= 1 << blocks)
    throw b.error("the mask of a cluster of {} blocks is from 1 to {}, not {}", blocks, (1 << blocks) - 1, mask);
}

Expr is_in_mask(Builder& b, int mask) {
  if (mask == (1 << cluster_size(b, "a cluster_mask")) - 1) return bool_constant(true);
  return equals(binary(Op::ShiftRight, mask, block_rank_in_cluster(b)) % 2, 1);
}

void cluster_barrier(Builder& b, ClusterBarrier::Kind kind) {
  cluster_size(b, "the cluster's barrier");
  b.emit(ClusterBarrier{kind});
}

void copy_to_peer(Builder& b, const Operand& src, const Operand& dst, const Expr& block,
                  const std::optional<Operand>& barrier) {
  const Expr rank = b.sample(peer_rank(b, block, "T.copy_cluster"));
  const auto [from, to] = pair_up(b, src, dst, "T.copy_cluster");
  for (const Region& side : {from, to}) {
    if (side.buffer->scope != Scope::Shared)
      throw b.error("a copy to another block is between shared tiles, but `{}` is {}", side.buffer->name,
                    side.buffer->scope);
    if (side.axes.empty() || !std::all_of(side.extents.begin(), side.extents.end(), as_int))
      throw b.error("a copy to another block needs a tile of constant shape, not `{}`", side);
  }
  if (from.buffer->dtype != to.buffer->dtype || to.buffer->dtype.bits() < 8) {
    throw b.error("a copy to another block moves whole bytes of one type, not {} to {}", from.buffer->dtype,
                  to.buffer->dtype);
  }
  b.emit(PeerCopy{from, to, barrier ? one_mbarrier(b, *barrier) : Region(), rank});
}

void multicast(Builder& b, const Operand& src, const Operand& dst, int mask) {
  using Kind = MbarrierOp::Kind;
  check_cluster_mask(b, mask);
  const auto [from, to] = pair_up(b, src, dst, "T.copy_cluster");
  check_direction(b, from.buffer, to.buffer, "a multicast");
  const int leader = std::countr_zero(static_cast<unsigned>(mask));
  const Buffer vacated =
      allocate_mbarriers(b, {std::popcount(static_cast<unsigned>(mask))}, to.buffer->name + "_vacated");
  const Buffer landed = allocate_mbarriers(b, {1}, to.buffer->name + "_landed");
  const Buffer phase = b.allocate(Scope::Local, {}, kInt32, to.buffer->name + "_phase");
  b.emit(DeclareStatic{phase});

  // The leader may overwrite a block's tile only once that block has got this far too.
  b.begin_aside();
  b.branch(is_in_mask(b, mask), [&] { use_mbarrier(b, Kind::Arrive, vacated, {}, leader); });
  b.branch(equals(block_rank_in_cluster(b), leader), [&] { use_mbarrier(b, Kind::Wait, vacated, load(phase, {})); });
  start_tma_load(b, {from, to, one_mbarrier(b, landed), mask});
  use_mbarrier(b, Kind::Arrive, landed);
  b.emit(OneThread{b.end_aside(), true});
  use_mbarrier(b, Kind::Wait, landed, load(phase, {}));
  b.emit(Store{phase, {}, load(phase, {}) ^ 1});
}

}  // namespace tileweave::frontend
