#pragma once

#include "ir/stmt.h"

namespace tileweave::ir {

/// Each thread that gets here starts a TMA copy between all of `tile`, which is shared, and as many `rows` of a matrix,
/// from `column` on. A gather completes on `barrier`; a scatter has none, and joins the thread's open group of stores.
struct TmaRowCopy {
  static constexpr std::string_view kName = "tma_row_copy";
  static constexpr int kRows = 4;
  Buffer tensor, tile;
  Expr column;
  std::vector<Expr> rows;
  Region barrier;

  void fields(Fields& f) {
    f.buffer("tensor", tensor);
    f.buffer("tile", tile);
    f.expr("column", column);
    f.exprs("rows", rows);
    f.optional().region("barrier", barrier);
  }
  void effects(Effects& e) const {
    const Region src = Region::whole(barrier ? tensor : tile), dst = Region::whole(barrier ? tile : tensor);
    e.accesses.push_back({.region = src, .kind = Access::Kind::Read, .async_proxy = true, .ends = false});
    e.accesses.push_back({.region = dst, .kind = Access::Kind::Update, .async_proxy = true, .ends = false});
    e.synchronizes = true;
  }
};

}  // namespace tileweave::ir
