#include "passes/distribute/halving.h"

#include <algorithm>
#include <numeric>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/unfold.h"
#include "ir/visit.h"

namespace tileweave::passes {
namespace {

/// Says which half touches an element of a tensor: by its index on `axis`, less `start`, modulo the tile axis's extent.
struct Claim {
  int axis = 0;
  Expr start;

  bool operator==(const Claim& other) const { return axis == other.axis && equal(start, other.start); }
};

struct TensorAccess {
  Buffer tensor;
  bool writes = false;
  bool is_divided = false;  // Otherwise both halves would make it alike.
  bool repeats = false;
  std::vector<Claim> claims;
};

/// Two blocks have no order between them, so no element that one of them writes may be touched by the other.
bool keeps_halves_apart(const std::vector<TensorAccess>& accesses, const TensorAccess& write,
                        const ir::Kernel& kernel) {
  std::vector<Claim> common = write.claims;
  bool is_only_stored_by_first = true;
  int count = 0;
  for (const TensorAccess& access : accesses) {
    if (!analysis::may_overlap(access.tensor, write.tensor, kernel)) continue;
    if (access.tensor != write.tensor) return false;
    ++count;
    is_only_stored_by_first = is_only_stored_by_first && access.writes && !access.is_divided;
    std::erase_if(common, [&](const Claim& claim) { return std::ranges::count(access.claims, claim) == 0; });
  }
  // The iterations of one parallel loop have no order either.
  return is_only_stored_by_first || !common.empty() || (count == 1 && !write.repeats);
}

bool can_be_cut(const Stmt& stmt) {
  bool names_single_elements = true;
  const auto is_run = [](const Buffer& buffer, const Expr& value) { return value->type.lanes != buffer->dtype.lanes; };
  for_each_expr(stmt, [&](const Expr& root) {
    names_single_elements = names_single_elements && !contains(root, [&](const Expr& expr) {
                              return expr->buffer && (expr->op != ir::Op::Load || is_run(expr->buffer, expr));
                            });
  });
  if (!names_single_elements) return false;
  if (const auto* store = stmt.as<ir::Store>()) return !is_run(store->buffer, store->value);
  if (const auto* atomic = stmt.as<ir::Atomic>())
    return !atomic->result && atomic->order == ir::MemoryOrder::Relaxed && !is_run(atomic->buffer, atomic->value);
  if (const auto* gemm = stmt.as<ir::Gemm>())
    return gemm->completion == ir::Gemm::Completion::InOrder && !gemm->is_scaled();
  return stmt.is<ir::Let>() || stmt.is<ir::Assume>() || stmt.is<ir::If>() || stmt.is<ir::Jump>() ||
         analysis::is_loop(stmt) || stmt.is<ir::SyncThreads>() || stmt.is<ir::Parallel>() || stmt.is<ir::Copy>() ||
         stmt.is<ir::Fill>() || stmt.is<ir::Reduce>() || stmt.is<ir::Unfold>();
}

class Halving {
 public:
  Halving(const CompilationUnit& unit, const TileAxis& axis) : unit_(unit), axis_(axis), half_(axis.extent / 2) {
    ir::walk(unit.kernel.body, [&](const Stmt& stmt) {
      if (analysis::is_loop(stmt) || stmt.is<ir::Parallel>()) bound_in_loops_.merge(ir::bound_in({stmt}));
    });
  }

  std::optional<CompilationUnit> result() && {
    const Block body = cut(unit_.kernel.body, Site::at_start(unit_), {});
    const auto is_safe = [&](const TensorAccess& access) {
      return !access.writes || keeps_halves_apart(accesses_, access, unit_.kernel);
    };
    if (!is_possible_ || (needs_first_half_ && second_half_writes_) || !std::ranges::all_of(accesses_, is_safe))
      return std::nullopt;

    CompilationUnit unit = unit_;
    ir::Kernel& kernel = unit.kernel;
    ir::Substitution place{{which_, 0}};
    if (second_half_writes_) {
      const ir::Var block = ir::make_var(kernel.block_index[0]->name);
      place = {{kernel.block_index[0], Expr(block) / 2}, {which_, Expr(block) % 2}};
      kernel.block_index[0] = block;
      kernel.grid[0] = kernel.grid[0] * 2;
      unit.facts.bind_range(block, kernel.grid[0]);
    }
    kernel.body = replace_buffers(substitute(body, place), shorter_buffers());
    return unit;
  }

 private:
  /// The loops around a statement.
  struct Nest {
    ir::Var along, within_half;  // The variable of the one that runs along the axis, if any, and what replaces it.
    bool is_parallel = false;    // That one is, or one inside it.
    bool repeats = false;        // That one is serial, or is inside one that is.
  };

  Expr offset() const { return Expr(which_) * half_; }
  void require(bool condition) { is_possible_ = is_possible_ && condition; }

  std::map<Buffer, Buffer> shorter_buffers() const {
    std::map<Buffer, Buffer> shorter;
    for (const auto& [buffer, axis] : axis_.buffers) {
      ir::BufferNode node = *buffer;
      node.shape[axis] = half_;
      shorter[buffer] = make_buffer(std::move(node));
    }
    return shorter;
  }

  Block cut(const Block& block, const Site& start, const Nest& nest) {
    return rewrite(block, start, [&](const Stmt& stmt, const Site& site) -> std::optional<Block> {
      require(can_be_cut(stmt) && cuts_operands_alike(stmt) && !(nest.along && stmt.is<ir::Jump>()));
      if (!is_possible_) return Block();
      const bool is_left_to_first = note_accesses(stmt, site, nest);
      const Stmt own = with_shorter_tiles(with_indices_in_half(stmt, nest), site, nest);
      const Stmt result = cut_blocks(own, site.inside(stmt), site, nest);
      return Block{is_left_to_first ? Stmt(stmt.location(), ir::If{equals(which_, 0), {result}}) : result};
    });
  }

  Stmt cut_blocks(const Stmt& stmt, const Site& first, const Site& site, Nest nest) {
    if (const auto* loop = stmt.as<ir::For>(); loop != nullptr && axis_.loops.contains(loop->var)) {
      ir::For shorter = *loop;
      nest.is_parallel = false;
      nest.repeats = true;
      cut_loop(shorter.var, shorter.extent, shorter.body, first, nest);
      return {stmt.location(), shorter};
    }
    if (const auto* loop = stmt.as<ir::Parallel>()) {
      nest.is_parallel = true;
      const auto is_along = [&](const ir::Var& var) { return axis_.loops.contains(var); };
      require(std::ranges::count_if(loop->vars, is_along) <= 1);
      if (const auto var = std::ranges::find_if(loop->vars, is_along); var != loop->vars.end()) {
        ir::Parallel shorter = *loop;
        const auto position = var - loop->vars.begin();
        cut_loop(shorter.vars[position], shorter.extents[position], shorter.body, first, nest);
        return {stmt.location(), shorter};
      }
    }
    nest.repeats = nest.repeats || (!nest.along && analysis::is_loop(stmt));
    return map_blocks(stmt, site, [&](const Block& nested, const Site& inner) { return cut(nested, inner, nest); });
  }

  void cut_loop(ir::Var& var, Expr& extent, Block& body, const Site& inside, Nest nest) {
    require(!nest.along);
    nest.along = var;
    nest.within_half = ir::make_var(var->name, var->type);
    body = substitute(cut(body, inside, nest), {{var, offset() + nest.within_half}});
    var = nest.within_half;
    extent = ir::int_constant(extent->type, half_);
  }

  /// Which of the axes of the tile is cut, if `region` spans that.
  std::optional<size_t> position_in(const Region& region) const {
    const std::optional<size_t> position = axis_.position_in(region);
    const bool spans =
        position && as_int(region.extents[region.axes[*position]]).value_or(axis_.extent) == axis_.extent;
    return spans ? position : std::nullopt;
  }

  /// The same for both sides of a copy.
  std::optional<size_t> position_in(const Stmt& stmt) const {
    const auto* copy = stmt.as<ir::Copy>();
    if (copy == nullptr) return std::nullopt;
    const std::optional<size_t> position = position_in(copy->dst);
    return position ? position : position_in(copy->src);
  }

  /// Whether the operands of a tile operation are cut alike. Only memory that is read can be left whole.
  bool cuts_operands_alike(const Stmt& stmt) const {
    if (const auto* copy = stmt.as<ir::Copy>()) {
      const std::optional<size_t> from = position_in(copy->src), to = position_in(copy->dst);
      if (from || !to) return from == to || copy->dst.buffer->scope == Scope::Global;
      return copy->src.buffer->scope != Scope::Fragment && !axis_.buffers.contains(copy->src.buffer);
    }
    const auto* gemm = stmt.as<ir::Gemm>();
    if (gemm == nullptr) return true;
    const std::optional<size_t> none, c = position_in(gemm->c);
    const auto rows = [&](bool transposed) { return c == 0 ? std::optional<size_t>(transposed) : none; };
    return position_in(gemm->a) == rows(gemm->transpose_a) &&
           position_in(gemm->b) == (c == 1 ? std::optional<size_t>(!gemm->transpose_b) : none) &&
           (!gemm->is_sparse() || position_in(gemm->metadata) == rows(false));
  }

  /// Returns whether `stmt` writes what does not depend on the half to a tensor.
  bool note_accesses(const Stmt& stmt, const Site& site, const Nest& nest) {
    bool stores_alike = false;
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      const Region& region = access.region;
      if (region.buffer->scope != Scope::Global) {
        require(is_within_reach(access, site, nest));
        continue;
      }
      const std::optional<size_t> position = region.axes.empty() ? std::nullopt : position_in(stmt);
      accesses_.push_back({region.buffer, access.writes(), nest.along || position, nest.repeats,
                           claims_of(region, position, site, nest)});
      if (!access.writes()) continue;
      stores_alike = !accesses_.back().is_divided;
      second_half_writes_ = second_half_writes_ || (!stores_alike && !ends_in_first_half(region, position, site, nest));
    }
    return stores_alike;
  }

  /// Whether all that the second half would store here is masked, or lies past the end of the tensor.
  bool ends_in_first_half(const Region& region, std::optional<size_t> position, const Site& site,
                          const Nest& nest) const {
    if (nest.along && site.facts.proves(Expr(nest.along) < half_)) return true;
    arith::Facts facts = site.facts;
    if (nest.along) facts.assume(Expr(nest.along) >= half_);
    for (int axis = 0; axis < region.buffer->rank(); ++axis) {
      const Expr first = region.origin[axis] + (position && region.axes[*position] == axis ? half_ : 0);
      if (facts.proves(first >= region.buffer->shape[axis])) return true;
    }
    return false;
  }

  /// Whether a half has what this access to memory on the chip needs, and leaves nothing out of date in the other.
  bool is_within_reach(const ir::Access& access, const Site& site, const Nest& nest) {
    const Region& region = access.region;
    const Buffer& buffer = region.buffer;
    if (buffer->view_of && (axis_.buffers.contains(buffer) || axis_.buffers.contains(buffer->view_of))) return false;
    if (const auto found = axis_.buffers.find(buffer); found != axis_.buffers.end()) {
      const Expr origin = site.facts.simplify(region.origin[found->second]);
      const Expr& extent = region.extents[found->second];
      if (nest.along) return origin->var == nest.along && is_int(extent, 1);
      if (position_in(region)) return is_int(origin, 0) && site.facts.proves(extent <= axis_.extent);
      needs_first_half_ = true;
      return site.facts.proves(origin + extent <= half_);
    }
    if (!nest.along) return true;
    if (access.writes()) return buffer->scope == Scope::Local && nest.is_parallel;
    // Registers cannot be indexed by the half.
    return buffer->scope == Scope::Shared || std::ranges::none_of(region.origin, [&](const Expr& index) {
             return uses(site.facts.simplify(index), nest.along);
           });
  }

  std::vector<Claim> claims_of(const Region& region, std::optional<size_t> position, const Site& site,
                               const Nest& nest) const {
    std::vector<Claim> claims;
    for (int axis = 0; axis < region.buffer->rank(); ++axis) {
      const bool steps = position ? region.axes[*position] == axis : nest.along && is_int(region.extents[axis], 1);
      if (!steps) continue;
      const Expr first = position ? region.origin[axis] : region.origin[axis] - nest.along;
      if (const std::optional<Expr> start = lasting_remainder(first, site)) claims.push_back({axis, *start});
    }
    return claims;
  }

  /// Something that equals `index` modulo the extent, and is the same throughout the block.
  std::optional<Expr> lasting_remainder(const Expr& index, const Site& site) const {
    const arith::LinearForm form = site.facts.linear_form(index);
    Expr rest = ir::int_constant(kInt64, form.constant % axis_.extent);
    for (const auto& [atom, coefficient] : form.terms) {
      if (site.facts.divides(axis_.extent / std::gcd(axis_.extent, coefficient), atom)) continue;
      if (has_load(atom) || mentions(atom, [&](const ir::Var& var) { return bound_in_loops_.contains(var); }))
        return std::nullopt;
      rest = rest + cast(kInt64, atom) * coefficient;
    }
    return rest;
  }

  Stmt with_indices_in_half(const Stmt& stmt, const Nest& nest) const {
    if (!nest.along) return stmt;
    const auto in_half = [&](const Buffer& buffer, std::vector<Expr> indices) {
      if (axis_.buffers.contains(buffer)) indices[axis_.buffers.at(buffer)] = nest.within_half;
      return indices;
    };
    const Stmt result = map_exprs(stmt, [&](const Expr& root) {
      return transform(root, [&](const Expr& expr) {
        return expr->buffer ? with_args(expr, in_half(expr->buffer, expr->args)) : expr;
      });
    });
    const auto writing_in_half = [&](auto write) {
      write.indices = in_half(write.buffer, write.indices);
      return Stmt(stmt.location(), write);
    };
    if (const auto* store = result.as<ir::Store>()) return writing_in_half(*store);
    if (const auto* atomic = result.as<ir::Atomic>()) return writing_in_half(*atomic);
    return map_regions(result, [&](Region& region) { region.origin = in_half(region.buffer, region.origin); });
  }

  Stmt with_shorter_tiles(const Stmt& stmt, const Site& site, const Nest& nest) const {
    if (nest.along) return stmt;
    const std::optional<size_t> copied = position_in(stmt);
    Stmt result = map_regions(stmt, [&](Region& region) {
      const bool stays_whole = !axis_.buffers.contains(region.buffer);
      const std::optional<size_t> position = stays_whole ? copied : position_in(region);
      if (!position) return;
      const int axis = region.axes[*position];
      if (stays_whole) region.origin[axis] = region.origin[axis] + offset();
      Expr& extent = region.extents[axis];
      extent = as_int(extent) ? Expr(half_) : site.facts.simplify(min(max(extent - offset(), 0), half_));
    });
    if (!result.is<ir::Unfold>()) return result;
    ir::Unfold unfold = *result.as<ir::Unfold>();
    if (const std::optional<size_t> position = axis_.position_in(unfold.dst)) {
      Expr& first = *position == 0 ? unfold.row : unfold.column;
      first = first + offset();
    }
    return {stmt.location(), unfold};
  }

  const CompilationUnit& unit_;
  const TileAxis& axis_;
  int64_t half_;
  ir::Var which_ = ir::make_var("half");
  std::set<ir::Var> bound_in_loops_;
  std::vector<TensorAccess> accesses_;
  bool is_possible_ = true, second_half_writes_ = false;
  bool needs_first_half_ = false;  // Something that is not cut uses it, so there can be no block without it.
};

}  // namespace

std::optional<CompilationUnit> halved(const CompilationUnit& unit, const TileAxis& axis) {
  return Halving(unit, axis).result();
}

}  // namespace tileweave::passes
