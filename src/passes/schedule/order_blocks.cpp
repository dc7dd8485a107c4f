#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

/// How the work of a kernel's pipelined loops depends on its block indices.
struct Workload {
  std::optional<int> growing_axis;  // Later blocks along it make more iterations.
  /// Some tiles are the same for a whole row of blocks, and others for a whole column.
  bool rows_share = false, columns_share = false;
};

Workload survey(const CompilationUnit& unit) {
  const ir::Kernel& kernel = unit.kernel;
  Workload workload;
  walk(kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) {
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || loop->kind != ir::LoopKind::Pipelined) return;
    const Expr iterations = site.facts.simplify(loop->extent);
    for (int axis = 0; axis < 3; ++axis) {
      const auto iterations_at = [&](int index) { return substitute(iterations, {{kernel.block_index[axis], index}}); };
      constexpr int kFar = 1 << 12;
      const bool grows =
          uses(iterations, kernel.block_index[axis]) && !site.facts.proves(iterations_at(kFar) <= iterations_at(0));
      if (grows && !has_load(iterations) && !workload.growing_axis) workload.growing_axis = axis;
    }
    for (const ir::Access& access : effects_of(loop->body).accesses) {
      if (access.region.buffer->scope != Scope::Global || access.writes() || access.region.axes.empty()) continue;
      const auto depends_on = [&](int axis) {
        return std::ranges::any_of(access.region.origin, [&](const Expr& index) {
          return uses(site.facts.simplify(index), kernel.block_index[axis]);
        });
      };
      workload.rows_share = workload.rows_share || (depends_on(1) && !depends_on(0));
      workload.columns_share = workload.columns_share || (depends_on(0) && !depends_on(1));
    }
  });
  return workload;
}

/// Writes the prologue that renumbers the blocks. It counts in uint32, which divides faster.
class Renumbering {
 public:
  explicit Renumbering(CompilationUnit& unit) : unit_(unit) {
    for (int axis = 0; axis < 3; ++axis)
      unit.hardware_block[axis] = ir::make_var(format("block_{}", std::string(1, "xyz"[axis])));
  }

  /// Consecutive blocks snake through panels of `width` lines, so that those that run together share tiles in L2.
  void in_panels(int across, int width) {
    unit_.remarks.add(Remark::Kind::Schedule, unit_.kernel.at, "blocks start in panels of {} {}, to share tiles in L2",
                      width, across == 0 ? "columns" : "rows");
    const int along = 1 - across;
    const Place place = locate(index(1) * extent(0) + index(0), extent(along), extent(across), width);
    assign(along, select(equals(place.panel % 2, 0), place.step, extent(along) - 1 - place.step));
    assign(across, place.line);
    assign(2, index(2));
  }

  /// The longest blocks of each `lines` lines start first, so that short ones fill the gaps at the end.
  void longest_first(int axis, int lines) {
    unit_.remarks.add(Remark::Kind::Schedule, unit_.kernel.at, "the blocks with the most iterations start first");
    const int second = axis == 0 ? 1 : 0;
    const int third = axis == 2 ? 1 : 2;
    const Expr number = (index(2) * extent(1) + index(1)) * extent(0) + index(0);
    const Place place = locate(number, extent(axis), extent(second) * extent(third), lines);
    assign(axis, extent(axis) - 1 - place.step);
    assign(second, place.line % extent(second));
    assign(third, place.line / extent(second));
  }

 private:
  struct Place {
    Expr panel, step, line;
  };

  /// Where block `number` is if blocks cross a panel of `width` lines before they take one of its `steps`.
  Place locate(const Expr& block_number, const Expr& steps, const Expr& lines, int width) {
    const Expr number = define("block_number", block_number);
    const Expr panel = define("panel", number / (steps * width));
    const Expr within = define("within_panel", number - panel * width * steps);
    const bool all_whole = as_int(lines) && lines->int_value % width == 0;
    const Expr height =
        all_whole ? ir::int_constant(kUInt32, width) : define("panel_lines", min(lines - panel * width, width));
    const Expr step = define("panel_step", within / height);
    return {panel, step, define("line", panel * width + within - step * height)};
  }

  Expr index(int axis) const { return cast(kUInt32, unit_.hardware_block[axis]); }
  Expr extent(int axis) const { return cast(kUInt32, unit_.kernel.grid[axis]); }

  Expr define(const std::string& name, const Expr& value) {
    const ir::Var var = ir::make_var(name, kUInt32);
    unit_.prologue.emplace_back(unit_.kernel.at, ir::Let{var, value});
    return var;
  }

  void assign(int axis, const Expr& value) {
    unit_.prologue.emplace_back(unit_.kernel.at, ir::Let{unit_.kernel.block_index[axis], cast(kInt32, value)});
  }

  CompilationUnit& unit_;
};

}  // namespace

void order_blocks(CompilationUnit& unit, const Setup& setup) {
  const ir::Kernel& kernel = unit.kernel;
  unit.hardware_block = kernel.block_index;
  const bool is_plane = !is_int(kernel.grid[0], 1) && !is_int(kernel.grid[1], 1);
  if (kernel.block_order.panel > 0) {
    if (is_plane && kernel.block_order.panel > 1)
      Renumbering(unit).in_panels(kernel.block_order.by_column ? 0 : 1, kernel.block_order.panel);
    return;
  }
  if (!analysis::blocks_are_independent(kernel)) return;
  const Workload workload = survey(unit);
  if (workload.growing_axis) {
    Renumbering(unit).longest_first(*workload.growing_axis, setup.target.tuning.lines_in_l2);
  } else if (is_plane && workload.rows_share && workload.columns_share) {
    Renumbering(unit).in_panels(1, setup.target.tuning.block_panel);
  }
}

}  // namespace tileweave::passes
