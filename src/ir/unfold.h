#pragma once

#include "ir/stmt.h"

namespace tileweave::ir {

/// A square convolution window that is known at compile time.
struct FixedWindow {
  int size = 1, stride = 1, dilation = 1, padding = 0;

  bool operator==(const FixedWindow&) const = default;
  void fields(Fields& f) {
    f.data("size", size, 1);
    f.data("stride", stride, 1);
    f.data("dilation", dilation, 1);
    f.data("padding", padding);
  }
};

/// `T.im2col`. It means what `body` does, and says what that is so that TMA can do it instead: `body` fills `dst` with
/// the tile at (`row`, `column`) of the NHWC `image` unfolded, whose rows are (n, oh, ow) and columns (kh, kw, c).
struct Unfold {
  static constexpr std::string_view kName = "unfold";
  Buffer image;
  Region dst;
  Expr row, column;
  FixedWindow window;
  Block body;

  void fields(Fields& f) {
    f.buffer("image", image);
    f.region("dst", dst);
    f.expr("row", row);
    f.expr("column", column);
    f.data("window", window);
    f.block("body", body);
  }
};

}  // namespace tileweave::ir
