#include "sim/special_registers.h"

#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {

std::optional<SpecialRegister> parse_special_register(std::string_view name) {
  using enum SpecialRegister::Kind;
  static constexpr std::pair<std::string_view, SpecialRegister::Kind> kNames[] = {
      {"%tid", Thread},
      {"%ntid", BlockSize},
      {"%ctaid", Block},
      {"%nctaid", GridSize},
      {"%clusterid", Cluster},
      {"%nclusterid", ClusterCount},
      {"%cluster_ctaid", BlockInCluster},
      {"%cluster_nctaid", ClusterSize},
      {"%cluster_ctarank", RankInCluster},
      {"%cluster_nctarank", BlocksInCluster},
      {"%laneid", Lane},
      {"%warpid", Warp},
      {"%lanemask_eq", LanesEqual},
      {"%lanemask_lt", LanesBelow},
      {"%lanemask_le", LanesUpTo},
      {"%lanemask_gt", LanesAbove},
      {"%lanemask_ge", LanesFrom},
      {"%smid", Multiprocessor},
      {"%nsmid", MultiprocessorCount},
      {"%dynamic_smem_size", DynamicSharedBytes},
  };
  int axis = 0;
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    axis = name.back() - 'x';
    name.remove_suffix(2);
  }
  for (const auto& [spelling, kind] : kNames) {
    if (spelling == name) return SpecialRegister{kind, axis};
  }
  return std::nullopt;
}

uint32_t special_value(const SpecialRegister& special, const Warp& warp, int lane) {
  using Kind = SpecialRegister::Kind;
  const Launch& launch = warp.launch;
  const int axis = special.axis;
  switch (special.kind) {
    case Kind::Thread: return position_in(launch.block, warp.index * kWarpSize + lane)[axis];
    case Kind::BlockSize: return launch.block[axis];
    case Kind::Block: return warp.block.index[axis];
    case Kind::GridSize: return launch.grid[axis];
    case Kind::Cluster: return warp.block.index[axis] / launch.cluster[axis];
    case Kind::ClusterCount: return launch.cluster_grid()[axis];
    case Kind::BlockInCluster: return warp.block.index[axis] % launch.cluster[axis];
    case Kind::ClusterSize: return launch.cluster[axis];
    case Kind::RankInCluster: return warp.block.rank;
    case Kind::BlocksInCluster: return volume(launch.cluster);
    case Kind::Lane: return lane;
    case Kind::Warp: return warp.index;
    case Kind::LanesEqual: return lane_bit(lane);
    case Kind::LanesBelow: return lane_bit(lane) - 1;
    case Kind::LanesUpTo: return lane_bit(lane) * 2 - 1;
    case Kind::LanesAbove: return ~(lane_bit(lane) * 2 - 1);
    case Kind::LanesFrom: return ~(lane_bit(lane) - 1);
    case Kind::Multiprocessor:
      return (warp.cluster.number * volume(launch.cluster) + warp.block.rank) % launch.options.multiprocessors;
    case Kind::MultiprocessorCount: return launch.options.multiprocessors;
    case Kind::DynamicSharedBytes: return launch.dynamic_shared_bytes;
  }
  return 0;
}

}  // namespace tileweave::sim
