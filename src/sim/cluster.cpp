#include <algorithm>

#include "sim/check/second_run.h"
#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {

Block::Block(Cluster& cluster, int rank)
    : cluster(cluster), rank(rank), index(cluster.launch.block_index(cluster.number, rank)) {
  const Launch& launch = cluster.launch;
  const size_t bytes = launch.program.dynamic_shared_start + launch.dynamic_shared_bytes;
  shared.assign(bytes, kPoison);
  second_shared.assign(bytes, kSecondPoisons[launch.options.seed % kSecondPoisons.size()]);
  live_warps = static_cast<int>(launch.warps_per_block());
  for (int i = 0; i < live_warps; ++i) cluster.warps.push_back(&warps.emplace_back(*this, i));
}

Cluster::Cluster(Launch& launch, uint32_t number)
    : launch(launch), number(number), random(Random(launch.options.seed).below(UINT64_MAX) ^ uint64_t{number} << 20) {
  launch.next_cluster = number + 1;
  const int size = launch.cancelled.erase(number) != 0 ? 0 : static_cast<int>(volume(launch.cluster));
  for (int rank = 0; rank < size; ++rank) blocks.emplace_back(*this, rank);
  live_threads = size * launch.threads_per_block();
}

bool Cluster::run_round() {
  if (blocks.empty()) return launch.ran_afresh = true;
  ++round;
  bool ran = land_transfers(false);
  for (size_t i = 0; i < warps.size(); ++i) {
    std::swap(warps[i], warps[i + random.below(warps.size() - i)]);
    if (warps[i]->live != 0) ran = take_turn(*warps[i]) || ran;
  }
  if (round > postponed_until) throw_postponed_error();
  return ran;
}

bool Cluster::take_turn(Warp& warp) {
  try {
    // Turns of very different lengths let one warp get far ahead of another.
    const bool circled = warp.circles(), ran = warp.run(16 << random.below(8));
    launch.ran_afresh = launch.ran_afresh || (ran && !(circled && warp.circles()));
    return ran;
  } catch (const UninitializedUse& error) {
    // Most often a barrier is missing, and the write is yet to come. The warp stops, and the others get time to make
    // it.
    constexpr uint64_t kGraceRounds = 10'000;
    warp.strands.clear();
    if (!postponed_error.empty()) return true;
    postponed_error = error.what();
    postponed_until = round + kGraceRounds;
    return true;
  }
}

void Cluster::throw_postponed_error() const {
  if (!postponed_error.empty()) throw SimulationError(postponed_error);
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
