#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/run_time_sizes.h"
#include "analysis/thread_count.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/distribute/block_time.h"
#include "passes/distribute/halving.h"

namespace tileweave::passes {
namespace {

constexpr size_t kMostAxesTried = 8;
constexpr int64_t kMostBlocksPerTile = 16;
constexpr int kThreadsForAllSchedulers = 4 * layout::kWarpSize;
constexpr int64_t kRowsOfWarp = 16, kColumnsOfWarp = 8, kLeastColumns = 16;

/// The threads that suit the gemms once `axis` is halved, if those still suit tensor cores, in teams of `team_threads`.
/// Each warp keeps as many rows as it had, so that reductions along them stay within it.
std::optional<int> threads_for_half(const CompilationUnit& unit, const TileAxis& axis, int team_threads) {
  const int threads = unit.threads().count;
  const int64_t half = axis.extent / 2, warps = threads / layout::kWarpSize;
  const int64_t rows_of_team = kRowsOfWarp * team_threads / layout::kWarpSize;
  bool suits = true, has_too_many_warps = false;
  ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
    const auto* gemm = stmt.as<ir::Gemm>();
    const std::optional<size_t> position = gemm != nullptr ? axis.position_in(gemm->c) : std::nullopt;
    if (!position) return;
    const int64_t least_rows = gemm->m() >= rows_of_team ? rows_of_team : kRowsOfWarp;
    suits = suits && half % (*position == 0 ? least_rows : kLeastColumns) == 0;
    has_too_many_warps = has_too_many_warps || gemm->m() * gemm->n() / 2 < warps * kRowsOfWarp * kColumnsOfWarp ||
                         (*position == 0 && half < warps * kRowsOfWarp);
  });
  if (!suits) return std::nullopt;
  return has_too_many_warps && threads % (2 * kThreadsForAllSchedulers) == 0 ? threads / 2 : threads;
}

struct Split {
  CompilationUnit unit;
  TileAxis axis;
  double cycles = 0;
  bool adds_blocks = false;
};

/// The kernel with `axis` halved, and with the threads that suit it then.
std::optional<Split> split_along(const TileAxis& axis, const CompilationUnit& unit, const target::Target& target) {
  // Rows that nobody needs are not worth keeping a team for: it takes longer to pad a tile than to load it.
  std::optional<int> threads = threads_for_half(unit, axis, layout::kWarpSize);
  std::optional<CompilationUnit> half = threads ? halved(unit, axis) : std::nullopt;
  if (!half) return std::nullopt;
  const bool adds_blocks = !equal(half->kernel.grid[0], unit.kernel.grid[0]);
  if (adds_blocks) threads = threads_for_half(unit, axis, target.pace.team_threads);
  if (!threads) return std::nullopt;
  analysis::set_threads(half->kernel, *threads);
  const double cycles = block_cycles(*half, target);
  return Split{std::move(*half), axis, cycles, adds_blocks};
}

/// Of those that are `worthwhile`. One that needs no more blocks is best, since it leaves them for the next.
std::optional<Split> best_split(const CompilationUnit& unit, const target::Target& target,
                                const std::function<bool(const Split&)>& worthwhile) {
  std::vector<TileAxis> axes = tile_axes(unit);
  axes.resize(std::min(axes.size(), kMostAxesTried));
  const auto cost = [](const Split& split) { return std::pair(split.adds_blocks, split.cycles); };
  std::optional<Split> best;
  for (const TileAxis& axis : axes) {
    std::optional<Split> split = split_along(axis, unit, target);
    if (split && worthwhile(*split) && (!best || cost(*split) < cost(*best))) best = std::move(split);
  }
  return best;
}

bool can_be_split(const CompilationUnit& unit) {
  return !unit.kernel.cluster && analysis::ignores_its_threads(unit) &&
         std::ranges::none_of(buffers_of(unit.kernel.body), analysis::has_run_time_size);
}

/// How many blocks there is room for in place of each.
int64_t room_for_blocks(const CompilationUnit& unit, const target::Tuning& tuning) {
  if (unit.switches.blocks_per_tile > 0) return unit.switches.blocks_per_tile;
  const int64_t blocks = analysis::block_count(unit.kernel).value_or(0);
  return blocks > 0 ? std::min(tuning.multiprocessors / blocks, kMostBlocksPerTile) : 1;
}

void remark_on(Split& split) {
  const TileAxis& axis = split.axis;
  const std::string what =
      axis.buffers.empty() ? format("the loop over `{}`", (*axis.loops.begin())->name)
                           : format("axis {} of `{}`", axis.buffers.begin()->second, axis.buffers.begin()->first->name);
  split.unit.remarks.add(Remark::Kind::Schedule, split.unit.kernel.at, "{} is cut to {}, {}", what, axis.extent / 2,
                         split.adds_blocks ? "and there are twice the blocks" : "since nothing beyond is stored");
}

}  // namespace

void split_tiles(CompilationUnit& unit, const Setup& setup) {
  const target::Tuning& tuning = setup.target.tuning;
  const bool is_asked = unit.switches.blocks_per_tile > 0;
  int64_t room = room_for_blocks(unit, tuning);
  // Without room, only the padding of a gemm is worth looking for.
  if (room < 2 && (is_asked || !contains(unit.kernel.body, &Stmt::is<ir::Gemm>))) return;
  // The estimates know nothing of gemms in tensor memory, which want larger tiles.
  if ((setup.target.has.tcgen05 && !is_asked) || !can_be_split(unit)) return;

  double cycles = block_cycles(unit, setup.target);
  const auto worthwhile = [&](const Split& split) {
    if (!split.adds_blocks) return is_asked || split.cycles <= cycles;
    const double enough = std::min(cycles * tuning.worthwhile_split, cycles - tuning.cycles_worth_a_split);
    return room >= 2 && (is_asked || split.cycles <= enough);
  };
  while (is_asked || cycles / 2 >= tuning.cycles_worth_a_split) {
    std::optional<Split> split = best_split(unit, setup.target, worthwhile);
    if (!split) return;
    remark_on(*split);
    unit = std::move(split->unit);
    cycles = split->cycles;
    if (split->adds_blocks) room /= 2;
  }
}

}  // namespace tileweave::passes
