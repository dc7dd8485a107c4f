#pragma once

#include <map>
#include <set>

#include "analysis/site.h"
#include "nvidia/passes/tensor_layout.h"

namespace tileweave::nvidia {

/// The tiles of tensor memory that a kernel declares, side by side in one allocation.
class TensorTiles {
 public:
  /// Throws if they do not fit.
  explicit TensorTiles(analysis::CompilationUnit& unit);

  /// Holds the address of the allocation.
  const ir::Var base = ir::make_var("tensor_memory");

  bool holds(const ir::Buffer& buffer) const { return places_.contains(storage_of(buffer)); }
  size_t count() const { return places_.size(); }
  /// As many as the hardware grants for them.
  int columns() const;
  bool has_layout(const ir::Buffer& buffer) const { return layouts_.contains(storage_of(buffer)); }
  /// For a gemm. Throws if the region cuts a tile or a cell, or does not lie as the instruction needs. What cannot be
  /// proved of its bounds is added to `checks`.
  TensorCells locate(const ir::Region& region, const Location& at, const analysis::Site& site, ir::Block& checks) const;
  /// The same for a copy. Unless the tile has a layout, the box has two axes: the last of the buffer.
  CellBox locate_box(const ir::Region& region, const Location& at, const analysis::Site& site, ir::Block& checks) const;

 private:
  struct Place {
    int first_column;
    ir::Buffer token;
  };

  TensorCells locate_given(const ir::Region& region, const Location& at, const analysis::Site& site,
                           ir::Block& checks) const;
  int elements_per_cell(const ir::Buffer& buffer) const;
  int fold_of(const ir::Buffer& buffer) const;
  /// Throws unless tensor memory can hold it.
  int64_t columns_of(const ir::Buffer& buffer, const Location& at) const;

  std::set<ir::Buffer> results_;              // Of gemms.
  std::map<ir::Buffer, int> paired_columns_;  // Of the first gemm of a pair into each tile.
  std::map<ir::Buffer, GivenLayout> layouts_;
  std::map<ir::Buffer, Place> places_;
  int used_ = 0;
};

}  // namespace tileweave::nvidia
