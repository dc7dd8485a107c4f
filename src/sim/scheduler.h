#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "sim/launch.h"
#include "sim/machine.h"

namespace tileweave::sim {

/// Takes turns among the clusters that are resident together, on the calling thread, and notices when none can go on.
class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch), random_(launch.options.seed) {}

  /// Runs the clusters `first` to `first + count - 1`, which start in that order as room for them appears.
  void run(uint64_t first, uint64_t count);

  /// The same, a round at a time, for launches that take turns.
  void start(uint64_t first, uint64_t count);
  /// Returns false if no thread will get further unless another launch changes something.
  bool step();
  bool is_done() const { return next_ == end_ && resident_.empty(); }
  /// Another launch has changed something.
  void wake();
  /// Whether all the warps that ran in the last round go in circles.
  bool only_circles() const { return circling_rounds_ > 0; }
  [[noreturn]] void report_stall() const;

 private:
  /// Returns false if no thread will ever get further.
  bool run_round();
  bool any_warp_computes() const;
  /// Counts a round in which threads only polled. Returns whether they may yet give up.
  bool is_patient();
  /// Lets every `try_wait` give up, in case its thread has something else to do. Returns whether there was one.
  bool time_out_waits();

  Launch& launch_;
  Random random_;
  std::vector<std::unique_ptr<Cluster>> resident_;
  uint64_t next_ = 0, end_ = 0;  // The clusters that have not started.
  uint64_t turns_ = 0;
  struct {
    uint64_t rounds = 0, turns = 0;
  } idle_;
  uint64_t circling_rounds_ = 0;
};

}  // namespace tileweave::sim
