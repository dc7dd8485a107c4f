#pragma once

#include "frontend/ops/access.h"

/// Moving and setting tiles.
namespace tileweave::frontend {

struct CopyHints {
  bool allow_tma = true;
  int vector_width = 0;
};

/// Copies between any two scopes, converting as a cast does. `pair_up` says which elements.
void copy(Builder& b, const Operand& src, const Operand& dst, const CopyHints& hints = {});
/// `dst[j, i] = src[i, j]`, on the last two axes of the tiles.
void transpose(Builder& b, const Operand& src, const Operand& dst);
void fill(Builder& b, const Operand& dst, const Expr& value);

/// A square convolution window.
struct Window {
  Expr size, stride = 1, dilation = 1, padding = 0;
};

/// Fills `tile` with tile (`row_step`, `column_step`) of the NHWC `image` unfolded: its rows are (n, oh, ow), and its
/// columns (kh, kw, c). The padding, and whatever lies beyond the unfolded matrix, is zero.
void im2col(Builder& b, const Buffer& image, const Operand& tile, const Expr& row_step, const Expr& column_step,
            const Window& window);

}  // namespace tileweave::frontend
