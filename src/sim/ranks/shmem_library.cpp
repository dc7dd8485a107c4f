#include "sim/ranks/shmem_library.h"

#include <cstring>
#include <utility>

#include "sim/check/report.h"
#include "sim/ranks/common_memory.h"
#include "support/shmem_library.h"

namespace tileweave::sim {
namespace {

using namespace shmem_library;  // NOLINT(google-build-using-namespace)

/// One thread's call. Its result, if it has one, is parameter 0.
struct Call {
  Warp& warp;
  const Instruction& instruction;
  int lane;

  Place parameter(size_t index, uint64_t bytes, bool writes) const {
    return locate(warp, lane, {Space::Local, warp.get(instruction.inputs[index], lane), bytes, bytes, writes});
  }

  template <class T>
  T argument(size_t index) const {
    T value;
    std::memcpy(&value, parameter(index, sizeof value, false).data, sizeof value);
    return value;
  }

  void give(uint64_t result) const {
    const Place place = parameter(0, sizeof result, true);
    std::memcpy(place.data, &result, sizeof result);
    if (place.second_data != nullptr) std::memcpy(place.second_data, &result, sizeof result);
  }

  Membership& membership() const {
    if (warp.launch.membership == nullptr) fail_at(warp, lane_bit(lane), "a SHMEM call outside a world of ranks");
    return *warp.launch.membership;
  }
};

struct Remote {
  uint64_t address;  // At which it is mapped.
  int rank;          // Negative for memory outside the heaps.
  bool far;
};

Remote untagged(const Call& call, uint64_t address) {
  const CommonMemory& common = call.membership().common;
  const int rank = static_cast<int>(address >> shmem_library::kRankShift & kRankMask) - 1;
  if (space_of(address) != Space::Global || rank < 0) return {address, common.owner_of(address), false};
  const auto mapped = common.on_rank(address & ((uint64_t{1} << shmem_library::kRankShift) - 1), rank);
  if (!mapped) fail_at(call.warp, lane_bit(call.lane), "the remote operand is not in the symmetric heap");
  return {*mapped, rank, (address >> kFarBit & 1) != 0};
}

/// Its accesses hold their memory, so the data can move at once: whoever could tell is in a race.
void move(const Call& call, const Place& to, const Place& from, uint64_t bytes, Transfers::Route route, bool deferred) {
  Warp& warp = call.warp;
  Transfers& transfers = call.membership().transfers;
  if (to.space == Space::Global && from.second_data != nullptr &&
      std::memcmp(from.data, from.second_data, bytes) != 0) {
    fail_at(warp, lane_bit(call.lane), "a put sends uninitialised memory");
  }
  const Transfers::Ticket ticket = transfers.issue(warp, route);
  const auto touch = [&](const Place& place, bool writes, bool lasts, bool silent) {
    AccessRecorder recorder(warp, lane_bit(call.lane), writes, Scope::None, lasts ? Unit::Transfer : Unit::Thread);
    if (lasts) recorder.by(ticket.party, ticket.time);
    recorder.touch(place, bytes, call.lane, silent);
  };
  const bool silent = to.second_data == nullptr && std::memcmp(to.data, from.data, bytes) == 0;
  touch(from, false, deferred, false);
  const Clock own = warp.clock;
  if (!route.gets) warp.clock.learn(transfers.delivered_before(warp, route.rank, false), warp.cluster.number);
  touch(to, true, deferred || !route.gets, silent);
  warp.clock = own;
  std::memmove(to.data, from.data, bytes);
  if (to.second_data != nullptr) std::memcpy(to.second_data, to.data, bytes);
  ++warp.launch.progress;
}

void transfer(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Call call{warp, instruction, lane};
    const int flags = call.argument<int>(6);
    const bool gets = (flags & kGets) != 0;
    const Remote remote = untagged(call, call.argument<uint64_t>(gets ? 2 : 1));
    const auto local = call.argument<uint64_t>(gets ? 1 : 2);
    // Nothing but the calling threads can reach on-chip memory, so they are done with it when the call returns.
    const bool deferred = (flags & kDeferred) != 0 && space_of(local) == Space::Global && remote.rank >= 0;
    call.give(deferred || remote.far ? 0 : remote.address);
    if (!(deferred || remote.far) || call.argument<int>(4) != 0) continue;
    const auto bytes = call.argument<uint64_t>(3);
    const Place here = locate(warp, lane, {Space::Generic, local, bytes, 1, gets});
    const Place there = locate(warp, lane, {Space::Global, remote.address, bytes, 1, !gets});
    move(call, gets ? here : there, gets ? there : here, bytes, {remote.rank, remote.far, gets}, deferred);
  }
}

/// The kernel makes the store. Whoever sees it learns of the puts that it comes after.
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Call call{warp, instruction, lane};
    Membership& membership = call.membership();
    const Remote remote = untagged(call, call.argument<uint64_t>(1));
    const bool releases = (call.argument<int>(3) & kReleases) != 0;
    membership.common.release_at(remote.address, membership.transfers.delivered_before(warp, remote.rank, releases));
    call.give(remote.address);
  }
}

void order(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Call call{warp, instruction, first_lane(lanes)};
  Transfers& transfers = call.membership().transfers;
  call.argument<int>(0) != 0 ? transfers.complete(warp) : transfers.fence(warp);
}

void acquire(Warp& /*warp*/, const Instruction& /*instruction*/, Mask /*lanes*/) {}

}  // namespace

Handler shmem_library_function(std::string_view name, size_t parameters) {
  if (name == "tw_shmem_transfer" && parameters == 7) return transfer;
  if (name == "tw_shmem_store" && parameters == 4) return store;
  if (name == "tw_shmem_order" && parameters == 1) return order;
  return name == "tw_shmem_acquire" ? acquire : nullptr;
}

}  // namespace tileweave::sim
