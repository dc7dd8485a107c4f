#include <algorithm>
#include <map>

#include "analysis/liveness.h"
#include "ir/async_ops.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/passes.h"
#include "passes/schedule/pipelining.h"
#include "support/math.h"

namespace tileweave::passes {
namespace {

constexpr int64_t kMostPieces = 128;

/// The boxes of a tile that some statements write, for as long as no two overlap.
class Tiling {
 public:
  explicit Tiling(Buffer tile) : tile_(std::move(tile)), shape_(constants_of(tile_->shape)) {}

  bool is_complete() const { return elements_ == product(shape_); }

  /// Fails unless it can tell which elements `block` writes, and they are all new.
  bool add(const Block& block, Site site) {
    for (const Stmt& stmt : block) {
      if (!stmt.is<ir::Let>() && !stmt.is<ir::Assume>() && !add(stmt, site)) return false;
      site.step_over(stmt);
    }
    return true;
  }

  bool add(const Stmt& stmt, const Site& site) {
    if (analysis::overwrites(stmt, tile_)) return add(Region::whole(tile_), site.facts);
    if (const auto* copy = stmt.as<ir::Copy>()) return add(copy->dst, site.facts);
    if (const auto* fill = stmt.as<ir::Fill>()) return add(fill->dst, site.facts);
    if (const auto* branch = stmt.as<ir::If>())
      return covers(branch->then, site) && covers(branch->otherwise, site) && add(Region::whole(tile_), site.facts);
    const auto* loop = stmt.as<ir::For>();
    if (loop == nullptr || as_int(loop->extent).value_or(INT64_MAX) > kMostPieces) return false;
    for (int64_t iteration = 0; iteration < loop->extent->int_value; ++iteration) {
      Site inside = site;
      inside.facts.bind_value(loop->var, ir::int_constant(loop->var->type, iteration));
      if (!add(loop->body, inside)) return false;
    }
    return true;
  }

 private:
  using Box = std::vector<arith::Interval>;

  bool covers(const Block& block, const Site& site) const {
    Tiling own(tile_);
    return own.add(block, site) && own.is_complete();
  }

  bool add(const Region& region, const arith::Facts& facts) {
    Box box;
    int64_t elements = 1;
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      const std::optional<int64_t> first = as_int(facts.simplify(region.origin[axis]));
      const std::optional<int64_t> extent = as_int(facts.simplify(region.extents[axis]));
      if (!first || !extent || *first < 0 || *extent <= 0 || *first + *extent > shape_[axis]) return false;
      box.push_back({*first, *first + *extent - 1});
      elements *= *extent;
    }
    const auto overlaps = [&](const Box& other) {
      return std::ranges::equal(box, other,
                                [](const auto& a, const auto& b) { return a.min <= b.max && b.min <= a.max; });
    };
    if (std::ssize(boxes_) == kMostPieces || std::ranges::any_of(boxes_, overlaps)) return false;
    boxes_.push_back(box);
    elements_ += elements;
    return true;
  }

  Buffer tile_;
  std::vector<int64_t> shape_;
  std::vector<Box> boxes_;
  int64_t elements_ = 0;
};

/// Consecutive loads, and the names among them, as those names and one statement for each tile. Fails unless every
/// tile is filled whole.
std::optional<Block> by_tile(const Block& run, Site site) {
  Block result;
  std::vector<Buffer> tiles;
  std::map<Buffer, Block> pieces;
  for (const Stmt& stmt : run) {
    if (stmt.is<ir::Let>()) result.push_back(stmt);
    site.step_over(stmt);
    for (const Buffer& tile : tiles_loaded_by(stmt)) {
      if (!pieces.contains(tile)) tiles.push_back(tile);
      pieces[tile].push_back(part_that_loads(tile, stmt));
    }
  }
  for (const Buffer& tile : tiles) {
    const Block& own = pieces.at(tile);
    if (Tiling tiling(tile); !tiling.add(own, site) || !tiling.is_complete()) return std::nullopt;
    const bool is_one = own.size() == 1 && own.front().is_collective();
    result.push_back(is_one ? own.front() : Stmt(own.front().location(), ir::AssembleTile{tile, own}));
  }
  return result;
}

bool reads_shared_memory(const Stmt& stmt) {
  return std::ranges::any_of(effects_of(stmt).accesses,
                             [](const ir::Access& access) { return access.region.buffer->scope == Scope::Shared; });
}

Block group_in(const Block& body, Site site) {
  const auto is_load = [](const Stmt& stmt) { return !tiles_loaded_by(stmt).empty(); };
  const auto may_join = [&](const Stmt& stmt) {
    return stmt.is<ir::Let>() ? !reads_shared_memory(stmt) : is_load(stmt);
  };
  Block result;
  for (auto first = body.begin(); first != body.end();) {
    const auto last = is_load(*first) ? std::find_if_not(first, body.end(), may_join) : first + 1;
    const Block run(first, last);
    append(result, is_load(*first) ? by_tile(run, site).value_or(run) : run);
    for (; first != last; ++first) site.step_over(*first);
  }
  return result;
}

Block group_in_loops(const Block& block, const Site& start) {
  return rewrite(block, start, [](const Stmt& stmt, const Site& site) -> std::optional<Block> {
    if (stmt.is_collective() || !has_collective(stmt)) return Block{stmt};
    if (!stmt.is<ir::For>()) return std::nullopt;
    // A loop that does nothing but load is a piece itself.
    if (!tiles_loaded_by(stmt).empty()) return Block{stmt};
    return Block{map_blocks(stmt, site, [](const Block& body, const Site& inside) {
      return group_in_loops(group_in(body, inside), inside);
    })};
  });
}

}  // namespace

void group_tile_loads(CompilationUnit& unit, const Setup& /*setup*/) {
  unit.kernel.body = group_in_loops(unit.kernel.body, Site::at_start(unit));
}

}  // namespace tileweave::passes
