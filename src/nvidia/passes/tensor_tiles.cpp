#include "nvidia/passes/tensor_tiles.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "ir/control.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::nvidia {
namespace {

using ir::Buffer;
using ir::Expr;

constexpr int kLeastColumns = 32, kCellBits = 32, kColumnGranule = 4, kLeastRows = 32;
/// The narrowest `.ws`, which lets a slice start at any multiple of it.
constexpr int kStationaryFold = 64;
constexpr int kWidestStationaryFold = 256;

int64_t rows_of(const Buffer& buffer) { return buffer->rank() < 2 ? 0 : buffer->shape[buffer->rank() - 2]->int_value; }

int tile_rows_of(const Buffer& buffer) { return static_cast<int>(std::gcd(rows_of(buffer), ir::kTensorMemoryLanes)); }

bool has_constant_shape(const ir::Region& region) {
  return std::ranges::all_of(region.extents, [](const Expr& extent) { return as_int(extent) > 0; });
}

void check_bounds(const ir::Region& region, const Location& at, const analysis::Site& site, ir::Block& checks) {
  const Buffer& buffer = region.buffer;
  for (int axis = 0; axis < buffer->rank(); ++axis) {
    const Expr first = cast(kInt32, region.origin[axis]);
    const Expr inside = logical_and(first >= 0, first + region.extents[axis] <= buffer->shape[axis]);
    if (site.facts.proves(logical_not(inside)))
      throw CompileError(at, "`{}` reaches outside `{}`, whose shape is ({})", region, buffer->name,
                         join(buffer->shape));
    if (!site.facts.proves(inside))
      checks.emplace_back(at, ir::Assert{inside, format("`{}` reaches outside `{}`", region, buffer->name)});
  }
}

}  // namespace

int TensorTiles::elements_per_cell(const Buffer& buffer) const {
  return results_.contains(buffer) ? 1 : kCellBits / buffer->dtype.bits();
}

int TensorTiles::fold_of(const Buffer& buffer) const {
  const int rows = tile_rows_of(buffer);
  const auto paired = paired_columns_.find(storage_of(buffer));
  if (rows == kLeastRows) return kStationaryFold;
  return rows == ir::kTensorMemoryLanes || paired == paired_columns_.end() ? 0 : paired->second;
}

int64_t TensorTiles::columns_of(const Buffer& buffer, const Location& at) const {
  if (has_layout(buffer)) return layouts_.at(storage_of(buffer)).columns();
  const std::vector<int64_t> shape = constants_of(buffer->shape);
  const int bits = buffer->dtype.bits();
  const int64_t rows = rows_of(buffer);
  if (rows == 0 || rows % kLeastRows != 0)
    throw CompileError(at, "tensor memory holds multiples of {} rows, and `{}` has {}", kLeastRows, buffer->name, rows);
  if (buffer->dtype.lanes != 1 || bits < 8 || bits > kCellBits || shape.back() == 0 ||
      shape.back() * bits % kCellBits != 0) {
    throw CompileError(at, "a row of `{}` has {} of {}, which do not fill 32-bit cells of tensor memory", buffer->name,
                       shape.back(), buffer->dtype);
  }
  const int per_cell = elements_per_cell(buffer), fold = fold_of(buffer);
  if (fold != 0 && shape.back() % (int64_t{fold} * per_cell) != 0) {
    throw CompileError(at, "`{}` has {} rows, so its {} columns must be a multiple of {}", buffer->name, rows,
                       shape.back(), fold * per_cell);
  }
  return product(shape) / per_cell / (fold == 0 ? tile_rows_of(buffer) : ir::kTensorMemoryLanes);
}

TensorTiles::TensorTiles(analysis::CompilationUnit& unit) {
  ir::walk(unit.kernel.body, [&](const ir::Stmt& stmt) {
    const auto* started = stmt.as<ir::AsyncGemm>();
    if (const auto* gemm = started != nullptr ? &started->gemm : stmt.as<ir::Gemm>()) results_.insert(gemm->c.buffer);
    if (started != nullptr && started->paired)
      paired_columns_.emplace(storage_of(started->gemm.c.buffer), static_cast<int>(started->gemm.n()));
    if (const auto* given = stmt.as<ir::TensorMemoryLayout>())
      layouts_.insert_or_assign(given->tile, GivenLayout(*given, stmt.location()));
  });
  ir::walk(unit.kernel.body, [&](const ir::Stmt& stmt) {
    const auto* init = stmt.as<ir::TensorMemoryInit>();
    if (init == nullptr || holds(init->tile)) return;
    const Location& at = stmt.location();
    const int64_t columns = round_up(columns_of(init->tile, at), int64_t{kColumnGranule});
    if (used_ + columns > ir::kTensorMemoryColumns) {
      throw CompileError(at, "`{}` needs {} columns of tensor memory, and only {} of {} are left", init->tile->name,
                         columns, ir::kTensorMemoryColumns - used_, ir::kTensorMemoryColumns)
          .help("use smaller tiles, or put one over another with T.view");
    }
    places_.emplace(init->tile,
                    Place{used_, unit.add_temporary(init->tile->name + "_token", kUInt32, ir::Scope::Shared, {1}, at)});
    used_ += static_cast<int>(columns);
  });
}

int TensorTiles::columns() const { return std::max(kLeastColumns, static_cast<int>(std::bit_ceil<unsigned>(used_))); }

TensorCells TensorTiles::locate(const ir::Region& region, const Location& at, const analysis::Site& site,
                                ir::Block& checks) const {
  const Buffer& buffer = region.buffer;
  const Buffer storage = storage_of(buffer);
  if (!holds(buffer)) throw CompileError(at, "`{}` is not in tensor memory", buffer->name).help("use T.alloc_tmem");
  if (has_layout(buffer)) return locate_given(region, at, site, checks);
  if (const int64_t columns = columns_of(buffer, at); columns > columns_of(storage, at))
    throw CompileError(at, "`{}` needs {} columns of tensor memory, more than `{}` has", buffer->name, columns,
                       storage->name);
  const int row_axis = buffer->rank() - 2, column_axis = row_axis + 1;
  const std::vector<int64_t> shape = constants_of(buffer->shape);
  if (const Expr& rows = storage->shape[storage->rank() - 2]; !is_int(rows, shape[row_axis]))
    throw CompileError(at, "a view of tensor memory must keep the {} rows of `{}`", rows, storage->name);
  if (!has_constant_shape(region) ||
      std::ranges::any_of(std::span(region.extents).first(row_axis),
                          [](const Expr& extent) { return !is_int(extent, 1); }) ||
      !std::ranges::is_sorted(region.axes)) {
    throw CompileError(at, "`{}` must be one matrix of constant shape, along the last two axes", region);
  }
  const int tile_rows = tile_rows_of(buffer), per_cell = elements_per_cell(buffer), fold = fold_of(buffer);
  const int folds = fold == 0 ? 1 : ir::kTensorMemoryLanes / tile_rows;
  const int per_word = kCellBits / buffer->dtype.bits();
  for (const auto& [axis, step, what] :
       {std::tuple(row_axis, tile_rows, "rows"), {column_axis, std::max(per_word, fold * per_cell), "columns"}}) {
    if (site.facts.divides(step, region.origin[axis]) && region.extents[axis]->int_value % step == 0) continue;
    throw CompileError(at, "`{}` must start and end at multiples of {} {}, which tensor memory keeps together", region,
                       step, what);
  }
  check_bounds(region, at, site, checks);
  Expr matrix = 0;
  for (int axis = 0; axis < row_axis; ++axis) matrix = matrix * buffer->shape[axis] + cast(kInt32, region.origin[axis]);
  const Place& place = places_.at(storage);
  const auto stride = static_cast<int>(shape[column_axis] / per_cell / folds);
  const Expr tile =
      matrix * static_cast<int>(shape[row_axis] / tile_rows) + cast(kInt32, region.origin[row_axis]) / tile_rows;
  return {.address = Expr(base) + (tile * stride + cast(kInt32, region.origin[column_axis]) / (per_cell * folds) +
                                   place.first_column),
          .token = place.token,
          .tile_rows = tile_rows,
          .tiles = static_cast<int>(region.extents[row_axis]->int_value / tile_rows),
          .cells = static_cast<int>(region.extents[column_axis]->int_value / per_cell),
          .tile_stride = stride,
          .is_padded = per_cell != per_word,
          .fold = fold};
}

CellBox TensorTiles::locate_box(const ir::Region& region, const Location& at, const analysis::Site& site,
                                ir::Block& checks) const {
  if (!has_layout(region.buffer)) return as_box(locate(region, at, site, checks), region.buffer->dtype);
  if (!has_constant_shape(region)) throw CompileError(at, "`{}` must have a constant shape", region);
  check_bounds(region, at, site, checks);
  const Buffer storage = storage_of(region.buffer);
  CellBox box = layouts_.at(storage).slice(region, at, site.facts);
  box.address = Expr(base) + (box.address + places_.at(storage).first_column);
  box.token = places_.at(storage).token;
  return box;
}

TensorCells TensorTiles::locate_given(const ir::Region& region, const Location& at, const analysis::Site& site,
                                      ir::Block& checks) const {
  const Buffer storage = storage_of(region.buffer);
  const CellBox box = locate_box(region, at, site, checks);
  const auto refusal = [&](const std::string& help) {
    return layouts_.at(storage).noted(
        CompileError(at, "a gemm cannot follow the layout of `{}`", region).help("{}", help));
  };
  const std::optional<TensorCells> cells = as_matrix(box);
  if (!cells)
    throw refusal("put row m in lane m, or in `m // 16 * 32 + m % 16` for 64 rows, with its elements in order");
  if (box.elements_per_cell() != elements_per_cell(region.buffer))
    throw refusal(box.is_padded ? "an operand's elements are packed, with no gaps"
                                : "each sum takes a 32-bit cell, so double the column");
  if (const auto paired = paired_columns_.find(storage); paired != paired_columns_.end()) {
    if (cells->tile_rows == ir::kTensorMemoryLanes || cells->fold == paired->second) return *cells;
    throw refusal(
        format("a pair with 64 rows each has the second half of its {} columns in lanes 64 to 127", paired->second));
  }
  const int fold = cells->fold;
  if (fold == 0 || (fold >= kStationaryFold && fold <= kWidestStationaryFold && std::has_single_bit<unsigned>(fold)))
    return *cells;
  throw refusal(format("it can spread 64, 128 or 256 columns of a row over the lanes, not {}", fold));
}

}  // namespace tileweave::nvidia
