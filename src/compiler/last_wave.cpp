#include "compiler/last_wave.h"

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "passes/distribute/block_time.h"
#include "support/math.h"
#include "target/occupancy.h"

namespace tileweave::compiler {
namespace {

using analysis::CompilationUnit;

/// Two launches must save this share of the time, since they also take longer to compile.
constexpr double kLeastSaving = 0.04;

/// Blocks that differ in length, or share an SM, do not come in waves.
bool runs_in_waves(const CompilationUnit& start, const CompilationUnit& scheduled, const target::Target& target) {
  const auto varies_in_length = [](const ir::Stmt& stmt) {
    const auto* loop = stmt.as<ir::For>();
    return stmt.is<ir::Jump>() || (loop != nullptr && !as_int(loop->extent)) ||
           (stmt.is<ir::If>() && contains({stmt}, analysis::is_loop) && has_collective(stmt));
  };
  const bool is_alone = scheduled.registers.blocks_per_sm == 1 && scheduled.producer_threads > 0;
  return (is_alone || blocks_sharing(target.limits, scheduled.shared_bytes) == 1) &&
         analysis::blocks_are_independent(start.kernel) && !contains(start.kernel.body, varies_in_length);
}

/// The first `lines` along `axis` of the grid, and the others.
std::array<ir::Kernel, 2> cut_grid(const ir::Kernel& kernel, int axis, int64_t lines) {
  std::array parts{kernel, kernel};
  auto& [first, rest] = parts;
  first.grid[axis] = lines;
  rest.grid[axis] = kernel.grid[axis] - lines;
  rest.body = substitute(kernel.body, {{kernel.block_index[axis], ir::Expr(kernel.block_index[axis]) + lines}});
  return parts;
}

}  // namespace

std::optional<std::array<ir::Kernel, 2>> cut_off_last_wave(const ir::Kernel& source, const CompilationUnit& start,
                                                           const CompilationUnit& scheduled,
                                                           const target::Target& target) {
  const int64_t sms = target.tuning.multiprocessors, blocks = analysis::block_count(source).value_or(0);
  if (blocks <= sms || blocks % sms == 0 || 2 * (blocks % sms) > sms || start.switches.blocks_per_tile > 0 ||
      !runs_in_waves(start, scheduled, target)) {
    return std::nullopt;
  }
  const double cycles = passes::block_cycles(start, target);
  double best = cycles * (1 - kLeastSaving * static_cast<double>(ceil_div(blocks, sms)));
  std::optional<std::array<ir::Kernel, 2>> parts;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t lines = blocks / sms * sms / (blocks / source.grid[axis]->int_value);
    if (lines == 0) continue;
    CompilationUnit rest = start;
    rest.kernel = cut_grid(start.kernel, axis, lines)[1];
    const int64_t waves = ceil_div(analysis::block_count(rest.kernel).value_or(0), sms);
    passes::split_tiles(rest, {target});
    const double time =
        passes::block_cycles(rest, target) * static_cast<double>(waves) + target.tuning.cycles_between_launches;
    if (time >= best) continue;
    best = time;
    parts = cut_grid(source, axis, lines);
  }
  return parts;
}

}  // namespace tileweave::compiler
