#include "sim/check/ordering.h"

#include <algorithm>
#include <span>
#include <utility>

#include "sim/ranks/common_memory.h"

namespace tileweave::sim {
namespace {

/// The scopes that `scope` covers. To a lone GPU, the system is the device.
std::span<const Scope> scopes_within(const Warp& warp, Scope scope) {
  static constexpr std::array kScopes{Scope::Block, Scope::Cluster, Scope::Device, Scope::System};
  return std::span(kScopes).first(
      std::min<size_t>(static_cast<size_t>(scope), warp.launch.membership != nullptr ? 4 : 3));
}

bool outlives_launch(const Warp& warp, const Place& place, Scope scope) {
  return warp.launch.membership != nullptr && place.space == Space::Global && scope >= Scope::Device;
}

const Releases& releases_of(const Warp& warp, const Place& place, Scope scope) {
  return outlives_launch(warp, place, scope) ? warp.launch.membership->common.releases() : warp.launch.released;
}

Releases::key_type key_of(const Warp& warp, const Place& place, Scope scope) {
  const uint64_t address = place.address | window_of(place.space), cluster = warp.cluster.number;
  if (scope == Scope::Block) return {address, scope, cluster << 8 | warp.block.rank};
  // No scope reaches further than the cluster that the shared memory belongs to.
  if (scope == Scope::Cluster || place.space == Space::Shared) return {address, scope, cluster};
  const Membership* membership = warp.launch.membership;
  return {address, scope, scope == Scope::Device && membership != nullptr ? membership->rank : 0};
}

void acquire(Warp& warp, const Knowledge& known) {
  warp.clock.learn(known, warp.cluster.number);
  // What one lane released and another acquires, as with a lock, is ordered between the two.
  const uint32_t released_at = time_in(known, warp.cluster.number, warp.party, Order::Plain);
  if (released_at != 0) warp.synchronized_at = std::max(warp.synchronized_at, released_at + 1);
}

constexpr size_t kScopeValues = static_cast<size_t>(Scope::System) + 1;

/// The last result of a function of two pieces of knowledge. A warp's lanes ask for the same one word after word, and
/// the words then share it.
class LastResult {
 public:
  template <class Function>
  Knowledge of(const Knowledge& a, const Knowledge& b, const Function& function) {
    if (a != a_ || b != b_) {
      a_ = a;
      b_ = b;
      result_ = function();
    }
    return result_;
  }

 private:
  Knowledge a_, b_, result_;
};

void learn_or_observe(Warp& warp, const Knowledge& known, Scope scope, bool acquires) {
  if (acquires) {
    acquire(warp, known);
  } else {
    thread_local std::array<LastResult, kScopeValues> last;
    Knowledge& observed = warp.observed[scope];
    observed = last.at(static_cast<size_t>(scope)).of(observed, known, [&] { return merged(observed, known); });
  }
}

}  // namespace

void order_after_read(Warp& warp, const Instruction& instruction, const Place& place) {
  for (const Scope scope : scopes_within(warp, instruction.scope)) {
    const Releases& releases = releases_of(warp, place, scope);
    if (releases.empty()) continue;
    const auto found = releases.find(key_of(warp, place, scope));
    if (found != releases.end()) learn_or_observe(warp, found->second.known, scope, instruction.acquire);
  }
}

void order_before_write(Warp& warp, const Instruction& instruction, const Place& place) {
  const Launch& launch = warp.launch;
  if (!launch.options.check_races) return;
  const Knowledge now = instruction.release ? warp.clock.publish(warp.cluster.number) : nullptr;
  for (const Scope scope : scopes_within(warp, instruction.scope)) {
    const Knowledge& published = now ? now : warp.fenced[scope];
    if (!published) continue;
    const bool is_common = outlives_launch(warp, place, scope);
    const Releases::key_type key = key_of(warp, place, scope);
    Release& release = is_common ? launch.membership->common.release_to_extend(key) : warp.launch.released[key];
    const bool is_old = release.known && is_common && release.condensed_by != launch.first_cluster;
    thread_local std::array<LastResult, kScopeValues> last;
    const auto condensed = [&] {
      return launch.membership->common.timeline.condensed(merged(release.known, published));
    };
    release = {is_old ? last.at(static_cast<size_t>(scope)).of(release.known, published, condensed)
                      : merged(release.known, published),
               launch.first_cluster};
  }
  if (instruction.release) warp.tick();
}

void order_by_fence(Warp& warp, const Instruction& instruction) {
  if (!warp.launch.options.check_races) return;
  const std::span<const Scope> scopes = scopes_within(warp, instruction.scope);
  for (const Scope scope : scopes) {
    if (instruction.acquire) acquire(warp, std::exchange(warp.observed[scope], nullptr));
  }
  if (instruction.release)
    std::fill_n(warp.fenced.known.begin(), scopes.size(), warp.clock.publish(warp.cluster.number));
  warp.tick();
}

void publish_mbarrier_inits(Warp& warp) {
  if (warp.mbarrier_inits.issued == 0) return;
  Clock inits;
  inits.advance(warp.mbarrier_inits.party, warp.mbarrier_inits.issued);
  for (const Scope scope : scopes_within(warp, Scope::Cluster))
    warp.fenced[scope] = merged(warp.fenced[scope], inits.publish(warp.cluster.number));
}

void release_into(Clock& clock, Warp& warp) {
  clock.join(warp.clock);
  warp.tick();
}

void release_into(Mbarrier& mbarrier, Warp& warp, Scope scope, bool relaxed) {
  const uint32_t cluster = warp.cluster.number;
  Clock fenced;
  if (relaxed) fenced.learn(warp.fenced[Scope::Block], cluster);
  const Clock& past = relaxed ? fenced : warp.clock;
  if (mbarrier.address == in_block(warp.block.rank, mbarrier.address)) {
    mbarrier.arrivals.join(past);
  } else {
    mbarrier.arrivals.join_unpublished(past);
    const Knowledge wide = scope >= Scope::Cluster && !relaxed ? past.publish(cluster) : warp.fenced[Scope::Cluster];
    mbarrier.peers_arrivals = merged(mbarrier.peers_arrivals, wide);
  }
  warp.tick();
}

void order_after_wait(Warp& warp, const Instruction& instruction, const Mbarrier& mbarrier) {
  if (instruction.acquire) {
    warp.clock.join(mbarrier.completed);
  } else {
    learn_or_observe(warp, mbarrier.completed.publish(warp.cluster.number), Scope::Block, false);
  }
  learn_or_observe(warp, mbarrier.peers_completed, Scope::Cluster,
                   instruction.acquire && instruction.scope >= Scope::Cluster);
}

}  // namespace tileweave::sim
