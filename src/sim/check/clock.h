#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

namespace tileweave::sim {

/// Something that accesses memory in an order of its own, numbered within its cluster: a warp, a warp's wgmma queue,
/// a warp's initialisations of mbarriers, a thread's asynchronous copies, or the copies that complete on one mbarrier.
using Party = uint32_t;

/// How an earlier access has to be ordered: plainly, also through a proxy fence for its memory, or only through steps
/// whose scope makes a write visible to other blocks.
enum class Order : uint8_t { Plain, SharedProxy, GlobalProxy, Published };
inline constexpr size_t kOrders = 4;

/// For each party, the latest time of it that happens before now. Times start at 1.
using Times = std::vector<std::array<uint32_t, kOrders>>;

struct KnowledgeNode;

/// The times known of whole clusters; null knows nothing. It is an immutable tree whose versions share their nodes, so
/// a chain of releases through `n` blocks takes `n log n` steps.
using Knowledge = std::shared_ptr<const KnowledgeNode>;

Knowledge merged(const Knowledge& a, const Knowledge& b);
/// Without the clusters for which `is_needless` holds.
Knowledge without(const Knowledge& knowledge, const std::function<bool(uint32_t)>& is_needless);

/// What knows these times of one cluster, and nothing else.
Knowledge knowledge_of(uint32_t cluster, Times times);
/// Visits the clusters of which `knowledge` knows something that `before` does not.
void for_each_advance(const Knowledge& knowledge, const Knowledge& before,
                      const std::function<void(uint32_t, const Times&)>& visit);

uint32_t time_in(const Knowledge& knowledge, uint32_t cluster, Party party, Order order);

/// A vector clock: dense over the parties of its own cluster, sparse over other clusters.
class Clock {
 public:
  uint32_t time_of(Party party, Order order = Order::Plain) const {
    return party < local_.size() ? local_[party][static_cast<size_t>(order)] : 0;
  }
  uint32_t foreign_time_of(uint32_t cluster, Party party, Order order) const;
  const Knowledge& foreign() const { return foreign_; }

  void advance(Party party, uint32_t time);
  void join(const Clock& other);
  /// Learns that what `other` knows of is over, but does not get to see what it wrote.
  void join_unpublished(const Clock& other);
  /// A proxy fence: all that happens before now is ordered before later asynchronous accesses too.
  void fence(Order order);

  /// The clock of a party of `cluster`, in the form in which other clusters can learn it.
  Knowledge publish(uint32_t cluster) const;
  void learn(const Knowledge& knowledge, uint32_t own_cluster);

 private:
  Times local_;
  Knowledge foreign_;
};

}  // namespace tileweave::sim
