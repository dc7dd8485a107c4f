#include "sim/ranks/transfers.h"

#include <algorithm>

#include "sim/machine.h"

namespace tileweave::sim {

uint32_t Transfers::Queue::count_before(const Warp& warp) const {
  const uint32_t known = cluster == warp.cluster.number ? warp.clock.time_of(issuer)
                                                        : warp.clock.foreign_time_of(cluster, issuer, Order::Plain);
  return std::ranges::upper_bound(issued_at, known) - issued_at.begin();
}

Knowledge Transfers::Queue::first(uint32_t count) const {
  if (count == 0) return nullptr;
  Clock over;
  over.advance(party, count);
  return over.publish(cluster);
}

Transfers::Ticket Transfers::issue(Warp& warp, Route route) {
  const auto is_own = [&](const Queue& queue) {
    return queue.cluster == warp.cluster.number && queue.issuer == warp.party && queue.route == route;
  };
  const auto found = std::find_if(queues_.rbegin(), queues_.rend(), is_own);
  Queue& queue = found != queues_.rend()
                     ? *found
                     : queues_.emplace_back(Queue{warp.cluster.number, warp.party, warp.cluster.new_party(), route});
  queue.issued_at.push_back(warp.clock.time_of(warp.party));
  return {queue.party, static_cast<uint32_t>(queue.issued_at.size())};
}

void Transfers::complete(Warp& warp) {
  for (const Queue& queue : queues_) warp.clock.learn(queue.first(queue.count_before(warp)), warp.cluster.number);
}

void Transfers::fence(Warp& warp) {
  for (Queue& queue : queues_) {
    const uint32_t count = queue.count_before(warp);
    queue.fenced = std::max(queue.fenced, count);
    if (!queue.route.far) warp.clock.learn(queue.first(count), warp.cluster.number);
  }
}

Knowledge Transfers::delivered_before(const Warp& warp, int rank, bool releases) const {
  Knowledge delivered;
  for (const Queue& queue : queues_) {
    if (queue.route.rank != rank || queue.route.gets) continue;
    const uint32_t count = queue.count_before(warp);
    delivered = merged(delivered, queue.first(releases ? count : std::min(count, queue.fenced)));
  }
  return delivered;
}

}  // namespace tileweave::sim
