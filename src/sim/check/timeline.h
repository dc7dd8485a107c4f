#pragma once

#include <algorithm>
#include <vector>

#include "sim/check/clock.h"

namespace tileweave::sim {

/// The launches and copies of all ranks, in the order they began. Their clusters are numbered in one sequence, so the
/// number in an access tells whose it was.
///
/// What streams order is kept in the same clocks as all else. Cluster `kStreams` has a party for each stream, whose
/// time is how much of the stream's work is known to be over.
class Timeline {
 public:
  static constexpr uint32_t kStreams = 0;

  struct Entry {
    uint32_t first_cluster;
    int rank;
    Party stream;
    uint32_t position;  // In its stream, from 1.
  };

  /// Returns the number of its first cluster.
  uint32_t add(uint32_t clusters, int rank, Party stream, uint32_t position) {
    entries_.push_back({next_, rank, stream, position});
    next_ += clusters;
    return entries_.back().first_cluster;
  }

  const Entry& entry_of(uint32_t cluster) const {
    return *(std::ranges::upper_bound(entries_, cluster, {}, &Entry::first_cluster) - 1);
  }

  /// Whether `clock` knows that the work to which `cluster` belongs is over.
  bool is_over(uint32_t cluster, const Clock& clock) const {
    const Entry& entry = entry_of(cluster);
    return entry.position <= clock.foreign_time_of(kStreams, entry.stream, Order::Plain);
  }

  /// The same knowledge, without the clusters of work that it knows to be over. Every launch would otherwise pay for
  /// all those before it.
  Knowledge condensed(const Knowledge& knowledge) const {
    Clock clock;
    clock.learn(knowledge, kStreams);
    return without(knowledge, [&](uint32_t cluster) { return cluster != kStreams && is_over(cluster, clock); });
  }

 private:
  std::vector<Entry> entries_;
  uint32_t next_ = kStreams + 1;
};

}  // namespace tileweave::sim
