#pragma once

#include <cstdint>

#include "sim/launch.h"
#include "sim/machine.h"

/// Addresses, and checked access to what they name.
///
/// A global address is a host address. A generic address of any other space carries that space in its top 16 bits.
/// A shared address is an offset in the thread's own block, or has `kRankBias` plus a block's rank from bit 24 on.
namespace tileweave::sim {

inline constexpr int kWindowShift = 48, kRankShift = 24;
inline constexpr uint64_t kSharedOffsetMask = (uint64_t{1} << kRankShift) - 1;

/// It leaves the bits of a rank where the hardware has them: pairs clear bit 24 to reach their even block.
inline constexpr int kRankBias = 16;

constexpr uint64_t window_of(Space space) {
  return space == Space::Global ? 0 : (0x7f00 + static_cast<uint64_t>(space)) << kWindowShift;
}

constexpr Space space_of(uint64_t generic_address) {
  for (const Space space : {Space::Shared, Space::Local, Space::Param}) {
    if (generic_address >> kWindowShift == window_of(space) >> kWindowShift) return space;
  }
  return Space::Global;
}

constexpr uint64_t in_block(int rank, uint64_t shared_address) {
  return static_cast<uint64_t>(rank + kRankBias) << kRankShift | (shared_address & kSharedOffsetMask);
}

/// The block that a shared address is in. For a wild address it is one that no cluster has.
constexpr uint64_t rank_named_by(uint64_t shared_address, int own_rank) {
  return shared_address >> kRankShift == 0 ? own_rank : (shared_address >> kRankShift) - kRankBias;
}

/// Bytes that are known to exist.
struct Place {
  Space space;
  uint64_t address;  // A shared one names its block.
  uint8_t* data;
  uint8_t* second_data = nullptr;  // The same bytes in the second run: of shared memory, and of local if there is one.
  Block* block = nullptr;          // Of shared memory.

  Place operator+(uint64_t offset) const {
    return {space, address + offset, data + offset, second_data != nullptr ? second_data + offset : nullptr, block};
  }
};

/// What a lane is about to do, for `locate` to check.
struct Request {
  Space space;
  uint64_t address;
  uint64_t bytes;
  uint64_t alignment;
  bool writes;
};

/// Throws if the bytes are out of bounds or misaligned.
Place locate(Warp& warp, int lane, Request request);

/// Consecutive lanes that access consecutive elements, or all the same one. Most accesses are a few such runs, and are
/// checked a run at a time.
struct Run {
  Place place;
  int lane, lanes;
  uint64_t step;  // From one lane's address to the next: the size of the access, or 0.
};

/// Locates the access of `bytes` that the first of `lanes` makes at the instruction's first input, with as many of the
/// next lanes' as continue it. Removes them from `lanes`.
Run locate_run(Warp& warp, const Instruction& instruction, Mask& lanes, uint64_t bytes, bool writes);

/// Checks one instruction's accesses for races, and records them.
class AccessRecorder {
 public:
  /// For an access that the warp's own lanes make now.
  AccessRecorder(Warp& warp, Mask lanes, bool writes, Scope scope = Scope::None, Unit unit = Unit::Thread);

  /// Hands the access to an asynchronous party, which completes it at `time`.
  AccessRecorder& by(Party party, uint32_t time) {
    operation_.access.party = party;
    operation_.access.time = time;
    return *this;
  }

  /// A `silent` write stores what the bytes already hold.
  void touch(const Place& place, uint64_t bytes, int lane, bool silent = false) {
    touch(place, {place.address, bytes, lane, Touch::kOneLane, silent});
  }
  void touch(const Place& place, const Touch& touch) {
    if (enabled_ && (place.space == Space::Shared || place.space == Space::Global)) check(place, touch);
  }

  const Access& access() const { return operation_.access; }

 private:
  void check(const Place& place, const Touch& touch);

  Warp& warp_;
  bool enabled_;
  Shadow::Operation operation_;
  Conflict conflict_{};
};

/// Stores `value`, and `second_value` for the second run if the place has one. The run's step is not 0.
void write_run(Warp& warp, AccessRecorder& recorder, const Run& run, const void* value, const void* second_value);

/// Notes that the lanes have read `place`. If they did so atomically and left it as it was, they poll it.
void note_read(Warp& warp, Mask lanes, const Place& place, size_t bytes, bool polls);

}  // namespace tileweave::sim
