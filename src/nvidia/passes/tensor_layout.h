#pragma once

#include "arith/facts.h"
#include "nvidia/passes/tensor_cells.h"

namespace tileweave::nvidia {

/// The layout that the author gives a tile of tensor memory.
class GivenLayout {
 public:
  GivenLayout(const ir::TensorMemoryLayout& given, Location at);

  int64_t columns() const;
  /// Where a region of the tile or of a view of it lies, from the tile's first cell. It must be in bounds and of
  /// constant shape. Throws unless warps can reach just those cells.
  CellBox slice(const ir::Region& region, const Location& at, const arith::Facts& facts) const;
  /// `error`, with a note that leads to the layout.
  CompileError noted(CompileError error) const;

 private:
  /// The digits of the index along each axis.
  std::vector<layout::Digits> digits_by_axis(const ir::Buffer& buffer, const Location& at) const;

  ir::Buffer tile_;
  layout::Digits digits_;
  Location at_;
};

}  // namespace tileweave::nvidia
