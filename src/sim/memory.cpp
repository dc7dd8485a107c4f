#include "sim/memory.h"

#include <algorithm>
#include <cstring>

#include "sim/check/report.h"
#include "sim/footprint.h"
#include "sim/ranks/common_memory.h"

namespace tileweave::sim {
namespace {

bool fits(uint64_t offset, uint64_t bytes, uint64_t size) { return offset <= size && bytes <= size - offset; }

std::optional<Place> find_shared(Warp& warp, const Request& request) {
  const uint64_t rank = rank_named_by(request.address, warp.block.rank), offset = request.address & kSharedOffsetMask;
  const bool is_own = rank == static_cast<uint64_t>(warp.block.rank);
  if (!is_own && rank >= warp.cluster.blocks.size()) return std::nullopt;
  Block& block = is_own ? warp.block : warp.cluster.blocks[rank];
  if (offset < kSharedStart || !fits(offset, request.bytes, block.shared.size())) return std::nullopt;
  return Place{Space::Shared, in_block(block.rank, offset), block.shared.data() + offset,
               block.second_shared.data() + offset, &block};
}

std::optional<Place> find_global(Launch& launch, const Request& request) {
  const runtime::MemorySpan* span = launch.find_span(request.address, request.bytes);
  if (span == nullptr) return std::nullopt;
  if (launch.footprint != nullptr) launch.footprint->claim(request.address, request.bytes, request.writes);
  const uint64_t offset = request.address - reinterpret_cast<uintptr_t>(span->base);
  return Place{Space::Global, request.address, static_cast<uint8_t*>(span->base) + offset};
}

std::optional<Place> find(Warp& warp, int lane, const Request& request) {
  Launch& launch = warp.launch;
  const uint64_t address = request.address;
  if (request.space == Space::Shared) return find_shared(warp, request);
  if (request.space == Space::Global) return find_global(launch, request);
  if (request.space == Space::Local && fits(address, request.bytes, launch.program.local_bytes)) {
    const size_t offset = size_t{launch.program.local_bytes} * lane + address;
    return Place{Space::Local, address, warp.local.data() + offset,
                 warp.second_run ? warp.second_run->local.data() + offset : nullptr};
  }
  if (request.space == Space::Param && !request.writes && fits(address, request.bytes, launch.parameters.size())) {
    return Place{Space::Param, address, launch.parameters.data() + address};
  }
  return std::nullopt;
}

/// Fails if a run crosses the edge of the shared buffer that its statement names, into a neighbour's memory.
///
/// An access that is wholly elsewhere proves nothing: an instruction that lost its line takes that of the one before.
void check_buffer_edges(const Warp& warp, const Instruction& instruction, const Run& run, Request request) {
  const Program& program = warp.launch.program;
  const std::vector<uint32_t>& named = program.site_buffers[instruction.site];
  const auto holds = [&](const plan::SharedBufferInfo& buffer, int i) {
    const auto address = static_cast<int64_t>((run.place.address & kSharedOffsetMask) + i * run.step);
    return address >= buffer.offset && address < buffer.offset + buffer.bytes;
  };
  const auto is_inside = [&](int i) {
    return std::ranges::any_of(named, [&](uint32_t index) { return holds(program.shared_buffers[index], i); });
  };
  const int last = run.lanes - 1;
  if (is_inside(0) == is_inside(last)) return;
  if (std::ranges::any_of(program.shared_buffers,
                          [&](const auto& other) { return holds(other, 0) && holds(other, last); }))
    return;
  int stray = 0;
  while (is_inside(stray)) ++stray;
  request.address += stray * run.step;
  report_out_of_bounds(warp, run.lane + stray, request);
}

bool has_started(const Block& block, const Clock& clock) {
  return clock.time_of(Cluster::kStart) > 0 ||
         std::ranges::any_of(block.warps, [&](const Warp& warp) { return clock.time_of(warp.party) > 0; });
}

Reading reading_of(const Warp& warp, const Place& place, size_t bytes) {
  Reading reading{warp.pc, place.space, place.address};
  std::memcpy(&reading.value, place.data, bytes);
  return reading;
}

Request in_its_space(Request request) {
  if (request.space != Space::Generic) return request;
  request.space = space_of(request.address);
  request.address -= window_of(request.space);
  return request;
}

}  // namespace

Place locate(Warp& warp, int lane, Request request) {
  request = in_its_space(request);
  const std::optional<Place> place = find(warp, lane, request);
  if (!place) report_out_of_bounds(warp, lane, request);
  if ((request.address & (request.alignment - 1)) != 0) report_misaligned(warp, lane, request);
  return *place;
}

Run locate_run(Warp& warp, const Instruction& instruction, Mask& lanes, uint64_t bytes, bool writes) {
  const Operand& operand = instruction.inputs[0];
  const int lane = first_lane(lanes), most = std::countr_one(lanes >> lane);
  const uint64_t start = warp.get(operand, lane);
  const uint64_t step = most > 1 && warp.get(operand, lane + 1) == start && !writes ? 0 : bytes;
  int count = 1;
  while (count < most && warp.get(operand, lane + count) == start + count * step) ++count;

  const Request first = in_its_space({instruction.space, warp.address(operand, lane), bytes, bytes, writes});
  if (const auto [array, size] = instruction.local_array; size != 0 && first.address - array >= size)
    report_outside_local_array(warp, lane, first, array, size);
  Request whole = first;
  whole.bytes += (count - 1) * step;
  // Each lane has local memory of its own. And if anything is wrong, going lane by lane finds the one at fault.
  const bool is_plain = first.space != Space::Local && (first.address & (bytes - 1)) == 0;
  const std::optional<Place> place = is_plain ? find(warp, lane, whole) : std::nullopt;
  const Run run = place ? Run{*place, lane, count, step} : Run{locate(warp, lane, first), lane, 1, step};
  if (first.space == Space::Shared && instruction.belongs_to_site) check_buffer_edges(warp, instruction, run, first);
  lanes &= ~(kAllLanes >> (kWarpSize - run.lanes) << lane);
  return run;
}

void write_run(Warp& warp, AccessRecorder& recorder, const Run& run, const void* value, const void* second_value) {
  const Place& place = run.place;
  const auto is_silent = [&](int i) {
    const auto holds = [&, offset = i * run.step](const uint8_t* memory, const void* wanted) {
      const uint8_t* bytes = static_cast<const uint8_t*>(wanted) + offset;
      return memory[offset] == bytes[0] && std::memcmp(memory + offset, bytes, run.step) == 0;
    };
    return holds(place.data, value) && (place.second_data == nullptr || holds(place.second_data, second_value));
  };
  for (int first = 0, end = 0; first < run.lanes; first = end) {
    const bool silent = is_silent(end++);
    while (end < run.lanes && is_silent(end) == silent) ++end;
    const uint64_t address = place.address + first * run.step;
    recorder.touch(place, {address, (end - first) * run.step, run.lane + first, std::countr_zero(run.step), silent});
    if (!silent && place.space != Space::Local) ++warp.launch.progress;
  }
  std::memcpy(place.data, value, run.lanes * run.step);
  if (place.second_data != nullptr) std::memcpy(place.second_data, second_value, run.lanes * run.step);
}

void note_read(Warp& warp, Mask lanes, const Place& place, size_t bytes, bool polls) {
  if (place.space != Space::Global && place.space != Space::Shared) return;
  if (warp.circle_watch.is_watching() && warp.launch.program.code[warp.pc].steers)
    warp.circle_watch.last_reading = reading_of(warp, place, bytes);
  if (Strand* polling = polls ? warp.poll(lanes, place.address) : nullptr)
    polling->reading = reading_of(warp, place, bytes);
}

AccessRecorder::AccessRecorder(Warp& warp, Mask lanes, bool writes, Scope scope, Unit unit)
    : warp_(warp),
      enabled_(warp.launch.options.check_races),
      operation_{++warp.launch.operations, access_by(warp, lanes), &warp.clock, warp.synchronized_at} {
  operation_.access.writes = writes;
  operation_.access.scope = scope;
  operation_.access.unit = unit;
}

void AccessRecorder::check(const Place& place, const Touch& touch) {
  const bool is_shared = place.space == Space::Shared;
  Membership* const membership = warp_.launch.membership;
  const bool is_common = !is_shared && membership != nullptr && membership->common.holds(place.address);
  operation_.timeline = is_common ? &membership->common.timeline : nullptr;
  Shadow& own_shadow = is_shared ? warp_.cluster.shared_shadow : warp_.launch.global_shadow;
  const bool conflict = is_common ? membership->common.touch(operation_, touch, conflict_)
                                  : own_shadow.touch(operation_, touch, conflict_);
  const bool is_visit = is_shared && place.block != &warp_.block;
  if (!conflict && !is_visit) return;
  Access access = operation_.access;
  access.lane = conflict ? conflict_.lane : touch.lane;
  if (conflict) report_conflict(warp_.launch, place.space, access, conflict_);
  if (!is_visit) return;
  if (!has_started(*place.block, warp_.clock)) report_unstarted_block(*place.block, access, place.address);
  if (place.block->live_warps == 0) report_outlived_block(*place.block, access, place.address);
  place.block->visitors[access.party] = {access, place.address};
}

}  // namespace tileweave::sim
