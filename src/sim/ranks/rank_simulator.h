#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/peer_failure.h"
#include "runtime/stream_mark.h"
#include "sim/ranks/flag_use.h"
#include "sim/simulator.h"

namespace tileweave::sim {

struct RankSetup {
  /// The ranks of this process, each of which is one host thread.
  int first_rank = 0, ranks = 1;
  /// In seconds: how long a rank waits for what the simulator cannot see, which is host code and other processes.
  double timeout = 60;
  /// If several processes simulate one rank each: how many, and the path of an empty file for them to share. They
  /// must agree on whether races are checked.
  int processes = 1;
  std::string journal_path{};
};

/// Several simulated GPUs under one scheduler. A stream tells whose the work is.
///
/// Kernels advance only while every rank's thread is waiting in here, so a run depends on the seed alone, and ranks
/// that all wait for each other are known to. A call that queues work on a rank's main stream returns when that is
/// done; on its side stream, at once. The first failure ends the simulation: the rank whose work failed gets the
/// `SimulationError`, and the others a `runtime::PeerFailure`.
class RankSimulator : public runtime::Device {
 public:
  virtual runtime::Stream stream_of(int rank, bool side) = 0;
  /// Later work on `stream` follows all that has been queued on `other`.
  virtual void follow(runtime::Stream stream, runtime::Stream other) = 0;
  /// It keeps the simulator alive.
  virtual std::unique_ptr<runtime::StreamMark> make_mark() = 0;
  /// `site` is the user's line, for reports.
  virtual void copy_at(void* to, const void* from, size_t bytes, runtime::Stream stream, const std::string& site) = 0;
  virtual void use_flag(FlagUse use, void* flag, int bytes, uint64_t value, runtime::Stream stream,
                        const std::string& site) = 0;

  /// `bases` has an address for each of `ranks`, those of other processes too. They all give the heap the same `id`.
  virtual void add_heap(uint64_t id, std::vector<void*> bases, size_t bytes, std::vector<int> ranks) = 0;
  virtual void remove_heap(const void* base) = 0;

  /// How the simulator is told of an order that hosts bring about by their own means. The work that a host knows to be
  /// over when it releases comes before what any host queues after it has acquired the same topic.
  virtual void host_release(int rank, const std::string& topic) = 0;
  virtual void host_acquire(int rank, const std::string& topic) = 0;
  /// The same before a host writes, or after it has read, `count` consecutive flags of `bytes` bytes.
  virtual void host_release(int rank, const void* flags, size_t count, size_t bytes) = 0;
  virtual void host_acquire(int rank, const void* flags, size_t count, size_t bytes) = 0;

  /// Waits for the rank's streams, and then for the other `members`, which are of this process, to do the same.
  virtual void barrier(int rank, const std::vector<int>& members) = 0;
  /// The rank's thread will not call again.
  virtual void leave(int rank) = 0;
  /// Ends the simulation for a reason of the host's. Any thread may call it.
  virtual void abandon(const std::string& reason) = 0;
  /// The rank that got the simulation's own error, or -1.
  virtual int failed_rank() = 0;
};

std::shared_ptr<RankSimulator> make_rank_simulator(Options options, const RankSetup& setup);

}  // namespace tileweave::sim
