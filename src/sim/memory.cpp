#include "sim/memory.h"

#include "sim/check/report.h"
#include "sim/footprint.h"

namespace tileweave::sim {
namespace {

bool fits(uint64_t offset, uint64_t bytes, uint64_t size) { return offset <= size && bytes <= size - offset; }

Place locate_shared(Warp& warp, int lane, const Request& request) {
  const uint64_t named = request.address >> kRankShift, offset = request.address & kSharedOffsetMask;
  if (named > warp.cluster.blocks.size()) report_out_of_bounds(warp, lane, request);
  Block& block = named == 0 ? warp.block : warp.cluster.blocks[named - 1];
  if (offset < kSharedStart || !fits(offset, request.bytes, block.shared.size())) {
    report_out_of_bounds(warp, lane, request);
  }
  return {Space::Shared, in_block(block.rank, offset), block.shared.data() + offset, block.shared_twin.data() + offset,
          &block};
}

Place locate_in_bounds(Warp& warp, int lane, const Request& request) {
  Launch& launch = warp.launch;
  const uint64_t address = request.address;
  if (request.space == Space::Shared) return locate_shared(warp, lane, request);
  if (request.space == Space::Global) {
    if (const runtime::MemorySpan* span = launch.find_span(address, request.bytes)) {
      if (launch.footprint != nullptr) launch.footprint->add(*span, address, request.bytes, request.writes);
      return {Space::Global, address,
              static_cast<uint8_t*>(span->base) + (address - reinterpret_cast<uintptr_t>(span->base))};
    }
  } else if (request.space == Space::Local && fits(address, request.bytes, launch.program.local_bytes)) {
    const size_t offset = size_t{launch.program.local_bytes} * lane + address;
    return {Space::Local, address, warp.local.data() + offset, warp.twin ? warp.twin->local.data() + offset : nullptr};
  } else if (request.space == Space::Param && !request.writes &&
             fits(address, request.bytes, launch.parameters.size())) {
    return {Space::Param, address, launch.parameters.data() + address};
  }
  report_out_of_bounds(warp, lane, request);
}

}  // namespace

Place locate(Warp& warp, int lane, Request request) {
  if (request.space == Space::Generic) {
    request.space = space_of(request.address);
    request.address -= window_of(request.space);
  }
  const Place place = locate_in_bounds(warp, lane, request);
  if ((request.address & (request.alignment - 1)) != 0) report_misaligned(warp, lane, request);
  return place;
}

void note_poll(Warp& warp, Mask lanes, const Place& place, size_t bytes) {
  if (place.space != Space::Global && place.space != Space::Shared) return;
  Strand* polling = warp.poll(lanes, place.address);
  if (polling == nullptr) return;
  polling->space = place.space;
  polling->address = place.address;
  std::memcpy(&polling->value, place.data, bytes);
}

AccessRecorder::AccessRecorder(Warp& warp, Mask lanes, bool writes, Scope scope, Unit unit)
    : warp_(warp),
      enabled_(warp.launch.options.check_races),
      operation_{++warp.launch.operations, access_by(warp, lanes), &warp.clock, warp.synchronized_at} {
  operation_.access.writes = writes;
  operation_.access.scope = scope;
  operation_.access.unit = unit;
}

void AccessRecorder::check(const Place& place, uint64_t bytes, int lane, bool silent) {
  const bool is_shared = place.space == Space::Shared;
  Shadow& shadow = is_shared ? warp_.cluster.shared_shadow : warp_.launch.global_shadow;
  const auto conflict = shadow.touch(operation_, place.address, bytes, lane, silent);
  const bool is_visit = is_shared && place.block != &warp_.block;
  if (!conflict && !is_visit) return;
  Access access = operation_.access;
  access.lane = lane;
  if (conflict) report_conflict(warp_.launch, place.space, access, *conflict);
  if (!is_visit) return;
  if (place.block->live_warps == 0) report_outlived_block(*place.block, access, place.address);
  place.block->visitors[access.party] = {access, place.address};
}

}  // namespace tileweave::sim
