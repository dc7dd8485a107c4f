#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "sim/launch.h"

namespace tileweave::sim {

/// What the latest launches did, so that a timing loop does not simulate the same one again and again.
///
/// A run depends on nothing but the code, the launch's shape and arguments, the seed, and the memory that it can reach.
/// If all of those are byte for byte what they were for an earlier launch, then so is the outcome, and that is copied.
/// No program can tell, unless it changes memory while a kernel polls it; such kernels always run.
class RecentLaunches {
 public:
  /// Has the effect of `run_grid`. `module` tells the code from that of any other module, even one that has gone.
  /// The first `own_spans` of the launch's memory are not in use by other threads.
  void run(Launch& launch, uint64_t module, size_t own_spans);

 private:
  struct Record {
    std::string key;
    std::vector<std::string> before;
    std::vector<std::string> after{};  // Empty for a span that stayed as it was.
    Launch::Output output{};
    size_t bytes = 0;
  };

  std::shared_ptr<const Record> find(const std::string& key, const Launch& launch);
  void add(Record record);

  std::mutex mutex_;
  std::list<std::shared_ptr<const Record>> records_;  // The most recently used first.
};

}  // namespace tileweave::sim
