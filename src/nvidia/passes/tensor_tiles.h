#pragma once

#include <map>
#include <set>

#include "analysis/site.h"
#include "ir/tensor_memory_ops.h"

namespace tileweave::nvidia {

/// Where a matrix lies in tensor memory.
///
/// Its rows come in *tiles* of 128, one for each lane, or else of 64, on the first 16 of each 32 lanes. A row's
/// elements are packed into consecutive cells. Further tiles, and then the buffer's leading axes, take the next
/// columns.
///
/// Some instructions *fold* a shorter tile so that it takes all the lanes: `.ws`, for 32 rows, and a pair, for 64. Each
/// `fold` cells of a row are cut into equal pieces, which go to successive groups of as many lanes as there are rows.
/// With 32 rows and a fold of 64, cell 100 of row 3 is in lane 2 * 32 + 3, and column 16 + 4.
struct TensorCells {
  ir::Expr address;
  ir::Buffer token;
  int tile_rows = 0, tiles = 0;
  int cells = 0;           // Of each row.
  int tile_stride = 0;     // In columns.
  bool is_padded = false;  // Its elements have 16 bits, but are sums, which take a cell each.
  int fold = 0;

  /// How many pieces a fold has.
  int folds() const { return fold == 0 ? 1 : ir::kTensorMemoryLanes / tile_rows; }
};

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
  /// Throws if the region cuts a tile or a cell. What cannot be proved of its bounds is added to `checks`.
  TensorCells locate(const ir::Region& region, const Location& at, const analysis::Site& site, ir::Block& checks) const;

 private:
  struct Place {
    int first_column;
    ir::Buffer token;
  };

  int elements_per_cell(const ir::Buffer& buffer) const;
  int fold_of(const ir::Buffer& buffer) const;
  /// Throws unless tensor memory can hold it.
  int64_t columns_of(const ir::Buffer& buffer, const Location& at) const;

  std::set<ir::Buffer> results_;              // Of gemms.
  std::map<ir::Buffer, int> paired_columns_;  // Of the first gemm of a pair into each tile.
  std::map<ir::Buffer, Place> places_;
  int used_ = 0;
};

}  // namespace tileweave::nvidia
