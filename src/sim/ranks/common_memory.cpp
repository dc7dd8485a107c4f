#include "sim/ranks/common_memory.h"

#include <algorithm>
#include <utility>

#include "sim/check/report.h"
#include "support/rank_table.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

std::string text_of(const CommonMemory::Author& author, const Access& access) {
  if (!author.description.empty()) return format("{} by {}", access.writes ? "write" : "read", author.description);
  if (!author.launch) return format("{} at {}", deed_text(author.geometry, access), author.sites.at(access.pc));
  return format("{} at {}", deed_text(*author.launch, access), site_text(*author.launch, access.pc));
}

}  // namespace

void CommonMemory::add_heap(uint64_t id, std::vector<void*> bases, size_t bytes, std::vector<int> ranks) {
  if (!holds(reinterpret_cast<uintptr_t>(bases.front())))
    heaps_.push_back({id, std::move(bases), bytes, std::move(ranks)});
}

void CommonMemory::remove_heap(const void* base) {
  std::erase_if(heaps_, [&](const Heap& heap) { return std::ranges::count(heap.bases, base) > 0; });
}

std::optional<CommonMemory::Position> CommonMemory::find(uint64_t address) const {
  for (const Heap& heap : heaps_) {
    for (size_t rank = 0; rank < heap.bases.size(); ++rank) {
      const uint64_t offset = address - reinterpret_cast<uintptr_t>(heap.bases[rank]);
      if (offset < heap.bytes) return Position{&heap, rank, offset};
    }
  }
  return std::nullopt;
}

int CommonMemory::owner_of(uint64_t address) const {
  const std::optional<Position> position = find(address);
  return position ? position->heap->ranks[position->rank] : -1;
}

std::optional<uint64_t> CommonMemory::on_rank(uint64_t address, size_t rank) const {
  const std::optional<Position> position = find(address);
  if (!position || rank >= position->heap->bases.size()) return std::nullopt;
  return reinterpret_cast<uintptr_t>(position->heap->bases[rank]) + position->offset;
}

std::optional<CommonMemory::PortableAddress> CommonMemory::to_portable(uint64_t address) const {
  const std::optional<Position> position = find(address);
  if (!position) return std::nullopt;
  return PortableAddress{position->heap->id, position->rank * position->heap->bytes + position->offset};
}

std::optional<uint64_t> CommonMemory::from_portable(PortableAddress address) const {
  const auto heap = std::ranges::find(heaps_, address.heap, &Heap::id);
  if (heap == heaps_.end()) return std::nullopt;
  return reinterpret_cast<uintptr_t>(heap->bases.at(address.offset / heap->bytes)) + address.offset % heap->bytes;
}

void CommonMemory::add_reachable(std::vector<runtime::MemorySpan>& spans, std::deque<std::string>& names) const {
  std::vector<runtime::MemorySpan> all;
  for (const runtime::MemorySpan& span : spans) {
    const std::optional<Position> position = find(reinterpret_cast<uintptr_t>(span.base));
    if (!position) {
      all.push_back({names.emplace_back(span.name), span.base, span.bytes});
      continue;
    }
    for (size_t rank = 0; rank < position->heap->bases.size(); ++rank) {
      all.push_back({names.emplace_back(format("{}@rank{}", span.name, position->heap->ranks[rank])),
                     static_cast<char*>(position->heap->bases[rank]) + position->offset, span.bytes});
    }
  }
  for (const Heap& heap : heaps_) {
    for (size_t rank = 0; rank < heap.bases.size(); ++rank) {
      char* base = static_cast<char*>(heap.bases[rank]);
      all.push_back({names.emplace_back(format("rank_table@rank{}", heap.ranks[rank])), base, rank_table::kBytes});
      all.push_back({names.emplace_back(format("heap@rank{}", heap.ranks[rank])), base + rank_table::kBytes,
                     heap.bytes - rank_table::kBytes});
    }
  }
  spans = std::move(all);
}

uint32_t CommonMemory::begin(uint32_t clusters, int rank, Party stream, uint32_t position) {
  const uint32_t first_cluster = timeline.add(clusters, rank, stream, position);
  if (news) news->begun.push_back({first_cluster, clusters});
  return first_cluster;
}

bool CommonMemory::touch(const Shadow::Operation& operation, const Touch& touch, Conflict& conflict) {
  if (news) news->uses.push_back({operation.serial, operation.access, touch});
  return shadow_.touch(operation, touch, conflict);
}

Release& CommonMemory::release_to_extend(const Releases::key_type& key) {
  Release& release = released_[key];
  // What has a narrower scope is acquired only by the rank that released it.
  if (news && std::get<Scope>(key) == Scope::System) news->flags.try_emplace(std::get<0>(key), release.known);
  return release;
}

void CommonMemory::release_at(uint64_t flag, const Knowledge& knowledge) {
  if (!knowledge) return;
  Knowledge& at_flag = release_to_extend({flag, Scope::System, 0}).known;
  at_flag = merged(at_flag, knowledge);
}

Knowledge CommonMemory::released_within(uint64_t address, uint64_t bytes) const {
  Knowledge all;
  const auto end = released_.lower_bound({address + bytes, Scope::None, 0});
  for (auto flag = released_.lower_bound({address, Scope::None, 0}); flag != end; ++flag) {
    if (std::get<Scope>(flag->first) == Scope::System) all = merged(all, flag->second.known);
  }
  return all;
}

void CommonMemory::release_under(const std::string& topic, const Knowledge& knowledge) {
  if (!knowledge) return;
  Knowledge& known = topics_[topic];
  if (news) news->topics.try_emplace(topic, known);
  known = merged(known, knowledge);
}

Knowledge CommonMemory::released_under(const std::string& topic) const {
  const auto found = topics_.find(topic);
  return found == topics_.end() ? nullptr : found->second;
}

std::string CommonMemory::describe(uint64_t address) const {
  const std::optional<Position> position = find(address);
  if (!position) return "a tensor outside the heap";
  return format("`heap@rank{}` at byte {}", owner_of(address), position->offset - rank_table::kBytes);
}

void CommonMemory::report_race(const Access& access, const Conflict& conflict, uint64_t seed) const {
  std::string memory = describe(conflict.address);
  std::string parties;
  for (const Access& party : {conflict.earlier, access}) {
    const Timeline::Entry& entry = timeline.entry_of(party.cluster);
    const Author& author = authors.at(entry.first_cluster);
    parties += format("\n  rank {}: {}", entry.rank, text_of(author, party));
    if (author.launch && memory.starts_with("`heap@")) {
      memory = memory_text(*author.launch, Space::Global, conflict.address, party.pc);
    }
  }
  const bool one_rank = timeline.entry_of(conflict.earlier.cluster).rank == timeline.entry_of(access.cluster).rank;
  const std::string_view advice =
      conflict.kind == Conflict::Kind::NarrowScope ? R"(the scope of one of them is too narrow; ranks need scope="sys")"
      : conflict.kind == Conflict::Kind::MissingProxy
          ? "they are ordered, but a proxy fence (fence.proxy.async) is missing between them"
      : conflict.earlier.unit == Unit::Transfer ? kIncompleteTransfer
      : one_rank                                ? "they are on different streams, and nothing orders the two"
                 : R"(no barrier orders the two ranks, nor a release and an acquire that both have scope="sys")";
  throw SimulationError(format("race on {}{}\n  {}\n  simulated with seed {}", memory, parties, advice, seed));
}

void Membership::admit(Cluster& cluster) const {
  // The start of a kernel is a proxy fence too.
  Clock start;
  start.learn(at_start, cluster.number);
  start.fence(Order::GlobalProxy);
  for (Warp* warp : cluster.warps) {
    warp->clock.learn(start.foreign(), cluster.number);
    warp->fenced[Scope::Device] = warp->fenced[Scope::System] = at_start;
  }
}

// The end of a kernel is a fence, so relaxed reads count too.
void Membership::retire(const Cluster& cluster) {
  for (const Warp* warp : cluster.warps) {
    learnt = merged(learnt, warp->clock.foreign());
    for (const Knowledge& observed : warp->observed.known) learnt = merged(learnt, observed);
  }
}

}  // namespace tileweave::sim
