#include <algorithm>
#include <memory>
#include <numeric>

#include "sim/check/deadlock.h"
#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {
namespace {

/// Threads that poll for this many rounds, while nothing changes and nobody computes, will poll for ever.
constexpr int kMaxIdleRounds = 10'000;
/// A warp that has gone this many instructions without waiting is computing, and not spinning.
constexpr uint64_t kComputing = 4096;
constexpr uint64_t kRoundsBetweenInterruptChecks = 64;

using Clusters = std::vector<std::unique_ptr<Cluster>>;

bool any_warp_computes(const Clusters& resident) {
  return std::ranges::any_of(resident, [](const auto& cluster) {
    return std::ranges::any_of(cluster->warps, [](const Warp* warp) {
      return warp->live != 0 && warp->executed - warp->executed_at_last_wait > kComputing &&
             std::ranges::count(warp->strands, Wait::None, &Strand::wait) > 0;
    });
  });
}

/// Lets every `try_wait` give up, in case its thread has something else to do. Returns whether there was one.
bool time_out_waits(const Clusters& resident) {
  bool any = false;
  for (const auto& cluster : resident) {
    for (Warp* warp : cluster->warps) {
      for (Strand& strand : warp->strands) {
        if (strand.wait != Wait::Mbarrier) continue;
        strand.wait = Wait::None;
        warp->timed_out |= strand.lanes;
        any = true;
      }
    }
  }
  return any;
}

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch), random_(launch.options.seed) {}

  /// Runs the clusters `number(0)` to `number(count - 1)`, of which `capacity` are resident at a time.
  template <class Numbering>
  void run(uint64_t count, uint64_t capacity, const Numbering& number) {
    for (uint64_t started = 0; started < count || !resident_.empty();) {
      for (; started < count && resident_.size() < capacity; ++started) {
        resident_.push_back(std::make_unique<Cluster>(launch_, number(started)));
      }
      if (!run_round()) report_deadlock(launch_, resident_, launch_.program.blocks_communicate ? count - started : 0);
      std::erase_if(resident_, [](const auto& cluster) { return cluster->live_threads == 0; });
    }
  }

 private:
  /// Returns false if no thread will ever get further.
  bool run_round() {
    const uint64_t progress = launch_.progress;
    launch_.polled_in_vain = false;
    bool ran = false;
    for (size_t i = 0; i < resident_.size(); ++i) {
      if (rounds_++ % kRoundsBetweenInterruptChecks == 0 && launch_.options.interrupted &&
          launch_.options.interrupted()) {
        throw Interrupted();
      }
      std::swap(resident_[i], resident_[i + random_.below(resident_.size() - i)]);
      ran = resident_[i]->run_round() || ran;
    }
    if (launch_.progress != progress || any_warp_computes(resident_)) {
      idle_rounds_ = 0;
      return true;
    }
    if (ran && !launch_.polled_in_vain) return true;

    bool landed = false;
    for (const auto& cluster : resident_) landed = cluster->land_transfers(true) || landed;
    if (landed) return true;
    return ++idle_rounds_ < kMaxIdleRounds && (time_out_waits(resident_) || ran);
  }

  Launch& launch_;
  Random random_;
  Clusters resident_;
  uint64_t rounds_ = 0;
  int idle_rounds_ = 0;
};

}  // namespace

void run(Launch& launch) {
  const uint64_t count = volume(launch.cluster_grid());
  if (count == 0) return;
  if (launch.program.blocks_communicate) {
    // GPUs start blocks in order, and kernels in which a block waits for an earlier one rely on that.
    return Scheduler(launch).run(count, launch.resident_clusters(), [](uint64_t i) { return i; });
  }
  Random random(launch.options.seed);
  const uint64_t first = random.below(count);
  uint64_t stride = 1 + random.below(count);
  while (std::gcd(stride, count) != 1) ++stride;
  Scheduler(launch).run(count, 1, [&](uint64_t i) { return (first + i * stride) % count; });
}

}  // namespace tileweave::sim
