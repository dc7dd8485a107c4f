#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/liveness.h"
#include "analysis/manual.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "layout/projection.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

/// Authors often pass a tile through shared memory on its way between a tensor and a fragment. If the fragment's
/// threads can reach the tensor as well as a copy would, each only gets back what it has put there.
namespace tileweave::passes {
namespace {

using layout::DistributedLoop;
using layout::RegisterLayout;
using layout::Subscript;

/// Whether threads that hold a tile like this move it in vectors, and each warp in whole cache lines or rows.
bool is_coalesced(const RegisterLayout& layout, DType dtype) {
  constexpr int64_t kVectorBytes = 8, kLineBytes = 128;
  const int last = static_cast<int>(layout.shape().size()) - 1;
  const std::optional<layout::Digit> vector = layout.vector_digit();
  const int64_t width = vector && vector->axis == last ? vector->extent : 1;
  if (layout.replicas() > 1 || layout.thread_digits().empty()) return false;
  const layout::Digit& lanes = layout.thread_digits().front();
  const int64_t run = width * lanes.extent;
  return lanes.axis == last && lanes.stride == width && dtype.bytes(width) <= 2 * kLineBytes / kVectorBytes &&
         (dtype.bytes(width) >= kVectorBytes || run >= layout.shape()[last]) &&
         (dtype.bytes(run) >= kLineBytes || run >= layout.shape()[last]);
}

Stmt undistributed(const Stmt& stmt) {
  const DistributedLoop& loop = *stmt.as<DistributedLoop>();
  const std::vector<int64_t>& shape = loop.layout.shape();
  return {stmt.location(), ir::Parallel{loop.vars, {shape.begin(), shape.end()}, loop.body}};
}

/// The statements of one block from where a shared tile is overwritten until that happens again.
class Life {
 public:
  explicit Life(Buffer tile) : tile_(std::move(tile)) {}

  /// Returns false if the statement needs the tile in shared memory.
  bool add(size_t position, const Stmt& stmt, const Site& site) {
    uses_.push_back({position, stmt, site});
    if (const auto* copy = stmt.as<ir::Copy>()) {
      const auto& [own, other] =
          copy->src.buffer == tile_ ? std::tie(copy->src, copy->dst) : std::tie(copy->dst, copy->src);
      const auto reads_tile = [&](const Expr& index) {
        return contains(index, [&](const Expr& part) { return part->buffer == tile_; });
      };
      return own.buffer == tile_ && own.is_whole() && other.buffer->scope == Scope::Global &&
             !peer_family(other.buffer) && !other.axes.empty() && std::ranges::is_sorted(other.axes) &&
             std::ranges::is_sorted(own.axes) && std::ranges::none_of(other.origin, reads_tile);
    }
    const auto* loop = stmt.as<DistributedLoop>();
    if (loop == nullptr) return false;
    if (fills_from_memory(stmt)) return true;
    bool is_private = true;
    walk(loop->body, site.inside(stmt), [&](const Stmt& inner, const Site& here) {
      ir::Effects declared;
      if (!inner.is<ir::Store>()) inner.declare_effects(declared);
      is_private = is_private && !declared.touches(tile_);
      for (const ir::Access& access : effects_of(without_blocks(inner)).accesses)
        is_private = is_private && (access.region.buffer != tile_ || is_own(*loop, access, here));
    });
    return is_private;
  }

  /// The statements with a new fragment in place of the tile, by their positions.
  std::optional<std::map<size_t, Stmt>> in_registers(std::map<Buffer, RegisterLayout>& layouts) const {
    if (!layout_) return std::nullopt;
    const Buffer fragment =
        ir::make_on_chip_buffer(tile_->name, tile_->dtype, Scope::Fragment, layout_->shape(), tile_->declared_at);
    std::map<size_t, Stmt> changed;
    for (const auto& [position, stmt, site] : uses_) {
      const std::optional<Stmt> loop = stmt.is<ir::Copy>() || fills_from_memory(stmt) ? as_loop(stmt, site) : stmt;
      if (!loop) return std::nullopt;
      changed.emplace(position, with_fragment({*loop}, fragment, site).front());
    }
    layouts.emplace(fragment, *layout_);
    return changed;
  }

 private:
  struct Use {
    size_t position;
    Stmt stmt;
    Site site;
  };

  /// Whether `stmt` only stores what it reads from other shared tiles. Any threads may do that.
  bool fills_from_memory(const Stmt& stmt) const {
    const auto* loop = stmt.as<DistributedLoop>();
    if (loop == nullptr || loop->body.size() != 1 || !analysis::overwrites(stmt, tile_)) return false;
    const ir::Effects effects = effects_of(stmt);
    return loop->body[0].is<ir::Store>() && effects.accesses.size() > 1 &&
           std::ranges::all_of(effects.accesses,
                               [](const ir::Access& access) { return access.region.buffer->scope == Scope::Shared; });
  }

  bool is_own(const DistributedLoop& loop, const ir::Access& access, const Site& site) {
    Subscript subscript{loop.vars, access.region.origin, site.facts};
    const auto is_foreign = [&](const ir::Var& var) { return std::ranges::count(loop.vars, var) == 0; };
    for (size_t axis = 0; axis < subscript.indices.size(); ++axis) {
      Expr& index = subscript.indices[axis];
      index = site.facts.simplify(index);
      if (has_load(index) || mentions(index, is_foreign) ||
          !site.facts.proves(logical_and(index >= 0, index < tile_->shape[axis])))
        return false;
    }
    if (!layout_) layout_ = tile_layout_for(loop.layout, subscript, constants_of(tile_->shape));
    return layout_ && layout_->replicas() == 1 && serves(*layout_, loop.layout, subscript, access.writes());
  }

  std::optional<Stmt> as_loop(const Stmt& stmt, const Site& site) const {
    const auto* copy = stmt.as<ir::Copy>();
    const Stmt parallel = copy != nullptr ? copy_as_loop(*copy, stmt.location(), site) : undistributed(stmt);
    const ir::Parallel& loop = *parallel.as<ir::Parallel>();
    const std::vector<Expr> indices =
        copy != nullptr
            ? (copy->src.buffer == tile_ ? copy->src : copy->dst).indices({loop.vars.begin(), loop.vars.end()})
            : loop.body[0].as<ir::Store>()->indices;
    const Site inside = site.inside(parallel);
    Subscript subscript{loop.vars, indices, inside.facts};
    for (Expr& index : subscript.indices) index = inside.facts.simplify(index);
    if (!is_coalesced(*layout_, tile_->dtype) ||
        !std::ranges::all_of(loop.extents, [](const Expr& size) { return as_int(size).has_value(); }))
      return std::nullopt;
    const auto layout = loop_layout_for(*layout_, subscript, constants_of(loop.extents));
    if (!layout || layout->replicas() > 1) return std::nullopt;
    return Stmt(stmt.location(), DistributedLoop{loop.vars, *layout, loop.body});
  }

  /// A fragment's subscripts are in terms of the loop's variables.
  Block with_fragment(const Block& block, const Buffer& fragment, Site site) const {
    Block result;
    for (const Stmt& stmt : block) {
      const auto plain = [&](std::vector<Expr> indices) {
        for (Expr& index : indices) index = site.facts.simplify(index);
        return indices;
      };
      Stmt own = map_exprs(stmt, [&](const Expr& root) {
        return transform(
            root, [&](const Expr& expr) { return expr->buffer == tile_ ? load(fragment, plain(expr->args)) : expr; });
      });
      if (const auto* store = own.as<ir::Store>(); store != nullptr && store->buffer == tile_)
        own = {stmt.location(), ir::Store{fragment, plain(store->indices), store->value}};
      result.push_back(map_blocks(
          own, site, [&](const Block& nested, const Site& inner) { return with_fragment(nested, fragment, inner); }));
      site.step_over(stmt);
    }
    return result;
  }

  Buffer tile_;
  std::vector<Use> uses_;
  std::optional<RegisterLayout> layout_;
};

class Bypasser {
 public:
  Bypasser(CompilationUnit& unit, Buffer tile) : unit_(unit), tile_(std::move(tile)) {}

  /// `block` without the tile, which nothing outside it touches.
  std::optional<Block> bypass(Block block, Site site, bool is_pipelined = false) {
    std::vector<Life> lives;
    const auto touches = [&](const Stmt& stmt) { return effects_of(stmt).touches(tile_); };
    const bool has_one_user = std::ranges::count_if(block, touches) == 1;
    for (size_t position = 0; position < block.size(); site.step_over(block[position++])) {
      const Stmt& stmt = block[position];
      if (!touches(stmt)) continue;
      if (has_one_user && (stmt.is<ir::If>() || stmt.is<ir::For>() || stmt.is<layout::ThreadScope>()))
        return bypass_inside(block, position, site, is_pipelined);
      // A ring takes a load further ahead than registers could.
      if (is_pipelined && stmt.is<ir::Copy>() && stmt.as<ir::Copy>()->dst.buffer == tile_) return std::nullopt;
      if (analysis::overwrites(stmt, tile_)) lives.emplace_back(tile_);
      if (lives.empty() || (is_pipelined && loads_from_memory(stmt)) || !lives.back().add(position, stmt, site))
        return std::nullopt;
    }
    for (const Life& life : lives) {
      const auto changed = life.in_registers(unit_.fragment_layouts);
      if (!changed) return std::nullopt;
      for (const auto& [position, stmt] : *changed) block[position] = stmt;
    }
    return block;
  }

 private:
  bool loads_from_memory(const Stmt& stmt) const {
    const ir::Effects effects = effects_of(stmt);
    return effects.writes(tile_) && !analysis::restricted_to(Scope::Global, effects).accesses.empty();
  }

  std::optional<Block> bypass_inside(Block block, size_t position, const Site& site, bool is_pipelined) {
    const Stmt stmt = block[position];
    bool succeeds = !effects_of(without_blocks(stmt)).touches(tile_);
    is_pipelined = is_pipelined || (stmt.is<ir::For>() && stmt.as<ir::For>()->stages > 0);
    block[position] = map_blocks(stmt, site, [&](const Block& nested, const Site& inner) {
      const std::optional<Block> changed = succeeds ? bypass(nested, inner, is_pipelined) : std::nullopt;
      succeeds = changed.has_value();
      return changed.value_or(nested);
    });
    return succeeds ? std::optional(block) : std::nullopt;
  }

  CompilationUnit& unit_;
  Buffer tile_;
};

}  // namespace

void bypass_shared_tiles(CompilationUnit& unit, const Setup& setup) {
  const Block& body = unit.kernel.body;
  std::set<Buffer> tiles = buffers_of(body);
  std::erase_if(tiles, [&](const Buffer& buffer) {
    return buffer->scope != Scope::Shared || buffer->view_of || buffer->shape.empty() || buffer->dtype.lanes > 1 ||
           buffer->dtype.bits() < 8 || !std::all_of(buffer->shape.begin(), buffer->shape.end(), ir::as_int);
  });
  // Each takes a walk of the kernel.
  constexpr size_t kMostTiles = 32;
  if (tiles.empty() || tiles.size() > kMostTiles || !unit.switches.insert_barriers) return;
  for (const Buffer& buffer : analysis::exposed_buffers(body)) tiles.erase(buffer);
  for (const Buffer& buffer : analysis::manually_timed_buffers(body)) tiles.erase(buffer);
  const int64_t most_registers = std::max(analysis::estimate_registers(unit), setup.target.tuning.free_registers);
  for (const Buffer& tile : tiles) {
    const auto layouts = unit.fragment_layouts;
    Block kept = body;
    if (std::optional<Block> changed = Bypasser(unit, tile).bypass(body, Site::at_start(unit))) {
      unit.kernel.body = *std::move(changed);
      if (analysis::estimate_registers(unit) <= most_registers) {
        unit.shared_layouts.erase(tile);
        unit.remarks.add(Remark::Kind::Schedule, tile->declared_at,
                         "`{}` is kept in registers, since each thread touches only its own elements", tile->name);
        continue;
      }
    }
    unit.kernel.body = std::move(kept);
    unit.fragment_layouts = layouts;
  }
}

}  // namespace tileweave::passes
