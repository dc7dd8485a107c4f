#include "nvidia/passes/tensor_cells.h"

#include <algorithm>

namespace tileweave::nvidia {

using layout::Digit;
using layout::Digits;

int64_t count_of(const Digits& digits) {
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.extent;
  return count;
}

std::optional<Digits> take_digits(Digits& digits, int64_t count) {
  Digits taken;
  while (count > 1) {
    if (digits.empty()) return std::nullopt;
    Digit& first = digits.front();
    const int64_t extent = std::min(count, first.extent);
    if (count % extent != 0 || first.extent % extent != 0) return std::nullopt;
    taken.push_back({extent, first.axis, first.stride});
    count /= extent;
    first = {first.extent / extent, first.axis, first.stride * extent};
    if (first.extent == 1) digits.erase(digits.begin());
  }
  return taken;
}

bool CellBox::shorten_run() {
  if (run.empty()) return false;
  const auto rest = static_cast<int>(count_of(run) / run.back().extent);
  if (rest % elements_per_cell() != 0) return false;
  repeats.insert(repeats.begin(), {run.back(), rest / elements_per_cell()});
  run.pop_back();
  return true;
}

CellBox as_box(const TensorCells& matrix, DType type) {
  CellBox box{.address = matrix.address,
              .token = matrix.token,
              .repeats = {{{matrix.tiles, 0, matrix.tile_rows}, matrix.tile_stride}},
              .element_bytes = type.bits() / 8,
              .is_padded = matrix.is_padded};
  const int64_t row = int64_t{matrix.cells} * box.elements_per_cell();
  const int64_t fold = matrix.fold == 0 ? row : int64_t{matrix.fold} * box.elements_per_cell();
  const int64_t piece = fold / matrix.folds();
  box.lanes = layout::merged({{matrix.tile_rows, 0, 1}, {matrix.folds(), 1, piece}});
  box.run = layout::merged({{piece, 1, 1}, {row / fold, 1, fold}});
  return box;
}

std::optional<TensorCells> as_matrix(CellBox box) {
  const auto is_of_rows = [](const Digit& digit) { return digit.axis == 0; };
  while (std::ranges::any_of(box.run, is_of_rows)) {
    if (!box.shorten_run()) return std::nullopt;
  }
  const Digit rows = box.lanes.front();
  const CellBox::Repeat tiles = box.repeats.empty() ? CellBox::Repeat{{1, 0}} : box.repeats.front();
  const bool is_folded =
      box.lanes.size() == 2 && !is_of_rows(box.lanes[1]) && count_of(box.lanes) == ir::kTensorMemoryLanes;
  if (!is_of_rows(rows) || rows.stride != 1 || rows.extent < layout::kWarpSize ||
      (box.lanes.size() > 1 && !is_folded) || box.repeats.size() > 1 || !is_of_rows(tiles.digit) ||
      !std::ranges::is_sorted(box.run, {}, &Digit::stride)) {
    return std::nullopt;
  }
  const Digit folds = is_folded ? box.lanes[1] : Digit();
  if (folds.stride % box.elements_per_cell() != 0) return std::nullopt;
  return TensorCells{.address = box.address,
                     .token = box.token,
                     .tile_rows = static_cast<int>(rows.extent),
                     .tiles = static_cast<int>(tiles.digit.extent),
                     .cells = static_cast<int>(count_of(box.run) * folds.extent / box.elements_per_cell()),
                     .tile_stride = tiles.columns,
                     .is_padded = box.is_padded,
                     .fold = static_cast<int>(folds.stride * folds.extent / box.elements_per_cell()),
                     .first_lane = box.first_lane};
}

}  // namespace tileweave::nvidia
