#include "sim/scheduler.h"

#include <algorithm>

#include "sim/check/deadlock.h"
#include "sim/ranks/common_memory.h"

namespace tileweave::sim {
namespace {

/// Threads that poll for this many rounds, while nothing changes and nobody computes, will poll for ever.
/// The same goes for threads that go in circles, whatever they change.
constexpr uint64_t kMaxIdleRounds = 10'000;
/// Threads that poll and do not go in circles count, or watch a clock. They get this many turns of warps to give up.
constexpr uint64_t kMaxIdleTurns = 2'000'000;
/// A warp that has gone this many instructions without waiting is computing, and not spinning.
constexpr uint64_t kComputing = 4096;
constexpr uint64_t kTurnsBetweenInterruptChecks = 64;

}  // namespace

void Scheduler::run(uint64_t first, uint64_t count) {
  start(first, count);
  while (!is_done()) {
    if (!step()) report_stall();
  }
}

void Scheduler::start(uint64_t first, uint64_t count) {
  next_ = first;
  end_ = first + count;
}

bool Scheduler::step() {
  for (; next_ < end_ && resident_.size() < launch_.resident_clusters(); ++next_) {
    resident_.push_back(std::make_unique<Cluster>(launch_, next_));
    if (launch_.membership != nullptr) launch_.membership->admit(*resident_.back());
  }
  if (!run_round()) return false;
  std::erase_if(resident_, [&](const auto& cluster) {
    if (cluster->live_threads == 0 && launch_.membership != nullptr) launch_.membership->retire(*cluster);
    return cluster->live_threads == 0;
  });
  return true;
}

void Scheduler::wake() {
  idle_ = {};
  circling_rounds_ = 0;
}

void Scheduler::report_stall() const {
  for (const auto& cluster : resident_) cluster->throw_postponed_error();
  report_deadlock(launch_, resident_, end_ - next_);
}

bool Scheduler::run_round() {
  const uint64_t progress = launch_.progress;
  const auto& interrupted = launch_.options.interrupted;
  launch_.polled_in_vain = launch_.ran_afresh = false;
  bool ran = false;
  for (size_t i = 0; i < resident_.size(); ++i) {
    if (turns_++ % kTurnsBetweenInterruptChecks == 0 && interrupted && interrupted()) throw Interrupted();
    std::swap(resident_[i], resident_[i + random_.below(resident_.size() - i)]);
    ran = resident_[i]->run_round() || ran;
  }
  circling_rounds_ = ran && !launch_.ran_afresh ? std::min(circling_rounds_ + 1, kMaxIdleRounds) : 0;
  if (circling_rounds_ == kMaxIdleRounds) return false;
  if (launch_.progress != progress || any_warp_computes()) {
    idle_ = {};
    return true;
  }
  if (ran && !launch_.polled_in_vain) return true;

  bool landed = false;
  for (const auto& cluster : resident_) landed = cluster->land_transfers(true) || landed;
  return landed || (is_patient() && (time_out_waits() || ran));
}

bool Scheduler::is_patient() {
  for (const auto& cluster : resident_) idle_.turns += cluster->warps.size();
  if (++idle_.rounds < kMaxIdleRounds) return true;
  if (only_circles()) idle_.turns = kMaxIdleTurns;
  return idle_.turns < kMaxIdleTurns;
}

bool Scheduler::any_warp_computes() const {
  const auto computes = [](const Warp* warp) {
    return warp->executed - warp->executed_at_last_wait > kComputing &&
           std::ranges::count(warp->strands, Wait::None, &Strand::wait) > 0;
  };
  return std::ranges::any_of(resident_,
                             [&](const auto& cluster) { return std::ranges::any_of(cluster->warps, computes); });
}

bool Scheduler::time_out_waits() {
  bool any = false;
  for (const auto& cluster : resident_) {
    for (Warp* warp : cluster->warps) {
      for (Strand& strand : warp->strands) {
        if (strand.wait != Wait::Mbarrier) continue;
        strand.wait = Wait::None;
        warp->timed_out |= strand.lanes;
        any = true;
      }
    }
  }
  return any;
}

}  // namespace tileweave::sim
