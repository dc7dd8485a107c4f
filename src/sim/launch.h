#pragma once

#include <array>
#include <map>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/device.h"
#include "sim/check/shadow.h"
#include "sim/program.h"
#include "sim/simulator.h"

namespace tileweave::sim {

class Footprint;
struct Membership;

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// The position of the `linear`th element of `size`, with x running fastest.
inline Dim3 position_in(const Dim3& size, uint64_t linear) {
  return {static_cast<uint32_t>(linear % size[0]), static_cast<uint32_t>(linear / size[0] % size[1]),
          static_cast<uint32_t>(linear / size[0] / size[1])};
}

struct Release {
  Knowledge known;
  uint32_t condensed_by = 0;  // The first cluster of the last launch to do that.
};

/// What has been released at an address, by the scope within which it can be acquired and that scope's number.
using Releases = std::map<std::tuple<uint64_t, Scope, uint64_t>, Release>;

/// How a launch's threads are arranged and numbered.
struct Geometry {
  Dim3 cluster_grid() const { return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]}; }
  Dim3 block_index(uint32_t cluster_number, int rank) const;
  uint32_t threads_per_block() const { return volume(block); }
  uint32_t warps_per_block() const { return (threads_per_block() + kWarpSize - 1) / kWarpSize; }

  Dim3 grid{}, block{}, cluster{};
  uint32_t first_cluster = 0;  // Not 0 among other ranks' launches.
};

/// One run of a kernel: what was asked for, and the state that its clusters share.
struct Launch : Geometry {
  /// Throws `SimulationError` if the GPU would refuse the request. `reachable` is all global memory that it may touch.
  Launch(const Program& program, const Options& options, const runtime::LaunchRequest& request,
         std::span<const runtime::MemorySpan> reachable);

  /// The same launch, not yet started, for another host thread to run a share of.
  Launch(const Launch& whole, const Options& options, Footprint& footprint);

  /// The span that holds all of the bytes, or null.
  const runtime::MemorySpan* find_span(uint64_t address, uint64_t bytes);
  /// The most registers that a thread can start with.
  int initial_registers() const;
  /// How many clusters the simulated GPU holds at once.
  uint64_t resident_clusters() const;

  const Program& program;
  const Options& options;
  uint32_t dynamic_shared_bytes;
  std::vector<uint8_t> parameters;
  std::span<const runtime::MemorySpan> memory;
  const runtime::MemorySpan* recent_span = nullptr;
  Footprint* footprint = nullptr;
  /// Set while it runs among other ranks' launches.
  Membership* membership = nullptr;

  /// Counts changes that a waiting thread could notice.
  uint64_t progress = 0;
  /// A thread looked again at something that had not changed.
  bool polled_in_vain = false;
  /// A warp has run that does not go in circles.
  bool ran_afresh = false;

  /// The first cluster that has not started, and those from there on that others have taken over.
  uint32_t next_cluster = 0;
  std::set<uint32_t> cancelled;

  uint64_t operations = 0;
  Shadow global_shadow{Order::GlobalProxy};
  Releases released;

  struct Output {
    std::string printed;
    std::map<std::pair<uint32_t, uint32_t>, std::string> warnings;  // By the sites that they speak of.

    void print(const Options& to) const;
    void warn(const Options& to) const;
  } output;
};

}  // namespace tileweave::sim
