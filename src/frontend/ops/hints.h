#pragma once

#include "frontend/builder.h"

/// Options of a kernel. Outside one, they apply to all that follow.
namespace tileweave::frontend {

void set_block_order(Builder& b, int panel, bool by_column);
void set_min_blocks_per_sm(Builder& b, int blocks);
/// What loads beyond the edge of `tensor` give.
void set_safe_value(Builder& b, const Buffer& tensor, const Expr& value);
/// The same, for the statements since `Builder::position` was `first`. They get a view of the tensor to themselves.
void set_safe_value_since(Builder& b, size_t first, const Buffer& tensor, const Expr& value);
void set_l2_hit_ratio(Builder& b, const Buffer& tensor, double ratio);
void allow_aliasing(Builder& b, const Buffer& tensor);
/// Places CUDA text ahead of the kernel, once however often it is given.
void import_source(Builder& b, const std::string& text);

}  // namespace tileweave::frontend
