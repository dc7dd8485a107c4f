#pragma once

#include <string_view>

#include <optional>

#include "target/target.h"

/// How an SM shares its resources among blocks.
namespace tileweave::target {

/// As many of `registers` as a thread can be given.
int whole_registers(const Limits& limits, int registers);

/// What each thread is launched with, if an SM is to hold `blocks` of `threads` each. 0 blocks count as one.
int registers_at_launch(const Limits& limits, int threads, int blocks);

/// How many blocks that each have `bytes` of shared memory fit an SM.
int64_t blocks_sharing(const Limits& limits, int64_t bytes);

struct Occupancy {
  int blocks = 0;               // That one SM holds at a time.
  std::string_view limited_by;  // "shared memory", "registers", "threads" or "the hardware".
};

Occupancy occupancy(const Limits& limits, int threads, int registers_per_thread, int64_t shared_bytes);

/// Whether each block of a grid is sure to find an SM to itself. `blocks` is nothing if only a call knows it.
bool has_sm_for_each(const Tuning& tuning, std::optional<int64_t> blocks, int64_t cluster_size);

}  // namespace tileweave::target
