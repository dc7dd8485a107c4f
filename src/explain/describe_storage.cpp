#include <algorithm>

#include "analysis/liveness.h"
#include "analysis/run_time_sizes.h"
#include "explain/describe.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::explain {
namespace {

using analysis::CompilationUnit;
using ir::Buffer;

/// The least number whose digits lead to `element`.
int number_at(const layout::Digits& digits, const std::vector<int64_t>& element) {
  int64_t number = 0;
  int64_t weight = 1;
  for (const layout::Digit& digit : digits) {
    if (!digit.replicates()) number += element[digit.axis] / digit.stride % digit.extent * weight;
    weight *= digit.extent;
  }
  return static_cast<int>(number);
}

FragmentPicture picture_of(const Buffer& fragment, const layout::RegisterLayout& layout) {
  constexpr int64_t kMostColumns = 512;
  constexpr int64_t kMostElements = 1 << 16;
  const std::vector<int64_t> shape = layout.shape().empty() ? std::vector<int64_t>{1} : layout.shape();
  FragmentPicture picture{.at = fragment->declared_at,
                          .name = fragment->name,
                          .dtype = to_text(fragment->dtype),
                          .shape = layout.shape(),
                          .first_thread = layout.threads().begin,
                          .threads = layout.threads().count,
                          .elements_per_thread = layout.registers(),
                          .replicas = layout.replicas()};
  if (product(shape) == 0) return picture;
  picture.columns = std::min(shape.back(), kMostColumns);
  picture.rows = std::min(product(shape) / shape.back(), kMostElements / picture.columns);
  std::vector<int64_t> element(shape.size());
  for (int64_t row = 0; row < picture.rows; ++row) {
    int64_t rest = row;
    for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis]) element[axis] = rest % shape[axis];
    for (element.back() = 0; element.back() < picture.columns; ++element.back()) {
      picture.owners.push_back(layout.threads().begin + number_at(layout.thread_digits(), element));
      picture.places.push_back(number_at(layout.register_digits(), element));
    }
  }
  return picture;
}

SharedBuffer entry_for(const Buffer& buffer, const CompilationUnit& unit) {
  return {.at = buffer->declared_at,
          .name = buffer->name,
          .dtype = to_text(buffer->dtype),
          .layout = analysis::has_run_time_size(buffer) ? "sized by each call" : to_text(unit.memory_layout(buffer)),
          .shape = analysis::has_run_time_size(buffer) ? std::vector<int64_t>() : constants_of(buffer->shape),
          .offset = unit.shared_offsets.at(buffer),
          .bytes = unit.storage_bytes(buffer),
          .slots = unit.rings.contains(buffer) ? unit.rings.at(buffer).slots : 1};
}

/// The channels' barriers are many and tiny, so neighbours get one entry.
void add_barriers(std::vector<SharedBuffer> barriers, KernelReport& report) {
  std::ranges::sort(barriers, {}, &SharedBuffer::offset);
  for (size_t i = 0; i < barriers.size(); ++i) {
    if (i > 0 && barriers[i - 1].offset + barriers[i - 1].bytes == barriers[i].offset) {
      report.shared_buffers.back().bytes += barriers[i].bytes;
      report.shared_buffers.back().shape[0] += barriers[i].shape[0];
      continue;
    }
    SharedBuffer& entry = report.shared_buffers.emplace_back(barriers[i]);
    entry.name = "mbarriers";
    entry.last_step = static_cast<int>(report.steps.size()) - 1;
  }
}

void map_shared_memory(const CompilationUnit& unit, KernelReport& report) {
  if (unit.shared_offsets.empty()) return;
  const ir::Block statements = analysis::statements_by_position(unit.kernel.body);
  std::map<Buffer, analysis::Lifetime> lifetimes = analysis::lifetimes(unit, ir::Scope::Shared);
  std::set<int> events;
  for (auto& [buffer, lifetime] : lifetimes) {
    lifetime = {std::max(lifetime.first, 1), std::min(lifetime.last, static_cast<int>(statements.size()))};
    events.insert({lifetime.first, lifetime.last});
  }
  for (const int position : events) report.steps.push_back(statements[position - 1].location());

  std::vector<SharedBuffer> barriers;
  for (const auto& [buffer, offset] : unit.shared_offsets) {
    const auto lifetime = lifetimes.find(buffer);
    if (lifetime == lifetimes.end()) {
      barriers.push_back(entry_for(buffer, unit));
      continue;
    }
    SharedBuffer& entry = report.shared_buffers.emplace_back(entry_for(buffer, unit));
    entry.first_step = static_cast<int>(std::distance(events.begin(), events.find(lifetime->second.first)));
    entry.last_step = static_cast<int>(std::distance(events.begin(), events.find(lifetime->second.last)));
  }
  add_barriers(std::move(barriers), report);
}

}  // namespace

void describe_storage(const CompilationUnit& unit, KernelReport& report) {
  const std::set<Buffer> used = buffers_of(unit.kernel.body);
  for (const auto& [fragment, layout] : unit.fragment_layouts) {
    if (used.contains(fragment) && !unit.temporaries.contains(fragment))
      report.fragments.push_back(picture_of(fragment, layout));
  }
  map_shared_memory(unit, report);
}

}  // namespace tileweave::explain
