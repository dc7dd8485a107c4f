#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

#include "eval/scalars.h"

namespace tileweave::eval {

/// The elements of each operand of a collective, in row-major order.
using Contribution = std::vector<std::vector<Bits>>;

/// Runs the blocks of a cluster one at a time, each until it has to wait for the others.
class Meeting {
 public:
  explicit Meeting(int blocks) : given_(blocks) {}

  /// Calls `block` with each rank, and throws the first exception that any does.
  void run(const std::function<void(int)>& block);
  /// Waits for all blocks to reach the same `place`, and gives what each brought.
  std::vector<Contribution> exchange(const void* place, int rank, Contribution own);

 private:
  std::mutex mutex_;  // Held by the block that runs.
  std::condition_variable_any changed_;
  std::vector<Contribution> given_, taken_;
  const void* place_ = nullptr;
  size_t waiting_ = 0;
  int64_t round_ = 0;
  bool has_ended_ = false;
  std::exception_ptr failure_;
};

}  // namespace tileweave::eval
