#include "layout/memory_layout.h"

#include "support/error.h"

namespace tileweave::layout {

using ir::Expr;

namespace {

constexpr int kChunkBytes = Swizzle::kChunkBytes;
constexpr int kRowGroup = 8;

/// A buffer of run-time size has one axis, whose length no offset depends on.
std::vector<int64_t> shape_of(const ir::Buffer& buffer) {
  return buffer->rank() == 1 ? std::vector{as_int(buffer->shape[0]).value_or(0)} : constants_of(buffer->shape);
}

}  // namespace

MemoryLayout::MemoryLayout(const ir::Buffer& buffer, int swizzle_bytes)
    : shape_(shape_of(buffer)), element_bits_(buffer->dtype.bits()), swizzle_{swizzle_bytes} {}

MemoryLayout MemoryLayout::row_major(const ir::Buffer& buffer) { return {buffer, 0}; }

std::optional<MemoryLayout> MemoryLayout::swizzled(const ir::Buffer& buffer) {
  const std::vector<int64_t> shape = shape_of(buffer);
  const int bits = buffer->dtype.bits();
  if (shape.size() < 2 || shape[shape.size() - 2] % kRowGroup != 0 || kChunkBytes * 8 % bits != 0) return std::nullopt;
  const int bytes = widest_swizzle(shape.back(), buffer->dtype);
  return bytes == 0 ? std::nullopt : std::optional(MemoryLayout(buffer, bytes));
}

MemoryLayout MemoryLayout::twisted(int chunk_bytes, int rows) const {
  TW_INVARIANT(swizzle_.bytes != 0 && rows > 0 && kChunkBytes % chunk_bytes == 0 && chunk_bytes * 8 >= element_bits_);
  MemoryLayout layout = *this;
  layout.swizzle_ = {swizzle_.bytes, chunk_bytes, rows};
  return layout;
}

int64_t MemoryLayout::panel_width() const {
  return swizzle_.bytes == 0 ? shape_.back() : swizzle_.bytes * 8 / element_bits_;
}

int64_t MemoryLayout::alignment() const { return swizzle_.bytes == 0 ? kChunkBytes : kRowGroup * swizzle_.bytes; }

Expr MemoryLayout::offset(const std::vector<Expr>& indices) const {
  if (swizzle_.bytes == 0) return row_major_offset(shape_, indices);
  const size_t leading = shape_.size() - 2;
  const int64_t width = panel_width();
  const int64_t chunk = chunk_bytes() * 8 / element_bits_;
  const std::vector<Expr> digits =
      swizzle_.digits(cast(kInt32, indices[leading]), cast(kInt32, indices.back()), element_bits_);

  std::vector<int64_t> shape(shape_.begin(), shape_.end() - 2);
  std::vector<Expr> stored(indices.begin(), indices.end() - 2);
  shape.insert(shape.end(), {shape_.back() / width, shape_[leading], width / chunk, chunk});
  stored.insert(stored.end(), digits.begin(), digits.end());
  return row_major_offset(shape, stored);
}

void MemoryLayout::fields(ir::Fields& f) {
  f.data("swizzle_bytes", swizzle_.bytes);
  f.data("chunk_bytes", swizzle_.chunk_bytes, kChunkBytes);
  f.data("rows_per_phase", swizzle_.rows_per_phase, Swizzle{swizzle_.bytes}.rows_per_phase);
}

std::string to_text(const MemoryLayout& layout) {
  const auto [bytes, chunk_bytes, rows] = layout.swizzle_;
  if (bytes == 0) return "row-major";
  if (layout.is_standard()) return format("{}-byte swizzle", bytes);
  return format("swizzle of {}-byte chunks that changes every {}", chunk_bytes,
                rows == 1 ? "row" : format("{} rows", rows));
}

Expr row_major_offset(const std::vector<int64_t>& shape, const std::vector<Expr>& indices) {
  Expr offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + cast(kInt32, indices[axis]);
  return offset;
}

std::vector<Expr> row_major_indices(const std::vector<int64_t>& shape, const Expr& offset) {
  std::vector<Expr> indices(shape.size());
  int64_t pitch = 1;
  for (size_t axis = shape.size(); axis-- > 0; pitch *= shape[axis]) {
    indices[axis] = axis == 0 ? offset / pitch : offset / pitch % shape[axis];
  }
  return indices;
}

}  // namespace tileweave::layout
