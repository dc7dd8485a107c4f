#include "sim/check/report.h"

#include <algorithm>
#include <charconv>

#include "sim/ranks/common_memory.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

const plan::SourceEntry& site_at(const Launch& launch, uint32_t pc) {
  return launch.program.sites[launch.program.code[pc].site];
}

std::string index_text(const Dim3& index, const Dim3& size) {
  if (size[2] > 1) return format("({}, {}, {})", index[0], index[1], index[2]);
  return size[1] > 1 ? format("({}, {})", index[0], index[1]) : to_text(index[0]);
}

std::string hexadecimal(uint64_t value) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), value, 16).ptr);
}

/// A named range of addresses.
struct Extent {
  std::string_view name;
  uint64_t start = 0, bytes = 0;

  uint64_t distance_to(uint64_t address) const {
    return address < start ? start - address : address - start < bytes ? 0 : address - start - bytes + 1;
  }
};

/// The buffer that `address` is in or, failing that, most likely was meant to be in.
std::optional<Extent> nearest_buffer(const Launch& launch, Space space, uint64_t address, uint32_t pc,
                                     bool is_inside = true) {
  std::vector<Extent> extents;
  if (space == Space::Global) {
    for (const auto& span : launch.memory)
      extents.push_back({span.name, reinterpret_cast<uintptr_t>(span.base), span.bytes});
  } else if (space == Space::Shared) {
    for (const auto& buffer : launch.program.shared_buffers) {
      extents.push_back({buffer.name, static_cast<uint64_t>(buffer.offset), static_cast<uint64_t>(buffer.bytes)});
    }
  }
  if (extents.empty()) return std::nullopt;
  const std::vector<std::string>& touched = site_at(launch, pc).shared_buffers;
  return std::ranges::min(extents, {}, [&](const Extent& extent) {
    const uint64_t distance = extent.distance_to(address);
    return std::tuple(is_inside && distance != 0, std::ranges::count(touched, extent.name) == 0, distance);
  });
}

std::string_view space_name(Space space) {
  switch (space) {
    case Space::Shared: return "shared memory";
    case Space::Local: return "local memory";
    case Space::Param: return "the kernel's parameters";
    default: return "global memory";
  }
}

std::string_view action_of(const Access& access) {
  switch (access.unit) {
    case Unit::Allocation: return "write of a tcgen05.alloc";
    case Unit::Mbarrier: return access.writes ? "mbarrier initialisation" : "mbarrier operation";
    case Unit::AsyncCopy: return access.writes ? "write of a cp.async issued" : "read of a cp.async issued";
    case Unit::Transfer: return access.writes ? "write of a put or get issued" : "read of a put or get issued";
    case Unit::Wgmma: return "read of a wgmma issued";
    case Unit::BulkLoad: return access.writes ? "write of a TMA load issued" : "read of a TMA load issued";
    case Unit::BulkStore: return access.writes ? "write of a TMA store issued" : "read of a TMA store issued";
    case Unit::TensorCore: return "read of a tcgen05.mma or tcgen05.cp issued";
    case Unit::Cancel: return "answer to a clusterlaunchcontrol.try_cancel issued";
    case Unit::Thread: break;
  }
  if (access.scope != Scope::None) return access.writes ? "atomic or volatile write" : "atomic or volatile read";
  return access.writes ? "write" : "read";
}

std::string_view advice_for(const Access& access, const Conflict& conflict) {
  switch (conflict.kind) {
    case Conflict::Kind::NarrowScope: return "the scope of one of them does not include the other thread";
    case Conflict::Kind::Unpublished:
      return "an mbarrier orders them, but data passes between blocks only if the arrival and the wait have scope "
             ".cluster";
    case Conflict::Kind::MissingProxy:
      return "they are ordered, but a proxy fence (fence.proxy.async) is missing between them";
    case Conflict::Kind::Lockstep:
      return "they are ordered only if the warp runs in lockstep; synchronise the warp between them";
    case Conflict::Kind::Unordered: break;
  }
  if (conflict.earlier.unit == Unit::Transfer) return kIncompleteTransfer;
  if (conflict.earlier.unit > Unit::Mbarrier) {
    return "the first is asynchronous, and no wait for its completion comes before the second";
  }
  if (conflict.earlier.cluster != access.cluster) return "no release and acquire orders the two blocks";
  if (conflict.earlier.warp == access.warp) return "the two threads store different values at once";
  return "no barrier orders them";
}

std::string actor_text(const Geometry& launch, const Access& access) {
  const uint32_t first = access.warp % kWarpSize * kWarpSize;
  const std::string thread =
      access.lane >= kWarpSize
          ? format("the warp of threads {} to {}", first, std::min(first + kWarpSize, launch.threads_per_block()) - 1)
          : "thread " + index_text(position_in(launch.block, first + access.lane), launch.block);
  return format("{} of {}", thread, block_text(launch, launch.block_index(access.cluster, access.rank)));
}

std::string request_text(const Request& request) {
  return format("{} of {} byte{}", request.writes ? "write" : "read", request.bytes, request.bytes == 1 ? "" : "s");
}

}  // namespace

Access access_by(const Warp& warp, Mask lanes) {
  return {.cluster = warp.cluster.number,
          .party = warp.party,
          .time = warp.clock.time_of(warp.party),
          .pc = warp.pc,
          .warp = static_cast<uint16_t>(warp.block.rank * kWarpSize + warp.index),
          .rank = static_cast<uint8_t>(warp.block.rank),
          .lane = (lanes & (lanes - 1)) == 0 ? static_cast<uint8_t>(first_lane(lanes)) : Access::kUnknownLane};
}

std::string block_text(const Geometry& launch, const Dim3& index) { return "block " + index_text(index, launch.grid); }

std::string memory_text(const Launch& launch, Space space, uint64_t address, uint32_t pc) {
  if (space == Space::Shared) address &= kSharedOffsetMask;
  const auto buffer = nearest_buffer(launch, space, address, pc);
  if (buffer && buffer->distance_to(address) == 0)
    return format("`{}` at byte {}", buffer->name, address - buffer->start);
  return format("{} at byte {}", space_name(space), address - (space == Space::Shared ? kSharedStart : 0));
}

std::string mbarrier_text(const Launch& launch, uint64_t address, uint32_t pc) {
  address &= kSharedOffsetMask;
  const auto buffer = nearest_buffer(launch, Space::Shared, address, pc);
  if (!buffer || buffer->distance_to(address) != 0)
    return "the mbarrier in " + memory_text(launch, Space::Shared, address, pc);
  return buffer->bytes == 8 ? format("`{}`", buffer->name)
                            : format("`{}[{}]`", buffer->name, (address - buffer->start) / 8);
}

std::string site_text(const Launch& launch, uint32_t pc) {
  const Location& at = site_at(launch, pc).at;
  return to_text(at) + quote_source(at);
}

std::string party_text(const Launch& launch, std::string_view action, const Access& access) {
  return format("\n  {} by {} at {}", action, actor_text(launch, access), site_text(launch, access.pc));
}

std::string party_text(const Launch& launch, const Access& access) {
  return party_text(launch, action_of(access), access);
}

std::string deed_text(const Geometry& launch, const Access& access) {
  return format("{} by {}", action_of(access), actor_text(launch, access));
}

std::string signed_report(const Launch& launch, const std::string& report) {
  const std::string rank = launch.membership != nullptr ? format(" on rank {}", launch.membership->rank) : "";
  return format("{}\n  in kernel `{}`{}, simulated with seed {}", report, launch.program.name, rank,
                launch.options.seed);
}

void fail(const Launch& launch, const std::string& report) { throw SimulationError(signed_report(launch, report)); }

void fail_at(const Warp& warp, Mask lanes, const std::string& headline) {
  fail(warp.launch, headline + party_text(warp.launch, "executed", access_by(warp, lanes)));
}

void report_out_of_bounds(const Warp& warp, int lane, const Request& request) {
  // Beyond this, an address says nothing about which tensor was meant.
  constexpr uint64_t kMaxDistance = uint64_t{1} << 36;
  const Launch& launch = warp.launch;
  const bool is_shared = request.space == Space::Shared;
  const bool names_block = is_shared && rank_named_by(request.address, warp.block.rank) < warp.cluster.blocks.size();
  const uint64_t address = names_block ? request.address & kSharedOffsetMask : request.address;
  const auto buffer = nearest_buffer(launch, request.space, address, warp.pc, false);
  const auto offset_from = [&](uint64_t start) {
    return is_shared ? int64_t{static_cast<int32_t>(address - start)} : static_cast<int64_t>(address - start);
  };
  std::string where;
  const bool is_null = request.space == Space::Global && address == 0;
  if (buffer && !is_null && buffer->distance_to(address) < kMaxDistance) {
    where = format("byte {} of `{}`, which has {} bytes", offset_from(buffer->start), buffer->name, buffer->bytes);
  } else if (request.space == Space::Global) {
    where = format("address {}, which is in no tensor", hexadecimal(address));
  } else {
    const uint64_t size = is_shared                       ? warp.block.shared.size() - kSharedStart
                          : request.space == Space::Local ? launch.program.local_bytes
                                                          : launch.parameters.size();
    where = format("byte {} of {}, which has {} bytes", offset_from(is_shared ? kSharedStart : 0),
                   space_name(request.space), size);
  }
  fail_at(warp, lane_bit(lane), format("out of bounds: {} at {}", request_text(request), where));
}

void report_outside_shared_buffer(const Warp& warp, int lane, const Request& request, int64_t offset, uint32_t bytes) {
  const Extent buffer =
      nearest_buffer(warp.launch, Space::Shared, request.address & kSharedOffsetMask, warp.pc).value_or(Extent{"?"});
  fail_at(warp, lane_bit(lane),
          format("out of bounds: {} at byte {} of `{}`, which has {} bytes", request_text(request), offset, buffer.name,
                 bytes));
}

void report_outside_local_array(const Warp& warp, int lane, const Request& request, uint32_t start, uint32_t bytes) {
  fail_at(warp, lane_bit(lane),
          format("out of bounds: {} at byte {} of an array in local memory, which has {} bytes", request_text(request),
                 static_cast<int64_t>(request.address - start), bytes));
}

void report_misaligned(const Warp& warp, int lane, const Request& request) {
  fail_at(warp, lane_bit(lane),
          format("misaligned {} in {}: the address must be a multiple of {}", request_text(request),
                 memory_text(warp.launch, request.space, request.address, warp.pc), request.alignment));
}

void report_conflict(Launch& launch, Space space, const Access& access, const Conflict& conflict) {
  if (launch.membership != nullptr) {
    const CommonMemory& common = launch.membership->common;
    const bool is_own = common.timeline.entry_of(conflict.earlier.cluster).first_cluster == launch.first_cluster;
    if (!is_own) common.report_race(access, conflict, launch.options.seed);
  }
  const bool is_warning = conflict.kind == Conflict::Kind::Lockstep;
  const std::pair sites{launch.program.code[conflict.earlier.pc].site, launch.program.code[access.pc].site};
  if (is_warning && launch.output.warnings.contains(sites)) return;
  std::string memory = memory_text(launch, space, conflict.address, access.pc);
  const std::string earlier_memory = memory_text(launch, space, conflict.address, conflict.earlier.pc);
  if (earlier_memory != memory) memory += format(", which reuses the storage of {}", earlier_memory);
  const std::string report =
      format("{} on {}{}{}\n  {}", is_warning ? "possible race within a warp" : "race", memory,
             party_text(launch, conflict.earlier), party_text(launch, access), advice_for(access, conflict));
  if (!is_warning) fail(launch, report);
  launch.output.warnings[sites] = signed_report(launch, report);
}

void report_unstarted_block(const Block& block, const Access& access, uint64_t address) {
  const Launch& launch = block.cluster.launch;
  fail(launch,
       format("race on {} with the start of {}, before which it has no shared memory{}\n  a cluster barrier must "
              "come before this",
              memory_text(launch, Space::Shared, address, access.pc), block_text(launch, block.index),
              party_text(launch, access)));
}

void report_outlived_block(const Block& block, const Access& access, uint64_t address) {
  const Launch& launch = block.cluster.launch;
  fail(launch, format("race on {} with the exit of {}, which frees its shared memory{}\n  the block must wait for this "
                      "before it exits",
                      memory_text(launch, Space::Shared, address, access.pc), block_text(launch, block.index),
                      party_text(launch, access)));
}

}  // namespace tileweave::sim
