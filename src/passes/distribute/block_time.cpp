#include "passes/distribute/block_time.h"

#include <algorithm>
#include <cmath>

#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

constexpr double kSchedulers = 4, kStepsOfMathFunction = 4, kRowsOfWarp = 16;

/// Cycles, by what they are spent on. Transfers run beside the rest.
struct Time {
  double work = 0, transfers = 0;

  void add(const Time& other, double times = 1) {
    work += other.work * times;
    transfers += other.transfers * times;
  }
  double total() const { return std::max(work, transfers) + std::min(work, transfers) / 4; }
};

double likely(const Expr& extent, const Site& site) {
  const arith::Interval range = site.facts.interval(extent);
  constexpr int64_t kLongestBound = 1 << 10;
  return static_cast<double>(
      as_int(extent).value_or(range.max <= kLongestBound ? range.max : ir::For::kUnknownIterations));
}

double elements_of(const std::vector<Expr>& extents, const Site& site) {
  double elements = 1;
  for (const Expr& extent : extents) elements *= likely(extent, site);
  return elements;
}

double bytes_of(DType type) { return type.bits() / 8.0; }

/// Index arithmetic is left out, since most of it is shared by the elements of a thread.
double steps_of(const Expr& expr) {
  if (expr->buffer) return expr->buffer->scope == Scope::Shared || expr->buffer->scope == Scope::Global ? 1 : 0;
  double steps = expr->args.empty() || !expr->type.is_float() ? 0 : expr->op == ir::Op::Math ? kStepsOfMathFunction : 1;
  for (const Expr& arg : expr->args) steps += steps_of(arg);
  return steps;
}

class Clock {
 public:
  Clock(const CompilationUnit& unit, const target::Pace& pace)
      : pace_(pace),
        threads_(unit.threads().count),
        cycles_per_step_(std::max(pace_.cycles_per_lone_step, threads_ / layout::kWarpSize / kSchedulers)) {}

  Time of(const Block& block, Site site) const {
    Time time;
    for (const Stmt& stmt : block) {
      time.add(of(stmt, site));
      if (stmt.is_collective()) time.work += pace_.cycles_per_tile_op;
      site.step_over(stmt);
    }
    return time;
  }

 private:
  Time of(const Stmt& stmt, const Site& site) const {
    if (const auto* gemm = stmt.as<ir::Gemm>()) return {.work = of_gemm(*gemm)};
    if (const auto* copy = stmt.as<ir::Copy>()) return of_copy(*copy, site);
    if (const auto* fill = stmt.as<ir::Fill>()) return of_copy({fill->dst, fill->dst}, site);
    if (const auto* reduce = stmt.as<ir::Reduce>()) return {.work = spread(elements_of(reduce->src->shape, site))};
    Time time;
    int index = 0;
    for_each_block(stmt, [&](const Block& nested) {
      const Time arm = of(nested, site.inside(stmt, index++));
      if (arm.total() > time.total()) time = arm;
    });
    if (const auto* loop = stmt.as<ir::Parallel>()) {
      const double elements = elements_of(loop->extents, site);
      return {time.work * std::ceil(elements / threads_), time.transfers * elements};
    }
    Time all = of_expressions(stmt);
    const auto* loop = stmt.as<ir::For>();
    all.add(time, loop != nullptr        ? likely(loop->extent, site)
                  : stmt.is<ir::While>() ? ir::For::kUnknownIterations
                                         : 1);
    return all;
  }

  Time of_expressions(const Stmt& stmt) const {
    Time time;
    for_each_expr(stmt, [&](const Expr& expr) { time.work += steps_of(expr) * cycles_per_step_; });
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      const Buffer& buffer = access.region.buffer;
      if (access.writes() && buffer->scope == Scope::Shared) time.work += cycles_per_step_;
      if (buffer->scope == Scope::Global) time.transfers += bytes_of(buffer->dtype) / pace_.global_bytes;
    }
    return time;
  }

  double spread(double steps) const { return std::ceil(steps / threads_) * cycles_per_step_; }

  Time of_copy(const ir::Copy& copy, const Site& site) const {
    const double elements = elements_of(copy.dst.extents, site);
    const Region& outer = copy.src.buffer->scope == Scope::Global ? copy.src : copy.dst;
    const bool converts = copy.src.buffer->scope == Scope::Fragment || copy.dst.buffer->scope == Scope::Fragment;
    if (outer.buffer->scope != Scope::Global) return {.work = spread(elements / 2)};
    const double row = likely(outer.extents.back(), site);
    const double row_bytes = std::max(row * bytes_of(outer.buffer->dtype), row > 1 ? pace_.least_row_bytes : 0);
    return {converts ? spread(elements / 2) : 0, elements / row * row_bytes / pace_.global_bytes};
  }

  /// A gemm is bound by the tensor cores, or by reading its operands: each team reads all of its rows and columns.
  double of_gemm(const ir::Gemm& gemm) const {
    const auto m = static_cast<double>(gemm.m()), n = static_cast<double>(gemm.n());
    const double depth_bytes = static_cast<double>(gemm.k()) * bytes_of(gemm.a.buffer->dtype);
    const double rows_of_team = kRowsOfWarp * pace_.team_threads / layout::kWarpSize;
    const bool fills_team = m >= rows_of_team && threads_ >= pace_.team_threads;
    const double teams = std::max(threads_ / (fills_team ? pace_.team_threads : layout::kWarpSize), 1.0);
    // A warp uses what it reads of B for two bands of rows.
    const double bands = std::ceil(m / std::max(fills_team ? rows_of_team : 0, 2 * kRowsOfWarp));
    const double lines = bands * n + (gemm.a.buffer->scope == Scope::Shared ? m * std::ceil(teams / bands) : 0);
    const double rate = pace_.products * (fills_team ? 1 : pace_.share_of_lone_warps);
    return std::max(std::max(m, kRowsOfWarp) * n * depth_bytes / 2 / rate, lines * depth_bytes / pace_.shared_bytes);
  }

  const target::Pace& pace_;
  double threads_, cycles_per_step_;
};

}  // namespace

double block_cycles(const CompilationUnit& unit, const target::Target& target) {
  return Clock(unit, target.pace).of(unit.kernel.body, Site::at_start(unit)).total() + target.pace.cycles_to_start;
}

}  // namespace tileweave::passes
