#include "frontend/ops/scan.h"

#include <algorithm>
#include <bit>

#include "frontend/ops/lines.h"
#include "ir/control.h"
#include "ir/scalar.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::frontend {
namespace {

using Indices = std::vector<Expr>;
using Tuple = std::vector<Expr>;
using Tiles = std::vector<Buffer>;  // One for each member of a tuple.

constexpr int64_t kShortestRun = 4;  // What a thread holds side by side, in the usual layout of a 32-bit tile.
constexpr int64_t kMostRunsPerThread = 16;
constexpr int64_t kLongestUnrolledRun = 32;

/// Cuts each line into runs. An iteration folds one run, and then the totals of runs whose numbers differ in one bit
/// are combined, bit by bit. That takes shuffles within a warp, and nothing at all within a thread.
class Sweep {
 public:
  Sweep(Builder& b, const Combination& function, std::vector<Lines> sources, int axis, bool reverse)
      : b_(b),
        function_(function),
        sources_(std::move(sources)),
        axis_(axis),
        reverse_(reverse),
        length_(sources_.front().shape()[axis]->int_value),
        run_(run_length()),
        runs_(ceil_div(length_, run_)),
        padded_runs_(next_power_of_two(runs_)),
        grid_(replaced(sources_.front().shape(), axis, padded_runs_)) {}

  void fold_into(const std::vector<Lines>& results) {
    Tiles totals = totals_of_runs();
    for (int64_t span = 1; span < runs_; span *= 2) totals = merged(totals, span);
    b_.parallel(replaced(grid_, axis_, 1),
                [&](const Indices& at) { deliver(totals, replaced(at, axis_, 0), results, at); });
  }

  void scan_into(const std::vector<Lines>& results) {
    Tiles prefixes;
    Tiles totals = runs_ > 1 ? totals_of_runs() : Tiles();
    for (int64_t span = 1; span < runs_; span *= 2) {
      prefixes = extended(prefixes, totals, span);
      if (2 * span < runs_) totals = merged(totals, span);
    }
    b_.parallel(grid_, [&](const Indices& at) {
      const Tiles so_far = variables(prefixes.empty() ? Tuple() : read(prefixes, at));
      along_run(at, so_far, has_prefix(at[axis_], padded_runs_),
                [&](const Indices& element) { deliver(so_far, {}, results, element); });
    });
  }

 private:
  int64_t run_length() const {
    const int64_t threads = b_.current_kernel("a scan").thread_count();
    const std::vector<int64_t> shape = constants_of(sources_.front().shape());
    const int64_t elements = product(shape);
    // Columns that occupy the threads need no cutting, and are read row by row.
    if (product({shape.begin() + axis_ + 1, shape.end()}) > 1 && elements / length_ >= threads) return length_;
    const auto wanted = std::bit_ceil(static_cast<uint64_t>(ceil_div(elements, threads * kMostRunsPerThread)));
    return std::min(length_, std::max(kShortestRun, static_cast<int64_t>(wanted)));
  }

  /// Whether any run comes before `run` in its aligned group of `span`.
  Expr has_prefix(const Expr& run, int64_t span) const {
    if (span == 1) return bool_constant(false);
    return reverse_ ? logical_and(run % span < span - 1, run + 1 < runs_) : run % span > 0;
  }

  /// Of the two groups of `span` runs that `run` is in one of: whether it is the later, and whether the other exists.
  std::pair<Expr, Expr> side_of(const Expr& run, int64_t span) const {
    const Expr is_later = equals(run / span % 2, reverse_ ? 0 : 1);
    return {is_later, runs_ == padded_runs_ ? bool_constant(true) : (run ^ span) / span * span < runs_};
  }

  Tiles totals_of_runs() {
    return computed("_totals", [&](const Indices& at) {
      Tiles total = variables({});
      along_run(at, total, bool_constant(false), [](const Indices&) {});
      return total;
    });
  }

  /// From the totals of groups of `span` runs, those of groups twice as long.
  Tiles merged(const Tiles& totals, int64_t span) {
    return computed("_totals", [&](const Indices& at) {
      const auto [is_later, has_other] = side_of(at[axis_], span);
      const Tuple own = read(totals, at);
      const Tuple other = read(totals, replaced(at, axis_, at[axis_] ^ span));
      Tiles total = variables(own);
      b_.branch(has_other, [&] {
        // A group of padding takes the other's total, so that every run of the longer group has the same one.
        const Expr is_real = runs_ == padded_runs_ ? bool_constant(true) : at[axis_] / span * span < runs_;
        combine(total, is_real, chosen(is_later, other, own), chosen(logical_and(is_later, is_real), own, other));
      });
      return total;
    });
  }

  /// From what precedes each run within its group of `span`, what does so within a group twice as long.
  Tiles extended(const Tiles& prefixes, const Tiles& totals, int64_t span) {
    return computed("_prefixes", [&](const Indices& at) {
      const auto [is_later, has_other] = side_of(at[axis_], span);
      const Tuple other = read(totals, replaced(at, axis_, at[axis_] ^ span));
      const Tuple within = prefixes.empty() ? other : read(prefixes, at);
      Tiles prefix = variables(within);
      const Expr has_own = has_prefix(at[axis_], span);
      b_.branch(logical_and(is_later, has_other),
                [&] { combine(prefix, has_own, other, chosen(has_own, within, other)); });
      return prefix;
    });
  }

  /// Folds the elements of a run into `so_far`, which holds something already if `is_started`.
  void along_run(const Indices& at, const Tiles& so_far, const Expr& is_started,
                 const std::function<void(const Indices&)>& after_each) {
    const LoopKind kind = run_ <= kLongestUnrolledRun ? LoopKind::Unrolled : LoopKind::Serial;
    b_.loop(run_, {.kind = kind}, [&](const Expr& step) {
      const Expr position = at[axis_] * run_ + (reverse_ ? Expr(run_ - 1) - step : step);
      const Indices element = replaced(at, axis_, position);
      const bool is_whole = padded_runs_ * run_ == length_;
      b_.branch(is_whole ? bool_constant(true) : position < length_, [&] {
        Tuple next;
        for (size_t i = 0; i < sources_.size(); ++i)
          next.push_back(b_.let("element", scalar::convert(so_far[i]->dtype, sources_[i].read(element))));
        const Expr follows = reverse_ && !is_whole ? logical_and(step > 0, position < length_ - 1) : step > 0;
        combine(so_far, logical_or(follows, is_started), read(so_far, {}), next);
        after_each(element);
      });
    });
  }

  /// Sets the variables `result` to the function's value if `has_left`, and otherwise to `right`.
  void combine(const Tiles& result, const Expr& has_left, const Tuple& left, const Tuple& right) {
    Block applied;
    for (size_t i = 0; i < result.size(); ++i) {
      applied.emplace_back(b_.location(), Let{function_.left[i]->var, left[i]});
      applied.emplace_back(b_.location(), Let{function_.right[i]->var, right[i]});
    }
    append(applied, function_.body);
    for (size_t i = 0; i < result.size(); ++i)
      applied.emplace_back(b_.location(),
                           Store{result[i], {}, scalar::convert(result[i]->dtype, function_.results[i])});
    b_.begin_if(has_left);
    for (const Stmt& stmt : with_fresh_bindings(applied)) b_.emit(stmt);
    b_.begin_else();
    for (size_t i = 0; i < result.size(); ++i) b_.emit(Store{result[i], {}, right[i]});
    b_.end();
  }

  /// Fragments with an element for each run, which `value` gives as variables.
  Tiles computed(const std::string& suffix, const std::function<Tiles(const Indices&)>& value) {
    Tiles tiles;
    for (size_t i = 0; i < sources_.size(); ++i)
      tiles.push_back(
          b_.allocate(Scope::Fragment, grid_, function_.left[i]->type, sources_[i].region().buffer->name + suffix));
    b_.parallel(grid_, [&](const Indices& at) {
      const Tiles values = value(at);
      for (size_t i = 0; i < tiles.size(); ++i) b_.emit(Store{tiles[i], at, load(values[i], {})});
    });
    return tiles;
  }

  /// They start as `initial`, or as zeros if that is empty.
  Tiles variables(const Tuple& initial) {
    Tiles held;
    for (size_t i = 0; i < sources_.size(); ++i)
      held.push_back(b_.variable(function_.left[i]->type, initial.empty() ? Expr() : initial[i], "so_far"));
    return held;
  }

  void deliver(const Tiles& tiles, const Indices& from, const std::vector<Lines>& results, const Indices& to) {
    for (size_t i = 0; i < tiles.size(); ++i) results[i].write(b_, to, load(tiles[i], from));
  }

  static Tuple read(const Tiles& tiles, const Indices& at) {
    Tuple values;
    for (const Buffer& tile : tiles) values.push_back(load(tile, at));
    return values;
  }

  static Tuple chosen(const Expr& condition, Tuple then, const Tuple& otherwise) {
    for (size_t i = 0; i < then.size(); ++i) then[i] = select(condition, then[i], otherwise[i]);
    return then;
  }

  Builder& b_;
  const Combination& function_;
  std::vector<Lines> sources_;
  int axis_;
  bool reverse_;
  int64_t length_, run_, runs_, padded_runs_;
  Indices grid_;
};

void check_function(const Builder& b, const Combination& function, size_t sources, size_t results) {
  if (sources == 0 || results != sources || function.results.size() != sources) {
    throw b.error("there are {} operands, so `fn` must give as many values, for as many results; it gives {}, for {}",
                  sources, function.results.size(), results);
  }
  const Effects effects = effects_of(function.body);
  const auto outlasts = [](const Access& access) {
    return access.writes() && access.region.buffer->scope != Scope::Local;
  };
  if (effects.synchronizes || std::ranges::any_of(effects.accesses, outlasts) ||
      contains(function.body, has_collective))
    throw b.error("`fn` may only compute, since it runs any number of times and on any thread");
}

std::vector<Lines> lines_of(Builder& b, const std::vector<Operand>& operands, std::string_view operation,
                            const Indices& shape) {
  std::vector<Lines> lines;
  lines.reserve(operands.size());
  for (const Operand& operand : operands) lines.emplace_back(b, operand, operation, shape);
  return lines;
}

/// Each iteration reads its elements before it writes them, but must not write those of another.
Lines apart_from(Builder& b, const std::vector<Lines>& results, const Lines& source) {
  const Region& from = source.region();
  const auto is_shifted = [&](const Lines& result) {
    const Region& to = result.region();
    const bool is_same = to.buffer == from.buffer && equal(to.origin, from.origin) && equal(to.extents, from.extents);
    const bool may_alias = to.buffer->scope == Scope::Global && from.buffer->scope == Scope::Global;
    return !is_same && (may_alias || storage_of(to.buffer) == storage_of(from.buffer));
  };
  if (std::ranges::none_of(results, is_shifted)) return source;
  Lines held(b, b.allocate(Scope::Fragment, source.shape(), source.dtype(), from.buffer->name + "_before"), "a scan");
  b.parallel(source.shape(), [&](const Indices& at) { held.write(b, at, source.read(at)); });
  return held;
}

}  // namespace

void fold(Builder& b, const Combination& function, const std::vector<Operand>& sources,
          const std::vector<Operand>& results, int dim) {
  check_function(b, function, sources.size(), results.size());
  const Indices& shape = sources.front().region.extents;
  const int axis = axis_of(b, sources.front().region, dim);
  Sweep sweep(b, function, lines_of(b, sources, "a reduction", shape), axis, false);
  sweep.fold_into(lines_of(b, results, "a reduction", replaced(shape, axis, 1)));
}

void scan(Builder& b, const Combination& function, const std::vector<Operand>& sources,
          const std::vector<Operand>& results, int dim, bool reverse) {
  check_function(b, function, sources.size(), results.size());
  const Indices& shape = sources.front().region.extents;
  const int axis = axis_of(b, sources.front().region, dim);
  std::vector<Lines> from = lines_of(b, sources, "a scan", shape);
  const std::vector<Lines> to = lines_of(b, results, "a scan", shape);
  for (Lines& source : from) source = apart_from(b, to, source);
  Sweep(b, function, from, axis, reverse).scan_into(to);
}

void scan(Builder& b, Combiner combiner, const Operand& src, const Operand& dst, int dim, bool reverse) {
  const DType type = dst.buffer()->dtype;
  verify_combiner(combiner, type, "a scan", b.location());
  const Expr left = make_var("left", type);
  const Expr right = make_var("right", type);
  scan(b, {{left}, {right}, {}, {combine(combiner, left, right)}}, {src}, {dst}, dim, reverse);
}

}  // namespace tileweave::frontend
