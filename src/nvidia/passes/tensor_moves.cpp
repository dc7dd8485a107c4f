#include "nvidia/passes/tensor_moves.h"

#include <algorithm>
#include <numeric>

#include "ir/matrix_ops.h"

namespace tileweave::nvidia {
namespace {

using ir::Expr;
using layout::kWarpgroupSize;
using layout::kWarpSize;

/// How the threads share a matrix.
struct Shares {
  int down = 1, across = 1;  // Warpgroups.
  int halves = 1;            // Threads for each lane that is in use.
  int run = 0;               // The cells that a thread has of each of its tiles.
  int per_cell = 1;          // Elements.
};

Shares share_out(const TensorCells& cells, DType type, int groups, const Location& at) {
  const int down = std::gcd(groups, cells.tiles), across = groups / down;
  const int halves = ir::kTensorMemoryLanes / cells.tile_rows / cells.folds(),
            threads = across * halves * cells.folds();
  const int run = cells.cells / threads, piece = cells.fold / cells.folds();
  if (cells.cells % (threads * (cells.is_padded ? 2 : 1)) != 0 || (piece % run != 0 && run % piece != 0)) {
    throw CompileError(at, "the {} cells of each row cannot be divided among {} threads", cells.cells, threads)
        .help("copy more columns at once, or use fewer threads");
  }
  return {down, across, halves, run, cells.is_padded ? 1 : 32 / type.bits()};
}

void place_plain_tile(const Shares& shares, ir::RegisterMove& move) {
  const int64_t elements = int64_t{shares.run} * shares.per_cell, warp_rows = kWarpSize / shares.halves;
  move.thread_digits = {
      {warp_rows, 0, 1}, {shares.halves, 1, elements}, {4, 0, warp_rows}, {shares.across, 1, shares.halves * elements}};
  move.register_digits = {{elements, 1, 1}};
}

/// A thread's run is part of one piece, or the same piece of several folds.
void place_folded_tile(const TensorCells& cells, const Shares& shares, ir::RegisterMove& move) {
  const int64_t fold = int64_t{cells.fold} * shares.per_cell, piece = fold / cells.folds();
  const int64_t elements = int64_t{shares.run} * shares.per_cell, part = std::min(elements, piece);
  move.thread_digits = {{cells.tile_rows, 0, 1},
                        {cells.folds(), 1, piece},
                        {piece / part, 1, part},
                        {shares.across / (piece / part), 1, elements / part * fold}};
  move.register_digits = {{part, 1, 1}, {elements / part, 1, fold}};
}

}  // namespace

ir::Block move_cells(const TensorCells& cells, const ir::Buffer& fragment, bool stores, const Location& at,
                     const analysis::Site& site, analysis::CompilationUnit& unit) {
  if (!site.threads.is_aligned_to(kWarpgroupSize))
    throw CompileError(at, "a copy to or from tensor memory needs whole warpgroups of 128, but {} run this",
                       site.threads);
  const Shares shares = share_out(cells, fragment->dtype, site.threads.count / kWarpgroupSize, at);
  const int tiles = cells.tiles / shares.down;
  const ir::Buffer values = unit.add_temporary(fragment->name + "_cells", fragment->dtype, ir::Scope::Local,
                                               {int64_t{tiles} * shares.run * shares.per_cell}, at);
  ir::RegisterMove registers{fragment, values, 0, !stores};
  cells.fold == 0 ? place_plain_tile(shares, registers) : place_folded_tile(cells, shares, registers);
  registers.thread_digits.push_back({shares.down, 0, int64_t{tiles} * cells.tile_rows});
  registers.register_digits.push_back({tiles, 0, cells.tile_rows});
  for (auto* digits : {&registers.thread_digits, &registers.register_digits})
    std::erase_if(*digits, [](const ir::PlaceDigit& digit) { return digit.extent == 1; });

  const Expr thread = Expr(site.thread) - site.threads.begin, group = thread / kWarpgroupSize;
  const Expr address = cells.address + thread / kWarpSize % 4 * (kWarpSize * ir::kTensorMemoryLaneStride) +
                       group % shares.across * (shares.halves * shares.run) +
                       group / shares.across * (tiles * cells.tile_stride);
  const ir::Stmt transfer(
      at, ir::TensorMemoryMove{values, cells.token, address, stores, shares.run / (cells.is_padded ? 2 : 1), tiles,
                               cells.tile_stride, cells.is_padded, shares.halves == 2});
  return stores ? ir::Block{{at, registers}, transfer} : ir::Block{transfer, {at, registers}};
}

}  // namespace tileweave::nvidia
