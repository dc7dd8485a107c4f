#include <algorithm>

#include "analysis/liveness.h"
#include "ir/channel.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::passes {
namespace {

struct Allocation {
  Buffer buffer;
  analysis::Lifetime lifetime;
  int64_t bytes = 0, alignment = 0, offset = 0;
};

std::vector<Allocation> list_allocations(const CompilationUnit& unit) {
  // Reuse relies on the barriers that the compiler places.
  const auto may_reuse = [&](const Buffer& buffer) {
    return unit.switches.insert_barriers && (unit.switches.reuse_shared_memory || unit.temporaries.contains(buffer));
  };
  std::vector<Allocation> allocations;
  for (const auto& [buffer, lifetime] : analysis::lifetimes(unit, Scope::Shared)) {
    const int64_t bytes = unit.storage_bytes(buffer);
    const int64_t alignment = std::max(unit.memory_layout(buffer).alignment(), analysis::kSlotAlignment);
    allocations.push_back({buffer, may_reuse(buffer) ? lifetime : analysis::kForever, bytes, alignment});
  }
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    const auto* roles = stmt.as<ir::Roles>();
    if (roles == nullptr) return;
    for (const ir::ChannelRef& channel : roles->channels) {
      for (const Buffer& barriers : {channel->full, channel->empty}) {
        allocations.push_back({barriers, analysis::kForever, unit.storage_bytes(barriers), barriers->dtype.bytes()});
      }
    }
  });
  return allocations;
}

/// The lowest offset at which `next` overlaps none of `placed` while both are live.
int64_t first_fit(const Allocation& next, std::vector<Allocation> placed) {
  std::erase_if(placed, [&](const Allocation& other) { return !other.lifetime.overlaps(next.lifetime); });
  std::sort(placed.begin(), placed.end(), [](const Allocation& a, const Allocation& b) { return a.offset < b.offset; });
  int64_t offset = 0;
  for (const Allocation& other : placed) {
    if (offset + next.bytes <= other.offset) break;
    offset = std::max(offset, round_up(other.offset + other.bytes, next.alignment));
  }
  return offset;
}

/// Sets the offsets, and returns the bytes used.
int64_t place(std::vector<Allocation>& allocations) {
  std::vector<Allocation> placed;
  int64_t bytes = 0;
  for (Allocation& allocation : allocations) {
    allocation.offset = first_fit(allocation, placed);
    placed.push_back(allocation);
    bytes = std::max(bytes, allocation.offset + allocation.bytes);
  }
  // The CUDA compiler may widen a read to the aligned 16 bytes around it.
  return round_up(bytes, 16);
}

/// Handing storage from one buffer to the next takes a barrier, which a few bytes are not worth.
std::vector<Allocation> without_small_reuse(std::vector<Allocation> allocations, int64_t spare) {
  for (auto smallest = allocations.rbegin(); smallest != allocations.rend() && smallest->bytes <= spare; ++smallest) {
    spare -= round_up(smallest->bytes, smallest->alignment);
    smallest->lifetime = analysis::kForever;
  }
  return allocations;
}

int64_t resident_blocks(int64_t bytes, const target::Target& target) {
  return std::min<int64_t>(blocks_sharing(target.limits, bytes), target.tuning.plenty_of_blocks);
}

}  // namespace

void allocate_shared_memory(CompilationUnit& unit, const Setup& setup) {
  std::vector<Allocation> allocations = list_allocations(unit);
  std::stable_sort(allocations.begin(), allocations.end(),
                   [](const Allocation& a, const Allocation& b) { return a.bytes > b.bytes; });
  std::vector<Allocation> roomy = without_small_reuse(allocations, setup.target.tuning.shared_bytes_not_worth_reuse);
  const int64_t tight_bytes = place(allocations);
  const int64_t roomy_bytes = place(roomy);
  const bool has_room =
      resident_blocks(roomy_bytes, setup.target) >= std::max<int64_t>(resident_blocks(tight_bytes, setup.target), 1);
  unit.shared_bytes = has_room ? roomy_bytes : tight_bytes;
  for (const Allocation& allocation : has_room ? roomy : allocations)
    unit.shared_offsets[allocation.buffer] = allocation.offset;
}

}  // namespace tileweave::passes
