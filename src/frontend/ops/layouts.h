#pragma once

#include "frontend/builder.h"
#include "ir/index_map.h"

/// Layouts that the user chooses for the open kernel. ir/annotations.h says what they mean.
namespace tileweave::frontend {

/// `outputs`, which are expressions of the variables `inputs`.
IndexMap make_index_map(const std::vector<Expr>& inputs, const std::vector<Expr>& shape,
                        const std::vector<Expr>& outputs);

/// How many of the first axes of `buffer` a layout of this shape leaves out. It describes the rest in row-major order,
/// whatever their shape.
size_t leading_axes(const Builder& b, const Buffer& buffer, const std::vector<Expr>& shape);

/// For a shared or global buffer. A layout of its last axes repeats along the others.
void set_memory_layout(Builder& b, const Buffer& buffer, const IndexMap& layout, bool is_hint);
/// For the loops that access `fragment`.
void set_fragment_layout(Builder& b, const Buffer& fragment, const IndexMap& map);
/// For the parallel loop that has just been opened, whose variables are `indices`.
void set_loop_layout(Builder& b, const std::vector<Expr>& indices, const IndexMap& map);

}  // namespace tileweave::frontend
