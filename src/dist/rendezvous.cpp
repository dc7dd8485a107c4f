#include "dist/rendezvous.h"

#include <algorithm>

#include "runtime/peer_failure.h"
#include "support/text.h"

namespace tileweave::dist {
namespace {

constexpr std::chrono::duration<double> kPatienceForStep{2};

}  // namespace

Rendezvous::Rendezvous(int ranks, double timeout_seconds) : timeout_(timeout_seconds), ranks_(ranks) {}

void Rendezvous::barrier(int rank, const std::vector<int>& members) {
  std::unique_lock lock(mutex_);
  Rank& own = ranks_.at(rank);
  own.awaited = members;
  if (failure_.empty() &&
      std::ranges::all_of(members, [&](int other) { return ranks_.at(other).awaited == members; })) {
    for (const int member : members) ranks_[member].awaited.clear();
    if (members.size() == ranks_.size()) std::ranges::fill(ranks_, Rank{});
  }
  changed_.notify_all();
  changed_.wait_for(lock, timeout_, [&] {
    return own.awaited.empty() || !failure_.empty() ||
           std::ranges::any_of(members, [&](int other) { return ranks_[other].has_left; });
  });
  if (own.awaited.empty()) return;
  if (failure_.empty()) failure_ = absence_report(members);
  changed_.notify_all();
  throw runtime::PeerFailure(failure_);
}

std::string Rendezvous::absence_report(const std::vector<int>& members) const {
  std::vector<int> absent;
  for (const int rank : members) {
    if (ranks_[rank].has_left) return format("rank {} has returned, while others wait at a barrier", rank);
    if (ranks_[rank].awaited != members) absent.push_back(rank);
  }
  return format("timed out after {} s of waiting for rank {}", timeout_.count(), join(absent, " and rank "));
}

void Rendezvous::leave(int rank) {
  const std::scoped_lock lock(mutex_);
  ranks_.at(rank).has_left = true;
  changed_.notify_all();
}

void Rendezvous::abandon(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (failure_.empty()) failure_ = reason;
  changed_.notify_all();
}

void Rendezvous::check() {
  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) throw runtime::PeerFailure(failure_);
}

void Rendezvous::keep_in_step(int rank) {
  std::unique_lock lock(mutex_);
  const uint64_t step = ++ranks_.at(rank).steps;
  changed_.notify_all();
  const auto lags = [&](const Rank& other) {
    return other.steps < step && other.awaited.empty() && !other.has_left && !other.out_of_step;
  };
  changed_.wait_for(lock, std::min(kPatienceForStep, timeout_ / 4),
                    [&] { return !failure_.empty() || std::ranges::none_of(ranks_, lags); });
  for (Rank& other : ranks_) other.out_of_step = other.out_of_step || lags(other);
}

}  // namespace tileweave::dist
