#include "sim/check/clock.h"

#include <algorithm>
#include <utility>

namespace tileweave::sim {

/// A leaf with one cluster's times, or a branch on the next bit of the clusters' numbers, lowest first.
struct KnowledgeNode {
  uint32_t cluster = 0;
  Times times;
  std::array<Knowledge, 2> children;

  bool is_leaf() const { return !children[0] && !children[1]; }
};

namespace {

void raise_to(Times& times, const Times& other) {
  if (times.size() < other.size()) times.resize(other.size());
  for (size_t party = 0; party < other.size(); ++party) {
    for (size_t order = 0; order < kOrders; ++order)
      times[party][order] = std::max(times[party][order], other[party][order]);
  }
}

bool covers(const Times& times, const Times& other) {
  bool is_behind = times.size() < other.size();
  for (size_t party = 0; party < other.size() && !is_behind; ++party) {
    for (size_t order = 0; order < kOrders; ++order) is_behind |= times[party][order] < other[party][order];
  }
  return !is_behind;
}

void fence_all(Times& times, Order order) {
  for (auto& time : times) time[static_cast<size_t>(order)] = time[0];
}

void unpublish(Times& times) {
  for (auto& time : times) time[static_cast<size_t>(Order::Published)] = 0;
}

/// `node`, unless it is equal to one that exists: that lets the next merge end at a comparison of pointers.
Knowledge reusing(KnowledgeNode node, std::initializer_list<const Knowledge*> candidates) {
  for (const Knowledge* candidate : candidates) {
    if ((*candidate)->children == node.children && (*candidate)->times == node.times) return *candidate;
  }
  return std::make_shared<const KnowledgeNode>(std::move(node));
}

/// The part of `tree` whose clusters have `bit` at that depth.
const Knowledge& child_of(const Knowledge& tree, uint32_t bit, int depth) {
  static const Knowledge nothing;
  if (!tree) return nothing;
  return !tree->is_leaf() ? tree->children[bit] : (tree->cluster >> depth & 1) == bit ? tree : nothing;
}

Knowledge merged_at(const Knowledge& a, const Knowledge& b, int depth) {
  if (!a || !b || a == b) return a ? a : b;
  KnowledgeNode node;
  if (a->is_leaf() && b->is_leaf() && a->cluster == b->cluster) {
    if (covers(b->times, a->times)) return b;
    if (covers(a->times, b->times)) return a;
    node = *a;
    raise_to(node.times, b->times);
    return std::make_shared<const KnowledgeNode>(std::move(node));
  }
  for (uint32_t bit = 0; bit < 2; ++bit) {
    node.children[bit] = merged_at(child_of(a, bit, depth), child_of(b, bit, depth), depth + 1);
  }
  return reusing(std::move(node), {&b, &a});
}

template <class Edit>
Knowledge edited(const Knowledge& tree, const Edit& edit) {
  if (!tree) return tree;
  KnowledgeNode node = *tree;
  edit(node.times);
  for (Knowledge& child : node.children) child = edited(child, edit);
  return reusing(std::move(node), {&tree});
}

const Times* find_cluster(const Knowledge& tree, uint32_t cluster, int depth = 0) {
  const KnowledgeNode* node = tree.get();
  for (uint64_t bits = uint64_t{cluster} >> depth; node != nullptr && !node->is_leaf(); bits >>= 1) {
    node = node->children[bits & 1].get();
  }
  return node != nullptr && node->cluster == cluster ? &node->times : nullptr;
}

void visit_advances(const Knowledge& tree, const Knowledge& before, int depth,
                    const std::function<void(uint32_t, const Times&)>& visit) {
  if (!tree || tree == before) return;
  if (tree->is_leaf()) {
    const Times* known = find_cluster(before, tree->cluster, depth);
    if (known == nullptr || !covers(*known, tree->times)) visit(tree->cluster, tree->times);
    return;
  }
  for (uint32_t bit = 0; bit < 2; ++bit) {
    visit_advances(tree->children[bit], child_of(before, bit, depth), depth + 1, visit);
  }
}

}  // namespace

Knowledge merged(const Knowledge& a, const Knowledge& b) { return merged_at(a, b, 0); }

Knowledge without(const Knowledge& knowledge, const std::function<bool(uint32_t)>& is_needless) {
  if (!knowledge || knowledge->is_leaf()) return knowledge && is_needless(knowledge->cluster) ? nullptr : knowledge;
  KnowledgeNode node{
      .children = {without(knowledge->children[0], is_needless), without(knowledge->children[1], is_needless)}};
  if (node.is_leaf()) return nullptr;
  // A leaf needs no branches above it that lead nowhere else.
  const Knowledge& first = node.children[0] ? node.children[0] : node.children[1];
  if (first->is_leaf() && !(node.children[0] && node.children[1])) return first;
  return reusing(std::move(node), {&knowledge});
}

Knowledge knowledge_of(uint32_t cluster, Times times) {
  return std::make_shared<const KnowledgeNode>(KnowledgeNode{cluster, std::move(times)});
}

void for_each_advance(const Knowledge& knowledge, const Knowledge& before,
                      const std::function<void(uint32_t, const Times&)>& visit) {
  visit_advances(knowledge, before, 0, visit);
}

uint32_t time_in(const Knowledge& knowledge, uint32_t cluster, Party party, Order order) {
  const Times* times = find_cluster(knowledge, cluster);
  return times != nullptr && party < times->size() ? (*times)[party][static_cast<size_t>(order)] : 0;
}

uint32_t Clock::foreign_time_of(uint32_t cluster, Party party, Order order) const {
  return time_in(foreign_, cluster, party, order);
}

void Clock::advance(Party party, uint32_t time) {
  if (party >= local_.size()) local_.resize(party + 1);
  for (const Order order : {Order::Plain, Order::Published}) {
    uint32_t& known = local_[party][static_cast<size_t>(order)];
    known = std::max(known, time);
  }
}

void Clock::join(const Clock& other) {
  raise_to(local_, other.local_);
  if (other.foreign_) foreign_ = merged(foreign_, other.foreign_);
}

void Clock::join_unpublished(const Clock& other) {
  Clock weakened = other;
  unpublish(weakened.local_);
  weakened.foreign_ = edited(other.foreign_, unpublish);
  join(weakened);
}

void Clock::fence(Order order) {
  fence_all(local_, order);
  if (order == Order::GlobalProxy) foreign_ = edited(foreign_, [&](Times& times) { fence_all(times, order); });
}

Knowledge Clock::publish(uint32_t cluster) const { return merged(foreign_, knowledge_of(cluster, local_)); }

void Clock::learn(const Knowledge& knowledge, uint32_t own_cluster) {
  if (const Times* own = find_cluster(knowledge, own_cluster)) raise_to(local_, *own);
  foreign_ = merged(foreign_, knowledge);
}

}  // namespace tileweave::sim
