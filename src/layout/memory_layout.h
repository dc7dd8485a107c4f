#pragma once

#include <optional>
#include <vector>

#include "ir/fields.h"
#include "layout/swizzle.h"

namespace tileweave::layout {

/// Where the elements of a shared buffer lie. TMA and wgmma apply a swizzle's XOR to absolute addresses, which is why a
/// swizzled buffer is aligned to eight panel rows.
class MemoryLayout {
 public:
  static MemoryLayout row_major(const ir::Buffer& buffer);
  /// With the widest panels that divide a row; fails unless there are whole groups of eight rows.
  static std::optional<MemoryLayout> swizzled(const ir::Buffer& buffer);

  /// These panels, with chunks of `chunk_bytes` and an XOR that changes every `rows` rows.
  MemoryLayout twisted(int chunk_bytes, int rows) const;

  /// Whether TMA and wgmma know this layout.
  bool is_standard() const { return swizzle_.is_standard(); }
  /// 0 when row-major.
  int swizzle_bytes() const { return swizzle_.bytes; }
  /// The elements of a row that are stored together.
  int64_t panel_width() const;
  /// The widest access that finds its elements side by side.
  int chunk_bytes() const { return swizzle_.chunk_bytes; }
  int64_t alignment() const;

  /// In elements from the buffer's start.
  ir::Expr offset(const std::vector<ir::Expr>& indices) const;

  /// All that does not follow from the buffer.
  void fields(ir::Fields& f);
  bool operator==(const MemoryLayout&) const = default;
  friend std::string to_text(const MemoryLayout& layout);

 private:
  MemoryLayout(const ir::Buffer& buffer, int swizzle_bytes);

  std::vector<int64_t> shape_;
  int element_bits_;
  Swizzle swizzle_;
};

ir::Expr row_major_offset(const std::vector<int64_t>& shape, const std::vector<ir::Expr>& indices);
std::vector<ir::Expr> row_major_indices(const std::vector<int64_t>& shape, const ir::Expr& offset);

}  // namespace tileweave::layout
