#include "analysis/compilation_unit.h"

#include <algorithm>

#include "analysis/run_time_sizes.h"
#include "support/math.h"

namespace tileweave::analysis {

using ir::Buffer;
using layout::MemoryLayout;

MemoryLayout CompilationUnit::memory_layout(const Buffer& buffer) const {
  const auto found = shared_layouts.find(buffer);
  return found == shared_layouts.end() ? MemoryLayout::row_major(buffer) : found->second;
}

int64_t CompilationUnit::slot_bytes(const Buffer& buffer) const {
  if (has_run_time_size(buffer)) return 0;  // The launcher adds them.
  const int64_t bytes = buffer->dtype.bytes(product(constants_of(buffer->shape)));
  return rings.contains(buffer) ? round_up(bytes, kSlotAlignment) : bytes;
}

int64_t CompilationUnit::storage_bytes(const Buffer& buffer) const {
  const auto ring = rings.find(buffer);
  return slot_bytes(buffer) * (ring == rings.end() ? 1 : ring->second.slots);
}

ir::Expr CompilationUnit::safe_value(const Buffer& tensor) const {
  const auto found =
      std::ranges::find_if(kernel.safe_values, [&](const ir::BufferValue& safe) { return safe.buffer == tensor; });
  return found == kernel.safe_values.end() ? ir::constant(tensor->dtype, 0) : cast(tensor->dtype, found->value);
}

Buffer CompilationUnit::add_temporary(std::string name, DType dtype, ir::Scope scope, const std::vector<int64_t>& shape,
                                      const Location& at) {
  Buffer buffer = ir::make_on_chip_buffer(std::move(name), dtype, scope, shape, at);
  temporaries.insert(buffer);
  if (scope != ir::Scope::Shared) return buffer;
  if (const auto swizzled = MemoryLayout::swizzled(buffer)) shared_layouts.emplace(buffer, *swizzled);
  return buffer;
}

}  // namespace tileweave::analysis
