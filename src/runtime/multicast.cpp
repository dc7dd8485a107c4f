#include "runtime/multicast.h"

#include <atomic>
#include <mutex>
#include <set>

namespace tileweave::runtime {
namespace {

struct Registry {
  std::mutex mutex;
  std::set<const MulticastRange*> ranges;
  std::atomic<bool> is_empty = true;  // Spares most programs the lock at each call.
};

/// Never destroyed, since tensors may outlive the statics.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

MulticastRegistration::MulticastRegistration(const MulticastRange& range) : range_(range) {
  const std::scoped_lock lock(registry().mutex);
  registry().ranges.insert(&range_);
  registry().is_empty = false;
}

MulticastRegistration::~MulticastRegistration() {
  const std::scoped_lock lock(registry().mutex);
  registry().ranges.erase(&range_);
  registry().is_empty = registry().ranges.empty();
}

std::optional<MulticastRange> multicast_range_at(uint64_t address) {
  if (registry().is_empty) return std::nullopt;
  const std::scoped_lock lock(registry().mutex);
  for (const MulticastRange* range : registry().ranges) {
    if (address - range->base < range->bytes) return *range;
  }
  return std::nullopt;
}

}  // namespace tileweave::runtime
