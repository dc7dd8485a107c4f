#include "nvidia/passes/tma_transfers.h"

#include <algorithm>
#include <numeric>

#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::nvidia {

using ir::Buffer;
using ir::Expr;
using ir::Region;
using layout::MemoryLayout;

namespace {

constexpr int kMaxRank = 5;
constexpr int64_t kMaxBoxExtent = 256;
constexpr int64_t kMaxBoxes = 64;
constexpr int64_t kGranuleBytes = 16;

/// Why TMA cannot do a copy; empty if nothing is in the way.
using Obstacle = std::string;

/// The largest box that is one contiguous piece of the buffer, and that tiles the region.
std::vector<int64_t> largest_box(const Region& region, const MemoryLayout& layout) {
  const std::vector<int64_t> shape = constants_of(region.buffer->shape);
  const std::vector<int64_t> tile = constants_of(region.extents);
  std::vector<int64_t> box(shape.size(), 1);
  const bool swizzled = layout.swizzle_bytes() != 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool is_panel = swizzled && axis + 1 == shape.size();
    const bool unpacks = axis + 1 == shape.size() && region.buffer->dtype.is_unpacked();
    box[axis] = is_panel ? layout.panel_width() : std::min(tile[axis], unpacks ? kUnpackedRow : kMaxBoxExtent);
    while (tile[axis] % box[axis] != 0) --box[axis];
    if (!is_panel && (swizzled || box[axis] != shape[axis])) break;
  }
  return box;
}

Obstacle check_regions(const Region& global, const Region& shared) {
  const Buffer& tensor = global.buffer;
  const Buffer& buffer = shared.buffer;
  if (tensor->scope != ir::Scope::Global || buffer->scope != ir::Scope::Shared)
    return "it copies only between global and shared memory";
  if (tensor->dtype != buffer->dtype.packed())
    return format("it cannot convert between {} and {}", tensor->dtype, buffer->dtype);
  if (shared.axes.empty() || !std::all_of(shared.extents.begin(), shared.extents.end(), ir::as_int))
    return "the tile must have a constant shape";
  for (const Region* side : {&global, &shared}) {
    if (!std::is_sorted(side->axes.begin(), side->axes.end()) || side->axes.back() != side->buffer->rank() - 1)
      return format("the rows of the tile must run along the last axis of `{}`", side->buffer->name);
  }
  return {};
}

/// Of its rows, if it has several.
Expr pitch_of(const Buffer& tensor) { return tensor->rank() < 2 ? Expr() : tensor->strides[tensor->rank() - 2]; }

/// A length that only the launch knows is left to whoever encodes the map.
Obstacle check_unpacking(const Region& global, const Region& shared, const MemoryLayout& layout,
                         const arith::Facts& facts) {
  if (as_int(global.buffer->shape.back()).value_or(0) % kUnpackedRow == 0 &&
      facts.divides(kUnpackedRow, global.origin.back()) && facts.divides(kUnpackedRow, shared.origin.back()) &&
      largest_box(shared, layout).back() == kUnpackedRow) {
    return {};
  }
  return format(
      "it unpacks {} elements at a time, so the rows of both and the tile's columns must be multiples of that",
      kUnpackedRow);
}

Obstacle check_tensor(const Region& global, const arith::Facts& facts, const analysis::Alignment& alignment) {
  const Buffer& tensor = global.buffer;
  const int bits = tensor->dtype.bits();
  const int peer_axes = peer_family(tensor) ? 1 : 0;
  if (tensor->rank() > kMaxRank) return format("`{}` has more than {} axes", tensor->name, kMaxRank - peer_axes);
  if (tensor->dtype.lanes != 1 || (bits < 8 && tensor->dtype.is_int()))
    return format("it has no elements of type {}", tensor->dtype);
  if (bits == 4 && !facts.divides(2, tensor->shape.back()) && !equal(tensor->shape.back(), pitch_of(tensor)))
    return format("the rows of `{}` are not known to be whole bytes", tensor->name);
  if (!alignment.is_launch_tensor(tensor)) return format("the address of `{}` is not known at launch", tensor->name);
  for (int axis = peer_axes; axis < tensor->rank(); ++axis) {
    const Expr& origin = global.origin[axis];
    const bool origin_fits = origin->type == kInt32 || facts.interval(origin).within(INT32_MIN, INT32_MAX);
    const Expr& size = tensor->shape[axis];
    const bool size_fits = size->type == kInt32 || facts.interval(size).max <= INT32_MAX;
    if (!origin_fits || !size_fits) return format("axis {} of `{}` needs more than 32 bits", axis, tensor->name);
    if (!alignment.is_known_at_launch(size) || as_int(tensor->strides[axis]).value_or(1) <= 0)
      return format("axis {} of `{}` needs a size known at launch and a positive stride", axis, tensor->name);
  }
  if (facts.divides(std::lcm(kGranuleBytes * 8, bits) / bits, global.origin.back())) return {};
  return format("the first column, `{}`, is not known to be at a multiple of 16 bytes", global.origin.back());
}

Obstacle check_boxes(const Region& shared, const MemoryLayout& layout, const arith::Facts& facts) {
  const Buffer& buffer = shared.buffer;
  if (!layout.is_standard()) return format("`{}` has a swizzle of its own, against bank conflicts", buffer->name);
  const int64_t panel = layout.panel_width();
  const bool swizzled = layout.swizzle_bytes() != 0;
  if (swizzled && (shared.extents.back()->int_value % panel != 0 || !facts.divides(panel, shared.origin.back())))
    return format("`{}` is stored in panels of {} columns, and the tile must cover whole ones", buffer->name, panel);
  const std::vector<int64_t> box = largest_box(shared, layout);
  const std::vector<int64_t> tile = constants_of(shared.extents);
  if (buffer->dtype.bytes(box.back()) % kGranuleBytes != 0) return "the rows of the tile are no multiple of 16 bytes";
  if (product(tile) / product(box) > kMaxBoxes) return format("it would take more than {} transfers", kMaxBoxes);

  // Every box is aligned if the first is, and so is a step of one box along each axis.
  const int64_t bytes = std::max(layout.alignment(), analysis::kSlotAlignment);
  const auto is_aligned = [&](const std::vector<Expr>& corner) {
    const size_t row = corner.size() - 2;
    if (swizzled) return facts.divides(bytes / layout.swizzle_bytes(), corner[row]);
    return facts.divides(bytes * 8 / buffer->dtype.bits(), layout.offset(corner));
  };
  bool aligned = is_aligned(shared.origin);
  for (size_t axis = 0; axis < box.size(); ++axis) {
    std::vector<Expr> step(box.size(), 0);
    step[axis] = box[axis];
    aligned = aligned && (box[axis] == tile[axis] || is_aligned(step));
  }
  return aligned ? Obstacle()
                 : format("the tile's pieces must start at multiples of {} bytes in `{}`", bytes, buffer->name);
}

Obstacle check(const Region& global, const Region& shared, const MemoryLayout& layout, const arith::Facts& facts,
               const analysis::Alignment& alignment) {
  Obstacle obstacle = check_regions(global, shared);
  if (obstacle.empty() && shared.buffer->dtype.is_unpacked()) obstacle = check_unpacking(global, shared, layout, facts);
  if (obstacle.empty()) obstacle = check_tensor(global, facts, alignment);
  return obstacle.empty() ? check_boxes(shared, layout, facts) : obstacle;
}

bool stays_inside(const Region& region, const arith::Facts& facts) {
  for (int axis = 0; axis < region.buffer->rank(); ++axis) {
    const Expr& origin = region.origin[axis];
    if (!facts.proves(origin >= 0) || !facts.proves(origin + region.extents[axis] <= region.buffer->shape[axis]))
      return false;
  }
  return true;
}

/// Whether the window fits the fields of a descriptor, and has a place in the image.
bool window_fits(const ir::FixedWindow& window, const std::vector<int64_t>& nhwc) {
  constexpr int kMaxStride = 8;
  constexpr int kMaxCorner = 127;
  const int64_t reach = (int64_t{window.size} - 1) * window.dilation;
  return window.size >= 1 && window.dilation >= 1 && window.stride >= 1 && window.stride <= kMaxStride &&
         window.padding >= 0 && window.padding <= kMaxCorner && reach <= kMaxCorner && std::ranges::min(nhwc) > 0 &&
         std::min(nhwc[1], nhwc[2]) + int64_t{2} * window.padding > reach;
}

TmaTransfer transfer_of(const Region& global, const Region& shared, const MemoryLayout& layout) {
  TmaTransfer transfer{.global = global,
                       .shared = shared.buffer,
                       .corner = shared.origin,
                       .tile = constants_of(shared.extents),
                       .box = largest_box(shared, layout),
                       .global_axes = std::vector<int>(shared.buffer->rank(), -1)};
  for (size_t i = 0; i < shared.axes.size(); ++i) transfer.global_axes[shared.axes[i]] = global.axes[i];
  return transfer;
}

}  // namespace

std::optional<TmaTransfer> tma_transfer_for(const Region& global, const Region& shared, const MemoryLayout& layout,
                                            const arith::Facts& facts, analysis::Alignment& alignment,
                                            const Refusal& refuse) {
  if (shared.buffer->view_of) return refuse("`{}` is a view", shared.buffer->name);
  if (const Obstacle obstacle = check(global, shared, layout, facts, alignment); !obstacle.empty())
    return refuse("{}", obstacle);
  if (!stays_inside(shared, facts)) return refuse("the tile is not known to lie inside `{}`", shared.buffer->name);
  if (!alignment.rows_are_aligned(global.buffer, kGranuleBytes, facts, refuse)) return std::nullopt;
  return transfer_of(global, shared, layout);
}

std::optional<TmaTransfer> tma_transfer_for(const ir::Unfold& unfold, const MemoryLayout& layout,
                                            const arith::Facts& facts, analysis::Alignment& alignment,
                                            const Refusal& refuse) {
  const Region image = Region::whole(unfold.image);
  const Region& tile = unfold.dst;
  if (tile.buffer->view_of || tile.buffer->rank() != 2 || !tile.is_whole() || tile.buffer->dtype.bits() < 8 ||
      !std::all_of(image.extents.begin(), image.extents.end(), ir::as_int)) {
    return refuse("im2col mode takes an image of constant shape, and fills a whole matrix");
  }
  if (const Obstacle obstacle = check(image, tile, layout, facts, alignment); !obstacle.empty())
    return refuse("{}", obstacle);
  const std::vector<int64_t> nhwc = constants_of(image.extents);
  TmaTransfer transfer = transfer_of(image, tile, layout);
  // A box holds the channels of one tap of the window, and there are no taps beyond the last.
  const int64_t channels = transfer.box.back();
  const ir::FixedWindow& window = unfold.window;
  const bool fits = window_fits(window, nhwc) && nhwc[3] % channels == 0 && facts.divides(channels, unfold.column) &&
                    unfold.row->type == kInt32 && facts.proves(unfold.row >= 0) && facts.proves(unfold.column >= 0) &&
                    facts.proves(unfold.column + transfer.tile.back() <= nhwc[3] * window.size * window.size);
  if (!fits) return refuse("im2col mode needs a small window, and channels in whole groups of {}", channels);
  if (!alignment.rows_are_aligned(unfold.image, kGranuleBytes, facts, refuse)) return std::nullopt;
  transfer.window = window;
  transfer.row = unfold.row;
  transfer.column = unfold.column;
  return transfer;
}

bool prefers_tma(const ir::Kernel& kernel, const target::Target& target) {
  const auto is_remote = [](const ir::Access& access) { return peer_family(access.region.buffer).has_value(); };
  return target.tuning.prefers_tma &&
         (target.has.unmapped_tma_bases || std::ranges::none_of(effects_of(kernel.body).accesses, is_remote));
}

TmaTransfer require_tma(const Region& global, const Region& shared, const MemoryLayout& layout,
                        const arith::Facts& facts, analysis::Alignment& alignment, const Location& at) {
  Obstacle obstacle = check(global, shared, layout, facts, alignment);
  const int64_t bytes = shared.buffer->dtype.is_unpacked() ? kUnpackedSourceAlignment : kGranuleBytes;
  if (obstacle.empty() && !alignment.demand_aligned_rows(global.buffer, bytes, facts))
    obstacle =
        format("the rows of `{}` must be contiguous, and a multiple of {} bytes apart", global.buffer->name, bytes);
  if (obstacle.empty()) return transfer_of(global, shared, layout);
  throw CompileError(at, "TMA cannot copy between `{}` and `{}`: {}", global, shared, obstacle)
      .help("{}", shared.buffer->dtype.is_unpacked() ? "" : "T.copy can copy any tile");
}

}  // namespace tileweave::nvidia
