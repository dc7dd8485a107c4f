#pragma once

#include <optional>
#include <vector>

#include "ir/fields.h"

namespace tileweave::layout {

/// Where the elements of a shared buffer lie.
///
/// A swizzled buffer cuts its rows into panels `swizzle_bytes` wide, and stores one panel after another. Within a
/// panel, the number of each 16-byte chunk is XORed with bits of the row number, so that a column of chunks touches
/// every bank. TMA and wgmma apply the same XOR to absolute addresses, which is why the buffer is aligned to eight
/// panel rows.
///
/// That suits lanes that read neighbouring rows. Lanes that are eight rows apart, as in a transpose, would all get the
/// same XOR, so a layout may take it from higher bits of the row number, and may have smaller chunks. TMA and wgmma
/// cannot follow such a one.
class MemoryLayout {
 public:
  static MemoryLayout row_major(const ir::Buffer& buffer);
  /// With the widest panels that divide a row; fails unless there are whole groups of eight rows.
  static std::optional<MemoryLayout> swizzled(const ir::Buffer& buffer);

  /// These panels, with chunks of `chunk_bytes` and an XOR that changes every `rows` rows.
  MemoryLayout twisted(int chunk_bytes, int rows) const;

  /// Whether TMA and wgmma know this layout.
  bool is_standard() const;
  /// 0 when row-major.
  int swizzle_bytes() const { return swizzle_bytes_; }
  /// The elements of a row that are stored together.
  int64_t panel_width() const;
  /// The widest access that finds its elements side by side.
  int chunk_bytes() const { return chunk_bytes_; }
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
  int swizzle_bytes_;
  int chunk_bytes_;
  int rows_per_twist_;
};

ir::Expr row_major_offset(const std::vector<int64_t>& shape, const std::vector<ir::Expr>& indices);
std::vector<ir::Expr> row_major_indices(const std::vector<int64_t>& shape, const ir::Expr& offset);

}  // namespace tileweave::layout
