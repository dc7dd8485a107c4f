#pragma once

#include "frontend/builder.h"
#include "frontend/index_map.h"

/// Layouts that the user chooses. They never change what an index means.
namespace tileweave::ir {

/// `outputs`, which are expressions of the variables `inputs`.
IndexMap make_index_map(const std::vector<Expr>& inputs, const std::vector<Expr>& shape,
                        const std::vector<Expr>& outputs);

/// Where the swizzle of `bytes` (32, 64 or 128) puts an element: its panel, its row, and its column in the panel.
/// A row is cut into panels of `bytes`, within which the row's number permutes the 16-byte chunks.
std::vector<Expr> swizzle_position(const Expr& row, const Expr& column, DType dtype, int bytes);
/// The widest swizzle that divides a row of `columns`, or 0.
int widest_swizzle(int64_t columns, DType dtype);
/// That swizzle on the last two axes of `shape`. With 0 bytes, row-major order with `padding` elements after each row.
IndexMap swizzled_map(const std::vector<Expr>& shape, DType dtype, int bytes, int padding);

/// Stores the shared or global `buffer` in the order of `map` throughout the open kernel, by rewriting its accesses.
/// Where no one could tell, the compiler's choice may stand instead: in a shared buffer whose address is never taken,
/// if a T.gemm reads it or the layout `is_hint`.
void set_memory_layout(Builder& b, const Buffer& buffer, const IndexMap& layout, bool is_hint);

}  // namespace tileweave::ir
