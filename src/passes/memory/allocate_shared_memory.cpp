#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include "analysis/epilogue.h"
#include "analysis/liveness.h"
#include "analysis/run_time_sizes.h"
#include "ir/channel.h"
#include "ir/manual_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::passes {
namespace {

constexpr int64_t kVectorBytes = 16;

struct Allocation {
  Buffer buffer;
  analysis::Lifetime lifetime;
  int64_t bytes = 0, alignment = 0, offset = 0;
};

/// Where each buffer lies. They are placed in this order.
struct Placement {
  std::vector<Allocation> allocations;
  int64_t bytes = 0;
};

/// What copy engines and tensor cores need. A tile that starts a row of the banks is also the quickest to fill.
int64_t tile_alignment(const Buffer& buffer, const CompilationUnit& unit) {
  return std::max(unit.memory_layout(buffer).alignment(), analysis::kSlotAlignment);
}

/// The buffers that need another alignment than that of a vector.
std::map<Buffer, int64_t> special_alignments(const CompilationUnit& unit) {
  const Block& body = unit.kernel.body;
  std::map<Buffer, int64_t> alignments;
  // Code that has the address of a tile may give it to a copy engine.
  for (const Buffer& buffer : analysis::addressed_buffers(body)) {
    if (buffer->scope == Scope::Shared && unit.storage_bytes(buffer) >= analysis::kSlotAlignment)
      alignments[buffer] = tile_alignment(buffer, unit);
  }
  for (const auto& [buffer, ring] : unit.rings) alignments[buffer] = tile_alignment(buffer, unit);
  for (const ir::Access& access : effects_of(body).accesses) {
    const Buffer storage = storage_of(access.region.buffer);
    if (access.async_proxy && storage->scope == Scope::Shared) alignments[storage] = tile_alignment(storage, unit);
  }
  ir::walk(body, [&](const Stmt& stmt) {
    if (const auto* init = stmt.as<ir::MbarrierInit>()) alignments[init->barriers] = init->barriers->dtype.bytes();
  });
  return alignments;
}

std::vector<Allocation> list_allocations(const CompilationUnit& unit) {
  // Reuse relies on the barriers that the compiler places.
  const auto may_reuse = [&](const Buffer& buffer) {
    return unit.switches.insert_barriers && (unit.switches.reuse_shared_memory || unit.temporaries.contains(buffer));
  };
  const std::map<Buffer, int64_t> special = special_alignments(unit);
  std::vector<Allocation> allocations;
  for (const auto& [buffer, lifetime] : analysis::lifetimes(unit, Scope::Shared)) {
    allocations.push_back({buffer, may_reuse(buffer) ? lifetime : analysis::kForever, unit.storage_bytes(buffer),
                           special.contains(buffer) ? special.at(buffer) : kVectorBytes});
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

/// For each allocation, the earlier ones in the list that are live together with it.
std::vector<std::vector<size_t>> find_rivals(const std::vector<Allocation>& allocations) {
  std::vector<size_t> by_start(allocations.size());
  std::iota(by_start.begin(), by_start.end(), 0);
  std::ranges::sort(by_start, {}, [&](size_t i) { return allocations[i].lifetime.first; });
  std::vector<std::vector<size_t>> rivals(allocations.size());
  for (auto one = by_start.begin(); one != by_start.end(); ++one) {
    const analysis::Lifetime& lifetime = allocations[*one].lifetime;
    for (auto other = one + 1; other != by_start.end() && lifetime.overlaps(allocations[*other].lifetime); ++other)
      rivals[std::max(*one, *other)].push_back(std::min(*one, *other));
  }
  return rivals;
}

/// Gives each allocation in turn the lowest offset that is free for its lifetime.
Placement place(std::vector<Allocation> allocations) {
  std::vector<std::vector<size_t>> rivals = find_rivals(allocations);
  int64_t bytes = 0;
  for (size_t i = 0; i < allocations.size(); ++i) {
    Allocation& next = allocations[i];
    next.offset = 0;
    std::ranges::sort(rivals[i], {}, [&](size_t rival) { return allocations[rival].offset; });
    for (const size_t rival : rivals[i]) {
      const Allocation& other = allocations[rival];
      if (next.offset + next.bytes <= other.offset) break;
      next.offset = std::max(next.offset, round_up(other.offset + other.bytes, next.alignment));
    }
    bytes = std::max(bytes, next.offset + next.bytes);
  }
  // The CUDA compiler may widen a read to the aligned vector around it.
  return {std::move(allocations), round_up(bytes, kVectorBytes)};
}

/// Spends some bytes on speed. Tiles are well aligned, and small buffers keep their storage, since handing that on
/// takes a barrier.
Placement place_roomily(std::vector<Allocation> largest_first, const CompilationUnit& unit, int64_t spare) {
  for (Allocation& each : largest_first) {
    if (each.bytes >= analysis::kSlotAlignment && each.alignment >= kVectorBytes)
      each.alignment = tile_alignment(each.buffer, unit);
  }
  for (auto small = largest_first.rbegin(); small != largest_first.rend() && small->bytes <= spare; ++small) {
    spare -= round_up(small->bytes, small->alignment);
    small->lifetime = analysis::kForever;
  }
  return place(std::move(largest_first));
}

/// No one order always packs best, so a kernel that would not fit gets others: one that wastes least on padding, and
/// ones that follow the lifetimes.
Placement place_tightly(const std::vector<Allocation>& largest_first, int64_t limit) {
  Placement best = place(largest_first);
  const auto try_order = [&](const auto& key) {
    if (best.bytes <= limit) return;
    std::vector<Allocation> ordered = largest_first;
    std::stable_sort(ordered.begin(), ordered.end(),
                     [&](const Allocation& a, const Allocation& b) { return key(a) < key(b); });
    if (Placement trial = place(std::move(ordered)); trial.bytes < best.bytes) best = std::move(trial);
  };
  try_order([](const Allocation& each) { return std::tuple(-each.alignment, each.bytes % each.alignment != 0); });
  try_order([](const Allocation& each) { return each.lifetime.first; });
  try_order([](const Allocation& each) { return each.lifetime.first - each.lifetime.last; });
  return best;
}

std::vector<Allocation> by_size(std::vector<Allocation> allocations) {
  std::ranges::stable_sort(allocations, std::greater(), &Allocation::bytes);
  return allocations;
}

/// It costs a barrier, so only a kernel that would not fit otherwise does this.
void hand_operands_to_epilogue(CompilationUnit& unit, std::vector<Allocation>& allocations) {
  Block& body = unit.kernel.body;
  const std::optional<analysis::Epilogue> epilogue = analysis::find_epilogue(body);
  if (!epilogue) return;
  const auto barrier = body.insert(body.begin() + static_cast<ptrdiff_t>(epilogue->first), epilogue->barrier);
  const auto last = static_cast<int>(analysis::statements_by_position({body.begin(), barrier}).size());
  allocations = by_size(list_allocations(unit));
  for (Allocation& each : allocations) {
    if (epilogue->operands.contains(each.buffer)) each.lifetime.last = last;
    if (epilogue->own.contains(each.buffer)) each.lifetime.first = std::max(each.lifetime.first, last + 1);
  }
  unit.remarks.add(Remark::Kind::Inserted, barrier->location(),
                   "barrier, so that the epilogue can have the memory of the gemms' operands");
}

int64_t resident_blocks(int64_t bytes, const target::Target& target) {
  return std::min<int64_t>(blocks_sharing(target.limits, bytes), target.tuning.plenty_of_blocks);
}

}  // namespace

void allocate_shared_memory(CompilationUnit& unit, const Setup& setup) {
  const target::Target& target = setup.target;
  const int64_t limit = target.limits.shared_bytes;
  std::vector<Allocation> allocations = by_size(list_allocations(unit));
  Placement tight = place_tightly(allocations, limit);
  if (tight.bytes > limit && unit.switches.reuse_shared_memory) {
    hand_operands_to_epilogue(unit, allocations);
    tight = place_tightly(allocations, limit);
  }
  const Placement roomy = place_roomily(allocations, unit, target.tuning.shared_bytes_not_worth_reuse);
  const bool has_room = !setup.strategy.frugal && resident_blocks(roomy.bytes, target) >=
                                                      std::max<int64_t>(resident_blocks(tight.bytes, target), 1);
  const Placement& chosen = has_room ? roomy : tight;
  // Two pairs on the same SMs could each get the tensor memory of one, and wait for that of the other.
  const auto is_pair = [](const Stmt& stmt) { return stmt.is<ir::Roles>() && stmt.as<ir::Roles>()->pairs_gemms(); };
  unit.shared_bytes = std::max(chosen.bytes, std::ranges::any_of(unit.kernel.body, is_pair) ? limit / 2 : 0);
  for (const Allocation& each : chosen.allocations)
    unit.shared_offsets[each.buffer] = analysis::has_run_time_size(each.buffer) ? chosen.bytes : each.offset;
}

}  // namespace tileweave::passes
