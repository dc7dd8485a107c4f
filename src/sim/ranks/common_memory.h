#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/check/timeline.h"
#include "sim/launch.h"
#include "sim/ranks/late_signals.h"
#include "sim/ranks/transfers.h"

namespace tileweave::sim {

struct Cluster;

/// The symmetric heaps of simulated ranks, and what has been done to them. Unlike that of other memory, their past
/// outlives a launch: the host's allocator cannot hand them out again behind the simulator's back.
class CommonMemory {
 public:
  /// What is kept of work that may be long over.
  struct Author {
    Knowledge at_start{};
    std::string description{};               // Of work that is no kernel.
    std::shared_ptr<const Launch> launch{};  // Of a kernel of this process.
    /// Of a kernel of another process. Its accesses have the number of a site in place of their `pc`.
    Geometry geometry{};
    std::map<uint32_t, std::string> sites{};
  };

  /// A byte of a heap, in terms that hold in every process.
  struct PortableAddress {
    uint64_t heap = 0, offset = 0;  // The offset runs through the parts of all ranks.
  };

  /// What this process has done that the others have yet to hear of.
  struct News {
    struct Work {
      uint32_t first_cluster, clusters;
    };
    struct Use {
      uint64_t serial;
      Access access;
      Touch touch;
    };

    std::vector<Work> begun;
    std::vector<Use> uses;
    std::map<uint64_t, Knowledge> flags;  // With what had been released there before.
    std::map<std::string, Knowledge> topics;
  };

  /// `bases` has one address for each of `ranks`. All processes know the heap by the same `id`.
  void add_heap(uint64_t id, std::vector<void*> bases, size_t bytes, std::vector<int> ranks);
  void remove_heap(const void* base);
  bool holds(uint64_t address) const { return find(address).has_value(); }
  /// The rank whose part of a heap holds `address`, or -1.
  int owner_of(uint64_t address) const;
  /// The same place in the part of the heap's `rank`th rank, if there is one.
  std::optional<uint64_t> on_rank(uint64_t address, size_t rank) const;
  std::optional<PortableAddress> to_portable(uint64_t address) const;
  /// Nothing if this process has not mapped that heap.
  std::optional<uint64_t> from_portable(PortableAddress address) const;
  /// Adds the other ranks' copies of the symmetric `spans`, and then all heaps. Their names are kept in `names`.
  void add_reachable(std::vector<runtime::MemorySpan>& spans, std::deque<std::string>& names) const;

  /// Puts work on the timeline, and returns the number of its first cluster.
  uint32_t begin(uint32_t clusters, int rank, Party stream, uint32_t position);
  /// `Shadow::touch`, for bytes of a heap.
  bool touch(const Shadow::Operation& operation, const Touch& touch, Conflict& conflict);

  /// At the scopes of the device and the system.
  const Releases& releases() const { return released_; }
  Release& release_to_extend(const Releases::key_type& key);
  /// Whoever acquires `flag` with system scope learns `knowledge`.
  void release_at(uint64_t flag, const Knowledge& knowledge);
  /// All that has been released with system scope at flags among these bytes.
  Knowledge released_within(uint64_t address, uint64_t bytes) const;
  /// The same for hosts, whose flags are topics: names of the occasions on which they meet.
  void release_under(const std::string& topic, const Knowledge& knowledge);
  Knowledge released_under(const std::string& topic) const;

  /// Fails with a race between two different pieces of work.
  [[noreturn]] void report_race(const Access& access, const Conflict& conflict, uint64_t seed) const;
  std::string describe(uint64_t address) const;

  SignalQueue signals;
  Timeline timeline;
  std::map<uint32_t, Author> authors;  // By their first clusters.
  std::optional<News> news;            // Collected while it is set.

 private:
  struct Heap {
    uint64_t id;
    std::vector<void*> bases;
    size_t bytes;
    std::vector<int> ranks;
  };
  struct Position {
    const Heap* heap;
    size_t rank;
    uint64_t offset;
  };

  std::optional<Position> find(uint64_t address) const;

  std::vector<Heap> heaps_;
  Shadow shadow_{Order::GlobalProxy};
  Releases released_;
  std::map<std::string, Knowledge> topics_;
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
