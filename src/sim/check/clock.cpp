#include "sim/check/clock.h"

#include <algorithm>

namespace tileweave::sim {
namespace {

using Entry = std::pair<uint32_t, std::shared_ptr<const Times>>;

void raise_to(Times& times, const Times& other) {
  if (times.size() < other.size()) times.resize(other.size());
  for (size_t party = 0; party < other.size(); ++party) {
    for (size_t order = 0; order < 3; ++order) times[party][order] = std::max(times[party][order], other[party][order]);
  }
}

std::shared_ptr<const Times> later(const std::shared_ptr<const Times>& a, const std::shared_ptr<const Times>& b) {
  if (a == b) return a;
  Times times = *a;
  raise_to(times, *b);
  if (times == *a) return a;
  return times == *b ? b : std::make_shared<const Times>(std::move(times));
}

const Times* find_cluster(const Knowledge& knowledge, uint32_t cluster) {
  if (!knowledge) return nullptr;
  const auto entry = std::ranges::lower_bound(*knowledge, cluster, {}, &Entry::first);
  return entry != knowledge->end() && entry->first == cluster ? entry->second.get() : nullptr;
}

}  // namespace

Knowledge merged(const Knowledge& a, const Knowledge& b) {
  if (!a || !b || a == b) return a ? a : b;
  std::vector<Entry> entries;
  entries.reserve(std::max(a->size(), b->size()) + 1);
  auto left = a->begin(), right = b->begin();
  while (left != a->end() || right != b->end()) {
    if (right == b->end() || (left != a->end() && left->first < right->first)) {
      entries.push_back(*left++);
    } else if (left == a->end() || right->first < left->first) {
      entries.push_back(*right++);
    } else {
      entries.emplace_back(left->first, later(left->second, right->second));
      ++left, ++right;
    }
  }
  // Reusing an operand lets the next merge end at the comparison of pointers.
  if (entries == *b) return b;
  return entries == *a ? a : std::make_shared<const std::vector<Entry>>(std::move(entries));
}

uint32_t Clock::foreign_time_of(uint32_t cluster, Party party, Order order) const {
  const Times* times = find_cluster(foreign_, cluster);
  return times != nullptr && party < times->size() ? (*times)[party][static_cast<size_t>(order)] : 0;
}

void Clock::advance(Party party, uint32_t time) {
  if (party >= local_.size()) local_.resize(party + 1);
  local_[party][0] = std::max(local_[party][0], time);
}

void Clock::join(const Clock& other) {
  raise_to(local_, other.local_);
  if (other.foreign_) foreign_ = merged(foreign_, other.foreign_);
}

void Clock::fence(Order order) {
  const auto fence_all = [&](Times& times) {
    for (auto& time : times) time[static_cast<size_t>(order)] = time[0];
  };
  fence_all(local_);
  if (!foreign_ || order != Order::GlobalProxy) return;
  std::vector<Entry> entries = *foreign_;
  for (Entry& entry : entries) {
    Times times = *entry.second;
    fence_all(times);
    if (times != *entry.second) entry.second = std::make_shared<const Times>(std::move(times));
  }
  foreign_ = std::make_shared<const std::vector<Entry>>(std::move(entries));
}

Knowledge Clock::publish(uint32_t cluster) const {
  const Entry own{cluster, std::make_shared<const Times>(local_)};
  return merged(foreign_, std::make_shared<const std::vector<Entry>>(1, own));
}

void Clock::learn(const Knowledge& knowledge, uint32_t own_cluster) {
  if (const Times* own = find_cluster(knowledge, own_cluster)) raise_to(local_, *own);
  foreign_ = merged(foreign_, knowledge);
}

}  // namespace tileweave::sim
