#include "sim/grid.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <numeric>
#include <thread>
#include <utility>

#include "sim/footprint.h"
#include "sim/scheduler.h"

namespace tileweave::sim {
namespace {

/// A seeded permutation of the clusters that takes no memory.
class ClusterOrder {
 public:
  ClusterOrder(uint64_t count, uint64_t seed) : count_(count) {
    Random random(seed);
    first_ = random.below(count);
    stride_ = 1 + random.below(count);
    while (std::gcd(stride_, count) != 1) ++stride_;
  }

  uint64_t size() const { return count_; }
  uint64_t operator[](uint64_t position) const { return (first_ + position * stride_) % count_; }

 private:
  uint64_t count_, first_ = 0, stride_ = 1;
};

class Speculation {
 public:
  Speculation(Launch& launch, const ClusterOrder& order) : launch_(launch), order_(order), options_(launch.options) {
    options_.interrupted = [this] { return stopped_.load(); };
  }

  /// Returns false, with memory as it was before, if the launch has to run on one thread.
  bool run(size_t threads) {
    std::vector<std::future<void>> workers;
    try {
      while (workers.size() < threads) workers.push_back(std::async(std::launch::async, [this] { work(); }));
    } catch (const std::system_error&) {
      stopped_ = true;  // The system has no more threads to give.
    }
    for (const std::future<void>& worker : workers) wait_for(worker);

    if (stopped_) {
      claims_.undo_writes();
      return false;
    }
    for (auto& [position, output] : outputs_) {
      launch_.output.printed += output.printed;
      launch_.output.warnings.merge(output.warnings);
    }
    return true;
  }

 private:
  void wait_for(const std::future<void>& worker) {
    while (worker.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
      if (!launch_.options.interrupted || !launch_.options.interrupted()) continue;
      stopped_ = true;
      throw Interrupted();
    }
  }

  void work() {
    try {
      const DefaultFloatingPoint environment;
      Footprint footprint(claims_);
      Launch launch(launch_, options_, footprint);
      Scheduler scheduler(launch);
      for (uint64_t position = next_++; position < order_.size() && !stopped_; position = next_++) {
        scheduler.run(order_[position], 1);
        if (launch.output.printed.empty() && launch.output.warnings.empty()) continue;
        const std::scoped_lock lock(mutex_);
        outputs_[position] = std::exchange(launch.output, {});
      }
    } catch (const std::exception&) {
      stopped_ = true;  // If it is an error, the run on one thread will find it again, or an earlier one.
    }
  }

  Launch& launch_;
  const ClusterOrder& order_;
  Options options_;
  Claims claims_;
  std::atomic<uint64_t> next_ = 0;
  std::atomic<bool> stopped_ = false;
  std::mutex mutex_;
  std::map<uint64_t, Launch::Output> outputs_;
};

}  // namespace

void run_grid(Launch& launch) {
  const DefaultFloatingPoint environment;
  const uint64_t count = volume(launch.cluster_grid());
  if (count == 0) return;
  Scheduler scheduler(launch);
  // GPUs start blocks in order, and kernels in which a block waits for an earlier one rely on that.
  if (launch.program.blocks_communicate) return scheduler.run(0, count);

  const ClusterOrder order(count, launch.options.seed);
  const int wanted = launch.options.host_threads;
  const uint64_t threads = std::min<uint64_t>(count, wanted > 0 ? wanted : std::thread::hardware_concurrency());
  if (threads > 1 && Speculation(launch, order).run(threads)) return;
  for (uint64_t position = 0; position < count; ++position) scheduler.run(order[position], 1);
}

}  // namespace tileweave::sim
