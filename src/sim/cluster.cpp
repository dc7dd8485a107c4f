#include <algorithm>

#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {

Block::Block(Cluster& cluster, int rank)
    : cluster(cluster), rank(rank), index(cluster.launch.block_index(cluster.number, rank)) {
  const Launch& launch = cluster.launch;
  const size_t bytes = launch.program.dynamic_shared_start + launch.dynamic_shared_bytes;
  shared.assign(bytes, kPoison);
  shared_twin.assign(bytes, kTwinPoison);
  live_warps = static_cast<int>(launch.warps_per_block());
  for (int i = 0; i < live_warps; ++i) cluster.warps.push_back(&warps.emplace_back(*this, i));
}

Cluster::Cluster(Launch& launch, uint32_t number)
    : launch(launch), number(number), random(Random(launch.options.seed).below(UINT64_MAX) ^ uint64_t{number} << 20) {
  const int size = static_cast<int>(volume(launch.cluster));
  for (int rank = 0; rank < size; ++rank) blocks.emplace_back(*this, rank);
  live_threads = size * launch.threads_per_block();
}

bool Cluster::run_round() {
  ++round;
  bool ran = land_transfers(false);
  for (size_t i = 0; i < warps.size(); ++i) {
    std::swap(warps[i], warps[i + random.below(warps.size() - i)]);
    // Turns of very different lengths let one warp get far ahead of another.
    if (warps[i]->live != 0) ran = warps[i]->run(16 << random.below(8)) || ran;
  }
  return ran;
}

bool Cluster::land_transfers(bool all) {
  bool landed = false;
  for (size_t i = 0; i < transfers.size();) {
    if (!all && transfers[i].due > round) {
      ++i;
      continue;
    }
    const Transfer transfer = std::move(transfers[i]);
    transfers.erase(transfers.begin() + static_cast<ptrdiff_t>(i));
    transfer.land();
    landed = true;
  }
  return landed;
}

}  // namespace tileweave::sim
