#include "sim/recent_launches.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "sim/grid.h"

namespace tileweave::sim {
namespace {

constexpr size_t kMostRecords = 32, kMostBytes = size_t{256} << 20;

std::string_view contents_of(const runtime::MemorySpan& span) {
  return {static_cast<const char*>(span.base), span.bytes};
}

/// All that a run depends on, but for what memory holds.
std::string key_of(const Launch& launch, uint64_t module) {
  std::string key(launch.parameters.begin(), launch.parameters.end());
  const auto add = [&](const auto&... values) {
    (key.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  };
  add(module, reinterpret_cast<uintptr_t>(&launch.program), launch.grid, launch.block, launch.cluster,
      launch.dynamic_shared_bytes);
  for (const runtime::MemorySpan& span : launch.memory) add(reinterpret_cast<uintptr_t>(span.base), span.bytes);
  return key;
}

/// Writes no other byte: a strided tensor has gaps, which are not the kernel's.
void apply_changes(std::string_view before, std::string_view after, void* memory) {
  for (size_t i = 0; i < after.size(); ++i) {
    if (after[i] != before[i]) static_cast<char*>(memory)[i] = after[i];
  }
}

}  // namespace

void RecentLaunches::run(Launch& launch, uint64_t module, size_t own_spans) {
  size_t bytes = 0;
  for (const runtime::MemorySpan& span : launch.memory) bytes += span.bytes;
  if (launch.program.blocks_communicate || bytes > kMostBytes / 2) return run_grid(launch);

  Record record{.key = key_of(launch, module), .before = {}, .bytes = bytes};
  if (const std::shared_ptr<const Record> same = find(record.key, launch)) {
    for (size_t i = 0; i < own_spans; ++i) apply_changes(same->before[i], same->after[i], launch.memory[i].base);
    launch.output = same->output;
    return;
  }

  for (const runtime::MemorySpan& span : launch.memory) record.before.emplace_back(contents_of(span));
  run_grid(launch);
  for (size_t i = 0; i < launch.memory.size(); ++i) {
    const std::string_view now = contents_of(launch.memory[i]);
    const bool has_changed = now != record.before[i];
    if (has_changed && i >= own_spans) return;  // There is no telling who changed it.
    record.bytes += record.after.emplace_back(has_changed ? now : "").size();
  }
  record.output = launch.output;
  add(std::move(record));
}

std::shared_ptr<const RecentLaunches::Record> RecentLaunches::find(const std::string& key, const Launch& launch) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(records_, [&](const auto& record) {
    return record->key == key && std::ranges::equal(record->before, launch.memory, {}, {}, contents_of);
  });
  if (found == records_.end()) return nullptr;
  records_.splice(records_.begin(), records_, found);
  return records_.front();
}

void RecentLaunches::add(Record record) {
  const std::scoped_lock lock(mutex_);
  records_.push_front(std::make_shared<const Record>(std::move(record)));
  size_t count = 0, bytes = 0;
  const auto is_surplus = [&](const auto& kept) {
    return ++count > kMostRecords || (bytes += kept->bytes) > kMostBytes;
  };
  records_.erase(std::ranges::find_if(records_, is_surplus), records_.end());
}

}  // namespace tileweave::sim
