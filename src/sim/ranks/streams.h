#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "sim/machine.h"
#include "sim/ranks/work.h"

namespace tileweave::sim {

/// A queue of work, of which only the first runs.
struct SimulatedStream {
  struct Item {
    std::unique_ptr<Work> work;  // Null if it only follows the other stream.
    Knowledge known;             // To the host that queued it.
    const SimulatedStream* other = nullptr;
    uint32_t other_position = 0;
    bool started = false;
    uint64_t delay = 0;  // In rounds.
  };

  int rank = 0;
  Party party = 0;
  bool is_side = false;
  std::deque<Item> items;
  uint32_t queued = 0, completed = 0;
  Knowledge known;  // Once the completed work is over.
};

/// The streams of all ranks, which take turns.
class Streams {
 public:
  Streams(int first_rank, int ranks, uint64_t seed);

  SimulatedStream& of(int rank, bool side) { return streams_.at((rank - first_rank_) * 2 + (side ? 1 : 0)); }
  bool are_empty() const;
  /// Gives the first item of each stream a turn, and returns the liveliest of their steps. If one throws,
  /// `current_rank` is whose it was.
  Work::Step run_round(CommonMemory& common);
  int current_rank() const { return current_rank_; }
  /// Lines that say what each stream waits for.
  std::string complaints() const;
  void clear();

 private:
  Work::Step take_turn(SimulatedStream& stream, CommonMemory& common);

  int first_rank_;
  std::deque<SimulatedStream> streams_;
  std::vector<SimulatedStream*> order_;
  Random random_;
  int current_rank_ = 0;
};

}  // namespace tileweave::sim
