#include "passes/tma_transfers.h"

#include <algorithm>

#include "support/math.h"

namespace tileweave::passes {

using ir::Buffer;
using ir::Expr;

namespace {

constexpr int kMaxRank = 5;
constexpr int64_t kMaxBoxExtent = 256;
constexpr int64_t kMaxBoxes = 64;
constexpr int64_t kGranuleBytes = 16;

/// The largest box that is one contiguous piece of the buffer, and that tiles it.
std::vector<int64_t> largest_box(const Buffer& buffer, const layout::MemoryLayout& layout) {
  const std::vector<int64_t> shape = constants_of(buffer->shape);
  std::vector<int64_t> box(shape.size(), 1);
  const bool swizzled = layout.swizzle_bytes() != 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool is_panel = swizzled && axis + 1 == shape.size();
    box[axis] = is_panel ? layout.panel_width() : std::min(shape[axis], kMaxBoxExtent);
    while (shape[axis] % box[axis] != 0) --box[axis];
    if (!is_panel && (swizzled || box[axis] != shape[axis])) break;
  }
  return box;
}

bool tensor_fits(const ir::Region& global, const arith::Facts& facts, const analysis::Alignment& alignment) {
  const Buffer& tensor = global.buffer;
  const int bits = tensor->dtype.bits();
  if (tensor->rank() > kMaxRank || tensor->dtype.lanes != 1 || bits < 8 || !alignment.is_launch_tensor(tensor))
    return false;
  for (int axis = 0; axis < tensor->rank(); ++axis) {
    const Expr& origin = global.origin[axis];
    const bool origin_fits = origin->type == kInt32 || facts.interval(origin).within(INT32_MIN, INT32_MAX);
    const Expr& size = tensor->shape[axis];
    const bool size_fits = size->type == kInt32 || facts.interval(size).max <= INT32_MAX;
    if (!origin_fits || !size_fits || !alignment.is_known_at_launch(size) ||
        as_int(tensor->strides[axis]).value_or(1) <= 0) {
      return false;
    }
  }
  return facts.divides(kGranuleBytes * 8 / bits, global.origin.back());
}

}  // namespace

std::optional<target::TmaTransfer> plan_tma(const ir::Region& global, const ir::Region& shared,
                                            const layout::MemoryLayout& layout, const arith::Facts& facts,
                                            analysis::Alignment& alignment) {
  const Buffer& tensor = global.buffer;
  const Buffer& buffer = shared.buffer;
  if (tensor->scope != ir::Scope::Global || buffer->scope != ir::Scope::Shared || tensor->dtype != buffer->dtype)
    return std::nullopt;
  if (buffer->view_of || !shared.is_whole() || shared.axes.empty()) return std::nullopt;
  const auto runs_in_order = [](const ir::Region& region) {
    return std::is_sorted(region.axes.begin(), region.axes.end()) && region.axes.back() == region.buffer->rank() - 1;
  };
  if (!runs_in_order(global) || !runs_in_order(shared) || !tensor_fits(global, facts, alignment)) return std::nullopt;

  target::TmaTransfer transfer{global, buffer, largest_box(buffer, layout), std::vector<int>(buffer->rank(), -1)};
  for (size_t i = 0; i < shared.axes.size(); ++i) transfer.global_axes[shared.axes[i]] = global.axes[i];
  const int64_t boxes = product(constants_of(buffer->shape)) / product(transfer.box);
  const int64_t box_alignment = std::max(layout.alignment(), analysis::kSlotAlignment);
  const bool boxes_fit = boxes <= kMaxBoxes && buffer->dtype.bytes(transfer.box.back()) % kGranuleBytes == 0 &&
                         (boxes == 1 || buffer->dtype.bytes(product(transfer.box)) % box_alignment == 0);
  if (!boxes_fit || !alignment.rows_are_aligned(tensor, kGranuleBytes, facts)) return std::nullopt;
  return transfer;
}

}  // namespace tileweave::passes
