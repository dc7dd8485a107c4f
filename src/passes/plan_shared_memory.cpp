#include <algorithm>

#include "analysis/liveness.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/channel.h"

namespace tileweave::passes {
namespace {

using ir::Buffer;

struct Allocation {
  Buffer buffer;
  analysis::Lifetime lifetime;
  int64_t bytes = 0, alignment = 0, offset = 0;
};

std::vector<Allocation> list_allocations(const KernelPlan& plan) {
  // Reuse relies on the barriers that the compiler places.
  const auto may_reuse = [&](const Buffer& buffer) {
    return plan.switches.insert_barriers && (plan.switches.reuse_shared_memory || plan.temporaries.contains(buffer));
  };
  std::vector<Allocation> allocations;
  for (const auto& [buffer, lifetime] : analysis::lifetimes(plan, ir::Scope::Shared)) {
    const int64_t bytes = plan.storage_bytes(buffer);
    const int64_t alignment = std::max(plan.memory_layout(buffer).alignment(), analysis::kSlotAlignment);
    allocations.push_back({buffer, may_reuse(buffer) ? lifetime : analysis::kForever, bytes, alignment});
  }
  ir::walk(plan.kernel.body, [&](const ir::Stmt& stmt) {
    const auto* roles = stmt.as<target::Roles>();
    if (roles == nullptr) return;
    for (const target::ChannelRef& channel : roles->channels) {
      for (const Buffer& barriers : {channel->full, channel->empty}) {
        allocations.push_back({barriers, analysis::kForever, plan.storage_bytes(barriers), barriers->dtype.bytes()});
      }
    }
  });
  return allocations;
}

/// The lowest offset at which `next` meets none of `placed` while both are live.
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
std::vector<Allocation> without_small_reuse(std::vector<Allocation> allocations) {
  int64_t spare = 4096;
  for (auto smallest = allocations.rbegin(); smallest != allocations.rend() && smallest->bytes <= spare; ++smallest) {
    spare -= round_up(smallest->bytes, smallest->alignment);
    smallest->lifetime = analysis::kForever;
  }
  return allocations;
}

int64_t resident_blocks(int64_t bytes, const target::Target& target) {
  constexpr int64_t kPlenty = 8;
  return std::min((target.shared_bytes + target::kReservedSharedBytes) / (bytes + target::kReservedSharedBytes),
                  kPlenty);
}

}  // namespace

void plan_shared_memory(KernelPlan& plan, const Setup& setup) {
  std::vector<Allocation> allocations = list_allocations(plan);
  std::stable_sort(allocations.begin(), allocations.end(),
                   [](const Allocation& a, const Allocation& b) { return a.bytes > b.bytes; });
  std::vector<Allocation> roomy = without_small_reuse(allocations);
  const int64_t tight_bytes = place(allocations);
  const int64_t roomy_bytes = place(roomy);
  const bool has_room =
      resident_blocks(roomy_bytes, setup.target) >= std::max<int64_t>(resident_blocks(tight_bytes, setup.target), 1);
  plan.shared_bytes = has_room ? roomy_bytes : tight_bytes;
  for (const Allocation& allocation : has_room ? roomy : allocations)
    plan.shared_offsets[allocation.buffer] = allocation.offset;
}

}  // namespace tileweave::passes
