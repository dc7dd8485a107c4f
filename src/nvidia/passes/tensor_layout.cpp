#include "nvidia/passes/tensor_layout.h"

#include <algorithm>
#include <array>

namespace tileweave::nvidia {
namespace {

using ir::Expr;
using layout::Digit;
using layout::Digits;
using layout::kWarpSize;

constexpr int kLaneAxis = ir::TensorMemoryLayout::kLaneAxis, kByteAxis = ir::TensorMemoryLayout::kByteAxis;
constexpr int kCellBytes = ir::kTensorMemoryCellBytes, kHalfWarp = kWarpSize / 2;

/// A digit of a slice, and the lanes or bytes that it steps by.
struct Step {
  Digit digit;
  int64_t size = 0;
};

/// What a slice takes of the lanes, or of their bytes.
struct Extent {
  Expr first = 0;
  std::vector<Step> steps;
};

/// Adds the slice's range along one axis of its buffer, which has these digits. Fails if a step within the range might
/// carry into a digit that the range does not take.
bool add_range(const ir::Region& region, int axis, const Digits& digits, const arith::Facts& facts,
               std::array<Extent, 2>& extents) {
  const Expr origin = cast(kInt32, region.origin[axis]);
  const auto length = static_cast<int>(region.extents[axis]->int_value);
  const auto own_axis = static_cast<int>(std::ranges::find(region.axes, axis) - region.axes.begin());
  int stride = 1;
  for (const Digit& digit : digits) {
    const auto base = static_cast<int>(digit.extent);
    const int count = std::clamp(length / stride, 1, base);
    const bool is_last = &digit == &digits.back();
    const Expr first = is_last ? origin / stride : origin / stride % base;
    if (length > stride) {
      const bool is_aligned = base % count == 0 && facts.divides(int64_t{stride} * count, origin);
      if (length % (stride * count) != 0 || !(is_last || is_aligned || facts.proves(first + count <= base)))
        return false;
      extents.at(digit.axis).steps.push_back({{count, own_axis, stride}, digit.stride});
    }
    if (count < base)
      extents.at(digit.axis).first = extents.at(digit.axis).first + first * static_cast<int>(digit.stride);
    stride *= base;
  }
  return true;
}

bool can_warps_reach(const Extent& lanes, const arith::Facts& facts) {
  Digits taken;
  for (const auto& [digit, size] : lanes.steps) taken.push_back({digit.extent, kLaneAxis, size});
  taken = layout::merged(taken);
  const Digits all = {{ir::kTensorMemoryLanes, kLaneAxis, 1}};
  const Digits halves = {{kHalfWarp, kLaneAxis, 1}, {ir::kTensorMemoryLanes / kWarpSize, kLaneAxis, kWarpSize}};
  return taken == all || (taken == halves && facts.divides(kHalfWarp, lanes.first));
}

/// Sorts the steps along a lane into the run of `box` and its repeats. Fails if they take part of a cell.
bool add_runs(const Extent& bytes, const arith::Facts& facts, CellBox& box) {
  int64_t run_bytes = kCellBytes / box.elements_per_cell();
  for (const auto& [digit, size] : bytes.steps) {
    if (size == run_bytes) {
      box.run.push_back(digit);
      run_bytes *= digit.extent;
      continue;
    }
    if (size % kCellBytes != 0) return false;
    box.repeats.push_back({digit, static_cast<int>(size / kCellBytes)});
  }
  return run_bytes % kCellBytes == 0 && facts.divides(kCellBytes, bytes.first);
}

}  // namespace

GivenLayout::GivenLayout(const ir::TensorMemoryLayout& given, Location at) : tile_(given.tile), at_(std::move(at)) {
  for (const auto& [extent, axis, stride] : given.digits) digits_.push_back({extent, axis, stride});
  digits_ = layout::merged(digits_);
}

CompileError GivenLayout::noted(CompileError error) const {
  error.note(at_, "`{}` is given its layout here", tile_->name);
  return error;
}

int64_t GivenLayout::columns() const {
  int64_t last_byte = 0;
  for (const Digit& digit : digits_) last_byte += digit.axis == kByteAxis ? (digit.extent - 1) * digit.stride : 0;
  return last_byte / kCellBytes + 1;
}

std::vector<Digits> GivenLayout::digits_by_axis(const ir::Buffer& buffer, const Location& at) const {
  const int bits = buffer->dtype.bits();
  Digits rest = digits_;
  const bool fits_a_cell = buffer->dtype.lanes == 1 && bits % 8 == 0 && bits / 8 <= kCellBytes;
  if (!fits_a_cell || take_digits(rest, bits / 8) != layout::merged({{bits / 8, kByteAxis, 1}})) {
    throw noted(CompileError(at,
                             "`{}` cannot reinterpret `{}` as {}, since the bytes of an element would not share a cell",
                             buffer->name, tile_->name, buffer->dtype));
  }
  std::vector<Digits> by_axis(buffer->rank());
  for (int axis = buffer->rank(); axis-- > 0;) {
    const std::optional<Digits> digits = take_digits(rest, buffer->shape[axis]->int_value);
    if (!digits) {
      throw noted(CompileError(at, "the layout of `{}` does not step evenly along axis {} of `{}`, whose shape is ({})",
                               tile_->name, axis, buffer->name, join(buffer->shape)));
    }
    by_axis[axis] = *digits;
  }
  return by_axis;
}

CellBox GivenLayout::slice(const ir::Region& region, const Location& at, const arith::Facts& facts) const {
  const std::vector<Digits> by_axis = digits_by_axis(region.buffer, at);
  const auto shares_cells = [](const Digit& digit) {
    return digit.axis == kByteAxis && digit.stride % kCellBytes != 0;
  };
  CellBox box{.element_bytes = region.buffer->dtype.bits() / 8};
  box.is_padded = box.element_bytes == 2;
  std::array<Extent, 2> extents;
  for (int axis = 0; axis < region.buffer->rank(); ++axis) {
    box.is_padded = box.is_padded && std::ranges::none_of(by_axis[axis], shares_cells);
    if (add_range(region, axis, by_axis[axis], facts, extents)) continue;
    throw noted(CompileError(at, "along axis {}, `{}` may cut a group of indices that its layout keeps together", axis,
                             region));
  }
  for (Extent& extent : extents) std::ranges::sort(extent.steps, {}, &Step::size);
  const Extent &lanes = extents[kLaneAxis], &bytes = extents[kByteAxis];
  if (!can_warps_reach(lanes, facts)) {
    throw noted(CompileError(at, "`{}` must take all 128 lanes of tensor memory, or the same half of each 32", region));
  }
  if (!add_runs(bytes, facts, box))
    throw noted(CompileError(at, "`{}` must take whole 32-bit cells of tensor memory", region));
  for (const Step& step : lanes.steps) box.lanes.push_back(step.digit);
  box.lanes = layout::merged(box.lanes);
  box.first_lane = facts.simplify(lanes.first);
  box.address = box.first_lane * ir::kTensorMemoryLaneStride + facts.simplify(bytes.first / kCellBytes);
  return box;
}

}  // namespace tileweave::nvidia
