#pragma once

#include <optional>
#include <vector>

#include "ir/tensor_memory_ops.h"
#include "layout/register_layout.h"

/// Two descriptions of a slice in tensor memory: the one that gemms need, and the more general one that copies need.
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
  ir::Expr first_lane = 0;  // It is part of the address. A tile of 64 rows may have the second 16 of each 32.

  /// How many pieces a fold has.
  int folds() const { return fold == 0 ? 1 : ir::kTensorMemoryLanes / tile_rows; }
};

/// Where a slice of any rank lies. It has all 128 lanes or 16 of each 32, and in each of them the same *runs* of
/// elements that follow one another. Its digits step along the slice's own axes.
///
/// If element (a, i, k) of a 2 x 32 x 4 slice is in lane i + 32 k and column 8 a, then the lanes are 32 -> i x1 and
/// 4 -> k x1, a run is one element, and it repeats as 2 -> a x1, 8 columns apart.
struct CellBox {
  struct Repeat {
    layout::Digit digit;
    int columns = 0;
  };

  ir::Expr address, first_lane = 0;
  ir::Buffer token;
  layout::Digits lanes, run;
  std::vector<Repeat> repeats;
  int element_bytes = 0;
  bool is_padded = false;  // Its elements have 16 bits, but take a cell each.

  /// In a run.
  int elements_per_cell() const { return is_padded ? 1 : ir::kTensorMemoryCellBytes / element_bytes; }
  /// Turns the last digit of the run into a repeat, unless that would cut a cell.
  bool shorten_run();
};

CellBox as_box(const TensorCells& matrix, DType type);
/// Nothing unless the box has two axes and lies as `TensorCells` can say.
std::optional<TensorCells> as_matrix(CellBox box);

/// How many numbers the digits can spell.
int64_t count_of(const layout::Digits& digits);
/// Removes the least significant digits that count up to `count`, if the numeral can be cut there.
std::optional<layout::Digits> take_digits(layout::Digits& digits, int64_t count);

}  // namespace tileweave::nvidia
