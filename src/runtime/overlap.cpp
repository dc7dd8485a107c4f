#include "runtime/overlap.h"

#include <limits>

namespace tileweave::runtime {
namespace {

uint64_t bits_of(const TensorView& tensor) { return tensor.dtype.value_or(kUInt8).bits(); }

/// The bytes that the tensor covers from its address on, if whole multiples of `period` bytes are not counted.
uint64_t width_within(const TensorView& tensor, uint64_t period) {
  uint64_t bits = bits_of(tensor);
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const uint64_t step = stride_of(tensor, axis) * bits_of(tensor);
    if (step % 8 != 0 || step / 8 % period != 0) bits += (tensor.shape[axis] - 1) * step;
  }
  return (bits + 7) / 8;
}

bool are_apart_within(const TensorView& a, const TensorView& b, uint64_t period) {
  const auto low = reinterpret_cast<uint64_t>(a.data);
  const auto high = reinterpret_cast<uint64_t>(b.data);
  if (low > high) return are_apart_within(b, a, period);
  const uint64_t distance = (high - low) % period;
  return width_within(a, period) <= distance && width_within(b, period) <= period - distance;
}

bool has_separating_stride(const TensorView& tensor, const TensorView& other) {
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const uint64_t period = stride_of(tensor, axis) * bits_of(tensor) / 8;
    if (period > 0 && are_apart_within(tensor, other, period)) return true;
  }
  return false;
}

}  // namespace

bool may_overlap(const TensorView& a, const TensorView& b) {
  constexpr uint64_t kAllMemory = std::numeric_limits<uint64_t>::max();
  return !are_apart_within(a, b, kAllMemory) && !has_separating_stride(a, b) && !has_separating_stride(b, a);
}

}  // namespace tileweave::runtime
