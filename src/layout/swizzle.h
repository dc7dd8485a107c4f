#pragma once

#include <vector>

#include "ir/index_map.h"

/// Which swizzle a tile gets, and where that puts its elements: for the compiler's own layouts and for the user's.
///
/// A swizzle cuts rows into panels `bytes` wide, and stores one panel after another. Within a panel, the number of each
/// 16-byte chunk is XORed with bits of the row number, so that a column of chunks touches every bank.
///
/// That suits threads that read neighbouring rows. Threads that are eight rows apart, as in a transpose, would all get
/// the same XOR, so a swizzle may take it from higher bits of the row number, and may have smaller chunks. TMA and
/// wgmma know only the standard ones.
namespace tileweave::layout {

struct Swizzle {
  static constexpr int kChunkBytes = 16;
  static constexpr int kBankRowBytes = 128;

  int bytes = 0;  // 32, 64 or 128; 0 for row-major order.
  int chunk_bytes = kChunkBytes;
  int rows_per_phase = bytes == 0 ? 1 : kBankRowBytes / bytes;  // Consecutive rows that get the same XOR.

  bool is_standard() const { return *this == Swizzle{bytes}; }
  /// For an element of `bits`: its panel, its row, its chunk in the panel's row, and its place in the chunk.
  std::vector<ir::Expr> digits(const ir::Expr& row, const ir::Expr& column, int bits) const;

  bool operator==(const Swizzle&) const = default;
};

/// The bytes of the widest swizzle that divides a row of `columns`, or 0.
int widest_swizzle(int64_t columns, DType dtype);

/// Where the standard swizzle of `bytes` puts an element: its panel, its row, and its column in the panel.
std::vector<ir::Expr> swizzle_position(const ir::Expr& row, const ir::Expr& column, DType dtype, int bytes);

/// That swizzle on the last two axes of `shape`. With 0 bytes, row-major order with `padding` elements after each row.
ir::IndexMap swizzled_map(const std::vector<ir::Expr>& shape, DType dtype, int bytes, int padding);

}  // namespace tileweave::layout
