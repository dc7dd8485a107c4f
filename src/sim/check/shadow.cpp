#include "sim/check/shadow.h"

#include <algorithm>
#include <bit>

#include "sim/check/timeline.h"

namespace tileweave::sim {
namespace {

/// Keeping every reader from every other cluster would make a widely read tensor cost quadratic time.
constexpr int kMaxForeignAccesses = 4;

bool is_strong(const Access& access) { return access.scope != Scope::None; }
bool is_plain_write(const Access& access) { return access.writes && !is_strong(access); }
bool uses_async_proxy(const Access& access) { return access.unit >= Unit::Wgmma; }

bool same_kind(const Access& a, const Access& b) {
  return a.writes == b.writes && a.scope == b.scope && uses_async_proxy(a) == uses_async_proxy(b);
}

bool are_atomic_to_each_other(const Access& a, const Access& b, const Timeline* timeline) {
  if (timeline != nullptr && std::min(a.scope, b.scope) == Scope::Device) {
    return timeline->entry_of(a.cluster).rank == timeline->entry_of(b.cluster).rank;
  }
  const Scope needed = a.cluster != b.cluster ? Scope::Device : a.rank != b.rank ? Scope::Cluster : Scope::Block;
  return std::min(a.scope, b.scope) >= needed;
}

bool passes_between_blocks(const Access& earlier, const Access& now) {
  // Whichever block of a pair issues a product, each one's own tensor core reads its shared memory.
  if (now.unit == Unit::TensorCore) return false;
  return earlier.writes && !is_plain_write(now) && (earlier.rank != now.rank || earlier.cluster != now.cluster);
}

bool precedes(const Access& earlier, const Shadow::Operation& now, Order order = Order::Plain) {
  if (now.timeline != nullptr && now.timeline->is_over(earlier.cluster, *now.clock)) return true;
  return earlier.time <= (earlier.cluster == now.access.cluster
                              ? now.clock->time_of(earlier.party, order)
                              : now.clock->foreign_time_of(earlier.cluster, earlier.party, order));
}

/// Whether the warp itself made `earlier`, and has not synchronised its lanes since.
bool is_in_step(const Access& earlier, const Shadow::Operation& now) {
  // One lane issues a bulk store, so it needs the others' writes just as a read of its own would.
  const bool by_one_lane = now.access.unit == Unit::Thread || now.access.unit == Unit::BulkStore;
  return earlier.cluster == now.access.cluster && earlier.warp == now.access.warp && earlier.unit == Unit::Thread &&
         by_one_lane && earlier.time >= now.warp_synchronized_at && !(is_strong(earlier) && is_strong(now.access));
}

/// Triton lets TMA overwrite the address that `tcgen05.alloc` has stored, after a barrier but with no proxy fence.
bool holds_allocation(const std::vector<Access>& past) {
  return std::ranges::count(past, Unit::Allocation, &Access::unit) > 0;
}

const Access* latest(const std::vector<Access>& accesses, bool writes) {
  const auto found = std::find_if(accesses.rbegin(), accesses.rend(), [&](auto& a) { return a.writes == writes; });
  return found == accesses.rend() ? nullptr : &*found;
}

void drop_surplus(std::vector<Access>& accesses, const Access& added) {
  const auto is_foreign = [&](const Access& a) { return a.cluster != added.cluster && same_kind(a, added); };
  for (auto count = std::ranges::count_if(accesses, is_foreign); count > kMaxForeignAccesses; --count) {
    const auto oldest = std::ranges::find_if(accesses, is_foreign);
    accesses.erase(std::find_if(oldest + 1, accesses.end(), is_foreign));
  }
}

}  // namespace

Shadow::Shadow(Order proxy) : proxy_(proxy), histories_(1) {}

inline Shadow::Page& Shadow::page_at(uint64_t address) {
  const uint64_t number = address >> kPageBits;
  auto& [recent_number, recent] = recent_pages_[number % recent_pages_.size()];
  if (recent == nullptr || recent_number != number) {
    recent_number = number;
    recent = &pages_[number];
  }
  return *recent;
}

void Shadow::split(Page& page, int cell_bits) {
  const int shift = page.cell_bits - cell_bits;
  std::vector<Cell> cells(size_t{1} << (kPageBits - cell_bits));
  for (size_t i = 0; i < page.cells.size(); ++i) {
    std::fill_n(&cells[i << shift], 1 << shift, page.cells[i]);
    histories_[page.cells[i].history].references += (1 << shift) - 1;
  }
  page = {cell_bits, std::move(cells)};
}

uint32_t Shadow::new_history() {
  if (free_histories_.empty()) {
    histories_.emplace_back();
    return histories_.size() - 1;
  }
  const uint32_t index = free_histories_.back();
  free_histories_.pop_back();
  histories_[index].accesses.clear();
  return index;
}

std::optional<Conflict> Shadow::find_conflict(const Operation& operation, const std::vector<Access>& past) const {
  const Access& now = operation.access;
  std::optional<Conflict> unseen_write;
  bool sees_a_write = false;
  for (size_t i = past.size(); i-- > 0;) {
    const Access* earlier = &past[i];
    if ((!earlier->writes && !now.writes) || are_atomic_to_each_other(*earlier, now, operation.timeline)) continue;
    std::optional<Conflict> conflict;
    if (!precedes(*earlier, operation)) {
      const bool both_strong = is_strong(*earlier) && is_strong(now);
      conflict = {both_strong ? Conflict::Kind::NarrowScope : Conflict::Kind::Unordered, *earlier};
    } else if (passes_between_blocks(*earlier, now) && !precedes(*earlier, operation, Order::Published)) {
      conflict = {Conflict::Kind::Unpublished, *earlier};
    } else if ((earlier->writes || proxy_ == Order::SharedProxy) && uses_async_proxy(now) &&
               !uses_async_proxy(*earlier) && !precedes(*earlier, operation, proxy_) && !holds_allocation(past)) {
      conflict = {Conflict::Kind::MissingProxy, *earlier};
    }
    // The plain writes of a history all stored one value, so a reader needs to follow just one of them.
    if (!now.writes && is_plain_write(*earlier)) {
      sees_a_write = sees_a_write || !conflict;
      if (!unseen_write) unseen_write = conflict;
    } else if (conflict) {
      return conflict;
    }
  }
  return sees_a_write ? std::nullopt : unseen_write;
}

std::optional<Conflict> Shadow::derive(const Operation& operation, uint32_t history, bool silent) {
  const Access& now = operation.access;
  const Access* last_write = latest(histories_[history].accesses, true);
  // A bulk copy may not have landed yet, so the bytes say nothing about what it writes.
  const bool repeats_write = silent && is_plain_write(now) && last_write != nullptr && is_plain_write(*last_write) &&
                             !uses_async_proxy(*last_write);
  if (!repeats_write && !operation.is_checked) {
    if (auto conflict = find_conflict(operation, histories_[history].accesses)) return conflict;
  }

  const uint32_t index = new_history();
  History &before = histories_[history], &after = histories_[index];
  if (repeats_write || !is_plain_write(now)) {
    for (const Access& earlier : before.accesses) {
      // An earlier write of the same value stays, since readers may follow it and not this one.
      const bool is_first_write = repeats_write && earlier.writes && latest(after.accesses, true) == nullptr;
      const bool same_party = earlier.party == now.party && earlier.cluster == now.cluster;
      const bool superseded = same_kind(earlier, now) && (same_party || precedes(earlier, operation));
      if (is_first_write || !superseded) after.accesses.push_back(earlier);
    }
    drop_surplus(after.accesses, now);
  }
  after.accesses.push_back(now);
  after.made_by = operation.serial;
  after.seen_by = after.plainly_seen_by = {};

  last_write = latest(before.accesses, true);
  const Access* last_read = latest(before.accesses, false);
  const bool is_only_write = std::ranges::count(before.accesses, true, &Access::writes) == 1;
  before.seen_by[silent] = operation.serial;
  before.successor[silent] = index;
  before.follows_own_write[silent] = !silent && is_only_write && is_in_step(*last_write, operation);
  before.follows_own_read[silent] = !silent && now.writes && last_read != nullptr && is_in_step(*last_read, operation);
  if (!before.follows_own_write[silent] && !before.follows_own_read[silent])
    before.plainly_seen_by[silent] = operation.serial;
  return std::nullopt;
}

Access Shadow::with_lane(Access access, const Cell& cell) const {
  const Access* newest = latest(histories_[cell.history].accesses, access.writes);
  const bool is_newest = newest->party == access.party && newest->cluster == access.cluster && newest->pc == access.pc;
  if (access.lane == Access::kUnknownLane && is_newest) access.lane = access.writes ? cell.writer : cell.reader;
  return access;
}

std::optional<Conflict> Shadow::touch_cell(const Operation& operation, Cell& cell, int lane, bool silent) {
  const bool writes = operation.access.writes;
  uint8_t& own_lane = writes ? cell.writer : cell.reader;
  if (histories_[cell.history].made_by == operation.serial) {
    if (!writes || own_lane == lane) return std::nullopt;
    cell.shared_write = true;
    if (silent || is_strong(operation.access)) return std::nullopt;
    return Conflict{Conflict::Kind::Unordered, with_lane(operation.access, cell)};
  }
  if (histories_[cell.history].seen_by[silent] != operation.serial) {
    if (auto conflict = derive(operation, cell.history, silent))
      return Conflict{conflict->kind, with_lane(conflict->earlier, cell)};
  }
  const History& before = histories_[cell.history];
  const bool after_write = before.follows_own_write[silent] && cell.writer != lane && !cell.shared_write;
  std::optional<Conflict> lockstep;
  if (after_write || (before.follows_own_read[silent] && cell.reader != lane)) {
    lockstep = {Conflict::Kind::Lockstep, with_lane(*latest(before.accesses, after_write), cell)};
  }
  advance(cell, writes, lane, silent);
  return lockstep;
}

inline void Shadow::advance(Cell& cell, bool writes, int lane, bool silent) {
  History& before = histories_[cell.history];
  if (--before.references == 0 && cell.history != 0) free_histories_.push_back(cell.history);
  cell.history = before.successor[silent];
  ++histories_[cell.history].references;
  (writes ? cell.writer : cell.reader) = lane;
  cell.shared_write = cell.shared_write && !writes;
}

bool Shadow::touch(const Operation& operation, const Touch& touch, Conflict& conflict) {
  const int finest = std::countr_zero(touch.address | touch.bytes | uint64_t{1} << touch.lane_shift | 16);
  const uint64_t end = touch.address + touch.bytes;
  bool found = false;
  for (uint64_t address = touch.address; address < end;) {
    Page& page = page_at(address);
    if (finest < page.cell_bits) split(page, finest);
    const uint64_t page_end = std::min(end, ((address >> kPageBits) + 1) << kPageBits),
                   step = uint64_t{1} << page.cell_bits;
    Cell* cell = &page.cells[(address & ((1U << kPageBits) - 1)) >> page.cell_bits];
    for (; address < page_end; address += step, ++cell) {
      const int lane = touch.lane + static_cast<int>((address - touch.address) >> touch.lane_shift);
      if (histories_[cell->history].plainly_seen_by[touch.silent] == operation.serial) {
        advance(*cell, operation.access.writes, lane, touch.silent);
      } else if (const auto hit = touch_cell(operation, *cell, lane, touch.silent)) {
        conflict = {hit->kind, hit->earlier, address, lane};
        found = true;
        if (hit->kind != Conflict::Kind::Lockstep) return true;
      }
    }
  }
  return found;
}

}  // namespace tileweave::sim
