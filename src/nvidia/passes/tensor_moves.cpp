#include "nvidia/passes/tensor_moves.h"

#include <numeric>

#include "ir/matrix_ops.h"

namespace tileweave::nvidia {
namespace {

using ir::Expr;
using layout::Digits;
using layout::kWarpgroupSize;
using layout::kWarpSize;

/// How the threads share a box.
struct Shares {
  Digits threads, registers;
  int cells = 0;               // That a thread has of each of its runs.
  std::vector<int> starts{0};  // Of those runs.
  Expr first_column;           // Of a warpgroup.
};

bool has_half_the_lanes(const CellBox& box) { return count_of(box.lanes) < ir::kTensorMemoryLanes; }

void extend(Digits& digits, const Digits& more) { digits.insert(digits.end(), more.begin(), more.end()); }

/// Nothing if the runs cannot be cut evenly. `group` is the number of a thread's warpgroup among `groups`.
std::optional<Shares> share_runs(CellBox box, const Expr& group, int groups) {
  int across = groups;
  for (const CellBox::Repeat& repeat : box.repeats) across /= std::gcd(across, static_cast<int>(repeat.digit.extent));
  const int halves = has_half_the_lanes(box) ? 2 : 1;
  const auto cells = static_cast<int>(count_of(box.run) / box.elements_per_cell());
  if (cells % (across * halves * (box.is_padded ? 2 : 1)) != 0) return std::nullopt;

  Shares shares{.cells = cells / (across * halves)};
  const auto own = take_digits(box.run, int64_t{shares.cells} * box.elements_per_cell());
  const auto half = take_digits(box.run, halves), half_warp = take_digits(box.lanes, kWarpSize / 2);
  if (!own || !half || !half_warp) return std::nullopt;
  shares.registers = *own;
  for (const Digits& digits : {*half_warp, *half, box.lanes, box.run}) extend(shares.threads, digits);
  shares.first_column = group % across * (halves * shares.cells);

  int dealt = across;
  for (const auto& [digit, columns] : box.repeats) {
    const int down = std::gcd(groups / dealt, static_cast<int>(digit.extent)),
              each = static_cast<int>(digit.extent) / down;
    shares.registers.push_back({each, digit.axis, digit.stride});
    shares.threads.push_back({down, digit.axis, digit.stride * each});
    if (down > 1) shares.first_column = shares.first_column + group / dealt % down * (each * columns);
    dealt *= down;
    const size_t known = shares.starts.size();
    for (size_t run = known; run < known * each; ++run) shares.starts.push_back(shares.starts[run - known] + columns);
  }
  return shares;
}

Shares share_out(const CellBox& box, const Expr& group, int groups, const Location& at) {
  CellBox shorter = box;
  do {
    if (std::optional<Shares> shares = share_runs(shorter, group, groups)) return *shares;
  } while (shorter.shorten_run());
  throw CompileError(at, "runs of {} cells cannot be divided among the {} threads of each lane",
                     count_of(box.run) / box.elements_per_cell(), groups * (has_half_the_lanes(box) ? 2 : 1))
      .help("copy more columns at once, or use fewer threads");
}

std::vector<ir::PlaceDigit> places_of(const Digits& digits) {
  std::vector<ir::PlaceDigit> places;
  for (const auto& [extent, axis, stride] : layout::merged(digits)) places.push_back({extent, axis, stride});
  return places;
}

}  // namespace

ir::Block move_cells(const CellBox& box, const ir::Buffer& fragment, bool stores, const Location& at,
                     const analysis::Site& site, analysis::CompilationUnit& unit) {
  if (!site.threads.is_aligned_to(kWarpgroupSize))
    throw CompileError(at, "a copy to or from tensor memory needs whole warpgroups of 128, but {} run this",
                       site.threads);
  const Expr thread = Expr(site.thread) - site.threads.begin;
  const Shares shares = share_out(box, thread / kWarpgroupSize, site.threads.count / kWarpgroupSize, at);
  const ir::Buffer values = unit.add_temporary(fragment->name + "_cells", fragment->dtype, ir::Scope::Local,
                                               {count_of(shares.registers)}, at);
  const ir::RegisterMove registers{
      fragment, values, 0, !stores, places_of(shares.threads), places_of(shares.registers)};
  const Expr address =
      box.address + thread / kWarpSize % 4 * (kWarpSize * ir::kTensorMemoryLaneStride) + shares.first_column;
  const ir::Stmt transfer(
      at, ir::TensorMemoryMove{values, box.token, address, stores, shares.cells / (box.is_padded ? 2 : 1),
                               shares.starts, box.is_padded, has_half_the_lanes(box)});
  return stores ? ir::Block{{at, registers}, transfer} : ir::Block{transfer, {at, registers}};
}

}  // namespace tileweave::nvidia
