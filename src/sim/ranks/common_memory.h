#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/check/timeline.h"
#include "sim/launch.h"
#include "sim/ranks/transfers.h"

namespace tileweave::sim {

struct Cluster;

/// The symmetric heaps of simulated ranks, and what has been done to them. Unlike that of other memory, their past
/// outlives a launch: the host's allocator cannot hand them out again behind the simulator's back.
class CommonMemory {
 public:
  /// What a report says of work that may be long over.
  struct Author {
    std::shared_ptr<const Launch> launch;
    std::string description;  // If there is no launch.
  };

  /// `bases` has one address for each rank from `first_rank` on.
  void add_heap(std::vector<void*> bases, size_t bytes, int first_rank);
  void remove_heap(const void* base);
  bool holds(uint64_t address) const { return find(address).has_value(); }
  /// The rank whose part of a heap holds `address`, or -1.
  int owner_of(uint64_t address) const;
  /// The same place in the part of the heap's `rank`th rank, if there is one.
  std::optional<uint64_t> on_rank(uint64_t address, size_t rank) const;
  /// Whoever acquires `flag` with system scope learns `knowledge`.
  void release_at(uint64_t flag, const Knowledge& knowledge);
  /// Adds the other ranks' copies of the symmetric `spans`, and then all heaps. Their names are kept in `names`.
  void add_reachable(std::vector<runtime::MemorySpan>& spans, std::deque<std::string>& names) const;

  /// Fails with a race between two different pieces of work.
  [[noreturn]] void report_race(const Access& access, const Conflict& conflict, uint64_t seed) const;
  std::string describe(uint64_t address) const;

  Timeline timeline;
  std::map<uint32_t, Author> authors;  // By their first clusters.
  Shadow shadow{Order::GlobalProxy};
  Releases released;  // At the scopes of the device and the system.

 private:
  struct Heap {
    std::vector<void*> bases;
    size_t bytes;
    int first_rank;
  };
  struct Position {
    const Heap* heap;
    size_t rank;
    uint64_t offset;
  };

  std::optional<Position> find(uint64_t address) const;

  std::vector<Heap> heaps_;
};

/// The part that one launch has in a simulation of several ranks.
struct Membership {
  /// Tells the warps of a new cluster what came before the launch.
  void admit(Cluster& cluster) const;
  /// Keeps what the warps of a finished cluster have learnt, for the work that follows in the stream.
  void retire(const Cluster& cluster);

  CommonMemory& common;
  int rank = 0;
  Knowledge at_start, learnt;
  Transfers transfers{};
};

}  // namespace tileweave::sim
