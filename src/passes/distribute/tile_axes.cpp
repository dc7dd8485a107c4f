#include "passes/distribute/tile_axes.h"

#include <algorithm>
#include <variant>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

using BufferAxis = std::pair<Buffer, int>;
using Member = std::variant<BufferAxis, ir::Var>;

/// The shared tiles that are only loaded from tensors, and that no gemm reads.
std::set<Buffer> plain_inputs(const Block& body) {
  std::set<Buffer> loaded, other;
  ir::walk(body, [&](const Stmt& stmt) {
    const auto* copy = stmt.as<ir::Copy>();
    const bool loads = copy != nullptr && copy->src.buffer->scope == Scope::Global;
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      if (access.region.buffer->scope != Scope::Shared) continue;
      if (access.writes() || stmt.is<ir::Gemm>() || stmt.is<ir::Reduce>())
        (loads ? loaded : other).insert(access.region.buffer);
    }
  });
  std::erase_if(loaded, [&](const Buffer& tile) { return other.contains(tile); });
  return loaded;
}

/// Less than all of an axis is no tie: it may lie within the first half.
bool is_cut_short(const Expr& extent, const Expr& size) { return as_int(extent) < as_int(size) && as_int(extent); }

/// Joins the buffers' axes and the loops that statements pair up.
class Ties {
 public:
  /// The buffers that are `apart` are tied to nothing.
  explicit Ties(std::set<Buffer> apart) : apart_(std::move(apart)) {}

  void note(const Stmt& stmt, const Site& site) {
    if (const auto* loop = stmt.as<ir::For>()) note_loop(loop->var, loop->extent);
    if (const auto* loop = stmt.as<ir::Parallel>()) {
      for (size_t i = 0; i < loop->vars.size(); ++i) note_loop(loop->vars[i], loop->extents[i]);
    }
    if (const auto* copy = stmt.as<ir::Copy>()) {
      for (size_t i = 0; i < copy->src.axes.size(); ++i) tie(copy->src, i, copy->dst, i);
    }
    if (const auto* gemm = stmt.as<ir::Gemm>()) note_gemm(*gemm);
    if (const auto* reduce = stmt.as<ir::Reduce>()) note_reduction(*reduce);
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) note_indices(access.region, site);
  }

  std::vector<TileAxis> axes() {
    std::map<int, TileAxis> by_root;
    std::set<int> unfit;
    for (const auto& [member, number] : numbers_) {
      TileAxis& axis = by_root[root(number)];
      const auto* place = std::get_if<BufferAxis>(&member);
      const int64_t extent = place != nullptr ? as_int(place->first->shape[place->second]).value_or(0)
                                              : extents_.at(std::get<ir::Var>(member));
      const bool is_new =
          place != nullptr ? axis.buffers.insert(*place).second : axis.loops.insert(std::get<ir::Var>(member)).second;
      if (axis.extent == 0) axis.extent = extent;
      if (!is_new || extent != axis.extent || extent <= 0 || extent % 2 != 0 || summed_.contains(number))
        unfit.insert(root(number));
    }
    std::vector<TileAxis> fit;
    for (auto& [number, axis] : by_root) {
      if (!unfit.contains(number)) fit.push_back(std::move(axis));
    }
    return fit;
  }

 private:
  bool is_tile(const Buffer& buffer) const {
    return (buffer->scope == Scope::Shared || buffer->scope == Scope::Fragment) && !apart_.contains(buffer);
  }

  void note_loop(const ir::Var& var, const Expr& extent) {
    extents_[var] = as_int(extent).value_or(0);
    number_of(var);
  }

  void note_gemm(const ir::Gemm& gemm) {
    const size_t m = gemm.transpose_a ? 1 : 0, n = gemm.transpose_b ? 0 : 1;
    tie(gemm.a, m, gemm.c, 0);
    tie(gemm.b, n, gemm.c, 1);
    if (gemm.is_sparse()) tie(gemm.metadata, 0, gemm.c, 0);
    summed_.insert(number_of(BufferAxis(gemm.a.buffer, gemm.a.axes[1 - m])));
    summed_.insert(number_of(BufferAxis(gemm.b.buffer, gemm.b.axes[1 - n])));
  }

  void note_reduction(const ir::Reduce& reduce) {
    const int dropped = reduce.src->rank() - reduce.dst->rank();
    for (int axis = 0; axis < reduce.src->rank(); ++axis) {
      if (axis != reduce.dim)
        tie(BufferAxis(reduce.src, axis), BufferAxis(reduce.dst, axis < reduce.dim ? axis : axis - dropped));
    }
    summed_.insert(number_of(BufferAxis(reduce.src, reduce.dim)));
  }

  void note_indices(const Region& region, const Site& site) {
    for (int axis = 0; is_tile(region.buffer) && axis < region.buffer->rank(); ++axis) {
      const BufferAxis place(region.buffer, axis);
      const Expr index = site.facts.simplify(region.origin[axis]);
      const bool steps = index->var && extents_.contains(index->var) &&
                         !is_cut_short(extents_.at(index->var), region.buffer->shape[axis]);
      steps ? tie(place, index->var) : tie(place, place);
    }
  }

  void tie(const Region& a, size_t along_a, const Region& b, size_t along_b) {
    const auto spans = [&](const Region& region, int axis) {
      return is_tile(region.buffer) && !is_cut_short(region.extents[axis], region.buffer->shape[axis]);
    };
    if (spans(a, a.axes[along_a]) && spans(b, b.axes[along_b]))
      tie(BufferAxis(a.buffer, a.axes[along_a]), BufferAxis(b.buffer, b.axes[along_b]));
  }

  void tie(const Member& a, const Member& b) {
    const int first = root(number_of(a)), second = root(number_of(b));
    parents_[std::max(first, second)] = std::min(first, second);
  }

  int number_of(const Member& member) {
    const auto [entry, is_new] = numbers_.emplace(member, parents_.size());
    if (is_new) parents_.push_back(entry->second);
    return entry->second;
  }

  int root(int number) {
    while (parents_[number] != number) number = parents_[number] = parents_[parents_[number]];
    return number;
  }

  std::set<Buffer> apart_;
  std::map<Member, int> numbers_;
  std::vector<int> parents_;
  std::map<ir::Var, int64_t> extents_;
  std::set<int> summed_;
};

}  // namespace

std::optional<size_t> TileAxis::position_in(const Region& region) const {
  const auto found = std::ranges::find_if(region.axes, [&](int axis) { return runs_along(region.buffer, axis); });
  return found != region.axes.end() ? std::optional<size_t>(found - region.axes.begin()) : std::nullopt;
}

std::vector<TileAxis> tile_axes(const CompilationUnit& unit) {
  const auto axes_without = [&](std::set<Buffer> apart) {
    Ties ties(std::move(apart));
    walk(unit.kernel.body, Site::at_start(unit), [&](const Stmt& stmt, const Site& site) { ties.note(stmt, site); });
    return ties.axes();
  };
  std::vector<TileAxis> axes = axes_without({});
  // An input that is read along two axes, as in `gate[i] - gate[j]`, joins them. Each half can load all of it instead.
  if (std::set<Buffer> inputs = plain_inputs(unit.kernel.body); !inputs.empty())
    std::ranges::move(axes_without(std::move(inputs)), std::back_inserter(axes));
  std::ranges::stable_sort(axes, std::greater(),
                           [](const TileAxis& axis) { return axis.buffers.size() + axis.loops.size(); });
  return axes;
}

}  // namespace tileweave::passes
