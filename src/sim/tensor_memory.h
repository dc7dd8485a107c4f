#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "sim/check/shadow.h"

/// Blackwell's tensor memory: 128 lanes by 512 columns of 32-bit cells, which only `tcgen05` instructions reach.
namespace tileweave::sim {

struct Block;

inline constexpr uint32_t kTensorLanes = 128, kTensorColumns = 512;
/// Every instruction uses whole bands of this many lanes, so races are tracked by band and column.
inline constexpr uint32_t kBandLanes = 16;

struct TensorAddress {
  uint32_t lane = 0, column = 0;

  static TensorAddress of(uint32_t bits) { return {bits >> 16, bits & 0xffff}; }
};

/// One instruction's use of tensor memory.
struct TensorUse {
  enum class Kind : uint8_t { None, Load, Store, Product, Copy, Free };

  Kind kind = Kind::None;
  Access access;  // With the party and time by which it is known to be complete.
  Party issuer = 0;
  uint32_t issued_at = 0;
  Party fence = 0;           // Of a load or store: the party whose time says that a fence has followed it.
  uint64_t accumulator = 0;  // Of a product: its address and shape.
};

/// Each block has all of it to itself. Blocks that would share an SM only wait for each other's columns.
struct TensorMemory {
  struct History {
    TensorUse write;
    std::vector<TensorUse> reads;  // Since then: the latest of each party.
  };
  struct Allocation {
    uint32_t columns;
    Access access;
  };
  using Cells = std::array<std::array<uint32_t, kTensorColumns>, kTensorLanes>;

  Cells cells, second_cells;  // See check/second_run.h.
  std::array<std::array<History, kTensorColumns>, kTensorLanes / kBandLanes> histories;
  std::array<bool, kTensorColumns> allocated{};
  std::map<uint32_t, Allocation> allocations;  // By first column.
  uint32_t latest_request = kTensorColumns;
  bool may_allocate = true;
};

TensorMemory& tensor_memory_of(Block& block);

/// Under `.cta_group::2`, the even (0) or the odd (1) block of the pair that `warp` is in. Otherwise its own block.
Block& member_of_group(const Warp& warp, int lane, uint32_t member);

}  // namespace tileweave::sim
