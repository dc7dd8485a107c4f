#include <algorithm>
#include <array>

#include "frontend/ops/layouts.h"
#include "frontend/ops/tensor_memory.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

constexpr int kLaneAxis = TensorMemoryLayout::kLaneAxis, kByteAxis = TensorMemoryLayout::kByteAxis;
constexpr int64_t kLaneBytes = int64_t{kTensorMemoryColumns} * kTensorMemoryCellBytes;

/// A lane, and a byte of it.
using Place = std::array<int64_t, 2>;

/// The place of each element in row-major order, and then the bytes of each lane that they span.
std::pair<std::vector<Place>, int64_t> tabulate(const Builder& b, const Buffer& tile, const IndexMap& layout) {
  const auto values_below = [&](const Expr& output, int64_t limit, std::string_view what) {
    std::vector<int64_t> values = layout.tabulate(output);
    const auto [least, most] = std::ranges::minmax(values);
    if (least >= 0 && most < limit) return values;
    throw b.error("the layout of `{}` gives the {} {}, and tensor memory has 0 to {}", tile->name, what,
                  least < 0 ? least : most, limit - 1);
  };
  const size_t count = layout.outputs.size();
  const int bytes = tile->dtype.bits() / 8;
  std::vector<Place> places;
  for (const int64_t lane : values_below(layout.outputs[count - 2], kTensorMemoryLanes, "lane"))
    places.push_back({lane, 0});
  int64_t span = bytes;
  for (size_t output = count; output-- > 0;) {
    if (output == count - 2) continue;
    const std::vector<int64_t> values =
        values_below(layout.outputs[output], kLaneBytes / span, output == count - 1 ? "column" : "repeat");
    for (size_t i = 0; i < places.size(); ++i) places[i][kByteAxis] += values[i] * span;
    span = round_up(span * (std::ranges::max(values) + 1), int64_t{kTensorMemoryCellBytes});
  }
  return {std::move(places), span};
}

/// The digits of a position in `places`, if each steps forwards along just one of their axes.
std::optional<std::vector<PlaceDigit>> fit_digits(const std::vector<Place>& places) {
  if (places.front() != Place()) return std::nullopt;
  std::vector<PlaceDigit> digits;
  for (size_t known = 1; known < places.size(); known *= digits.back().extent) {
    const int axis = places[known][kLaneAxis] != 0 ? kLaneAxis : kByteAxis;
    const int64_t stride = places[known][axis];
    size_t end = known;
    for (; end < places.size(); ++end) {
      Place next = places[end - known];
      next.at(axis) += stride;
      if (places[end] != next) break;
    }
    if (end == known || end % known != 0 || places.size() % end != 0) return std::nullopt;
    digits.push_back({static_cast<int64_t>(end / known), axis, stride});
  }
  return digits;
}

}  // namespace

void set_tensor_memory_layout(Builder& b, const Buffer& tile, const IndexMap& layout) {
  b.current_kernel("T.annotate_layout");
  if (layout.outputs.size() < 2)
    throw b.error("`{}` is in tensor memory, so its layout must give a lane and a column", tile->name);
  const int bytes = tile->dtype.bits() / 8;
  if (tile->dtype.lanes != 1 || bytes == 0 || bytes > kTensorMemoryCellBytes || !tile->strides.empty())
    throw b.error("only a plain tile with elements of 8 to 32 bits can have a layout, which `{}` is not", tile->name);
  const size_t left_out = leading_axes(b, tile, layout.shape);
  const int64_t size = as_int(element_count(tile->shape)).value_or(0) * bytes;
  if (size <= 0 || size > kTensorMemoryLanes * kLaneBytes || !as_int(element_count(layout.shape)))
    throw b.error("tensor memory cannot hold `{}`, whose shape is ({})", tile->name, join(tile->shape));

  auto [places, span] = tabulate(b, tile, layout);
  std::optional<std::vector<PlaceDigit>> digits = fit_digits(places);
  std::ranges::sort(places);
  if (const auto clash = std::ranges::adjacent_find(places); clash != places.end()) {
    throw b.error("the layout of `{}` puts two elements in lane {}, column {}", tile->name, (*clash)[kLaneAxis],
                  (*clash)[kByteAxis] / bytes);
  }
  if (!digits) {
    throw b.error("the layout of `{}` is not regular enough for tensor memory", tile->name)
        .help(
            "make its lane and its column sums of terms like `i // 16 % 4 * 32`, with each part of an index in one "
            "term");
  }
  digits->insert(digits->begin(), {bytes, kByteAxis, 1});
  for (size_t axis = left_out; axis-- > 0; span *= digits->back().extent)
    digits->push_back({tile->shape[axis]->int_value, kByteAxis, span});
  b.emit(TensorMemoryLayout{storage_of(tile), *digits});
}

}  // namespace tileweave::frontend
