#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "sim/check/clock.h"
#include "sim/program.h"

namespace tileweave::sim {

class Timeline;

/// What performs an access. Those from `Wgmma` on go through the asynchronous proxy.
enum class Unit : uint8_t {
  Thread,
  Allocation,
  Mbarrier,
  AsyncCopy,
  Transfer,
  Wgmma,
  BulkLoad,
  BulkStore,
  TensorCore,
  Cancel
};

/// One instruction's use of memory. An asynchronous one bears the time at which it will be known to be complete, so it
/// holds its memory from its issue until that time is observed.
struct Access {
  static constexpr uint8_t kUnknownLane = 0xff;

  uint32_t cluster = 0;
  Party party = 0;
  uint32_t time = 0;
  uint32_t pc = 0;
  uint16_t warp = 0;  // The issuing one: its index, plus 32 times the rank of its block.
  uint8_t rank = 0;   // Of its block.
  uint8_t lane = kUnknownLane;
  bool writes = false;
  Scope scope = Scope::None;
  Unit unit = Unit::Thread;
};

struct Conflict {
  enum class Kind : uint8_t {
    Unordered,
    NarrowScope,   // Both are atomic, but not to each other.
    Unpublished,   // Ordered, but through an mbarrier operation whose scope is one block.
    MissingProxy,  // Ordered, but without a proxy fence.
    Lockstep,      // Lanes of one warp, ordered only if the warp runs as one.
  };

  Kind kind;
  Access earlier;
  uint64_t address = 0;
  int lane = 0;  // Of the later access.
};

/// Bytes that consecutive lanes access.
struct Touch {
  static constexpr int kOneLane = 63;

  uint64_t address, bytes;
  int lane;
  int lane_shift = kOneLane;  // Each lane has 2 to this power of the bytes.
  bool silent = false;        // It is a write of what they already hold.
};

/// Remembers, for each byte touched, the accesses that a later one could race with.
///
/// Bytes with the same past share one immutable `History`, and an instruction works out once what becomes of each
/// history it finds. So a bulk copy or a coalesced load costs a comparison per cell, and not a check. A cell covers 16
/// bytes until an access splits it; pages of cells exist only where memory was touched.
class Shadow {
 public:
  /// `proxy` is the fence that asynchronous accesses to this memory need.
  explicit Shadow(Order proxy);

  /// The access that the following calls of `touch` belong to.
  struct Operation {
    uint64_t serial;  // Differs from that of every earlier operation.
    Access access;
    const Clock* clock;
    uint32_t warp_synchronized_at;
    const Timeline* timeline = nullptr;  // If earlier accesses may be those of other launches.
    bool is_checked = false;             // Another shadow has found that it races with nothing before it.
  };

  /// Records the touch, and returns whether it has set `conflict`. That is of the kind `Lockstep` only if there is no
  /// other.
  bool touch(const Operation& operation, const Touch& touch, Conflict& conflict);

 private:
  static constexpr int kPageBits = 10;

  struct Cell {
    uint32_t history = 0;
    uint8_t writer = Access::kUnknownLane, reader = Access::kUnknownLane;  // The lanes of the latest accesses.
    bool shared_write = false;  // Several lanes made the latest write together.
  };

  struct Page {
    int cell_bits = kPageBits;  // Until the first touch, which gives it cells.
    std::vector<Cell> cells;
  };

  struct History {
    std::vector<Access> accesses;  // Oldest first.
    uint32_t references = 0;
    uint64_t made_by = 0;
    // What the operation `seen_by` makes of this history, by whether it is silent.
    std::array<uint64_t, 2> seen_by{};
    std::array<uint64_t, 2> plainly_seen_by{};  // The same, if no cell needs a look at its lanes.
    std::array<uint32_t, 2> successor{};
    std::array<bool, 2> follows_own_write{}, follows_own_read{};
  };

  Page& page_at(uint64_t address);
  void split(Page& page, int cell_bits);
  std::optional<Conflict> find_conflict(const Operation& operation, const std::vector<Access>& past) const;
  std::optional<Conflict> derive(const Operation& operation, uint32_t history, bool silent);
  std::optional<Conflict> touch_cell(const Operation& operation, Cell& cell, int lane, bool silent);
  void advance(Cell& cell, bool writes, int lane, bool silent);
  Access with_lane(Access access, const Cell& cell) const;
  uint32_t new_history();

  Order proxy_;
  std::unordered_map<uint64_t, Page> pages_;
  std::array<std::pair<uint64_t, Page*>, 256> recent_pages_{};
  std::vector<History> histories_;  // The first is the empty one.
  std::vector<uint32_t> free_histories_;
};

}  // namespace tileweave::sim
