#pragma once

#include <algorithm>
#include <cstdint>

/// A wait for too little is a race only if it ends before the signal that it should have waited for. So a warp that is
/// about to release something to other ranks is held back until all else is idle, and then one such warp goes on at a
/// time. One seed in ten holds nothing back, which finds the faults that need a sender to run far ahead.
namespace tileweave::sim {

inline bool holds_signals_back(uint64_t seed) { return seed % 10 != 9; }

/// Of all ranks.
struct SignalQueue {
  uint64_t idle_rounds = 0, last_ticket = 0;
};

/// Of one warp.
class SignalHold {
 public:
  /// Asked in each of the warp's turns, until it says no.
  bool holds(SignalQueue& queue) {
    if (turns_ == 0) ticket_ = queue.last_ticket = std::max(queue.last_ticket, queue.idle_rounds + 1) + 1;
    if (queue.idle_rounds < ticket_ && ++turns_ < kMostTurns) return true;
    if (queue.idle_rounds < ticket_) --queue.last_ticket;
    turns_ = 0;
    return false;
  }

 private:
  /// Others may be busy for ever, in a loop that only this signal ends.
  static constexpr int kMostTurns = 256;

  uint64_t ticket_ = 0;
  int turns_ = 0;
};

}  // namespace tileweave::sim
