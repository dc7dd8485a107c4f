#include <algorithm>

#include "analysis/dependence.h"
#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

/// A tile operation reads all that it needs before it writes anything, though its threads go at their own pace.
namespace tileweave::passes {
namespace {

using ir::Copy;

/// What each thread holds at once of a tile that is moved piece by piece.
constexpr int64_t kElementsPerThread = 32;

/// Whether each element that is both read and written stays in its place.
bool moves_nothing_onto_itself(const Copy& copy, const arith::Facts& facts) {
  const Region &src = copy.src, &dst = copy.dst;
  if (src.buffer != dst.buffer) return false;
  for (size_t axis = 0; axis < src.origin.size(); ++axis) {
    const Expr distance = dst.origin[axis] - src.origin[axis];
    if (facts.proves(distance >= src.extents[axis]) || facts.proves(distance + dst.extents[axis] <= 0)) return true;
  }
  const auto is_aligned = [&](int axis) { return facts.proves(equals(src.origin[axis], dst.origin[axis])); };
  return src.axes == dst.axes && std::ranges::all_of(src.axes, is_aligned);
}

class Separation {
 public:
  explicit Separation(CompilationUnit& unit) : unit_(unit) {}

  std::optional<Block> separate(const Stmt& original, const Site& site) {
    if (!original.is_collective()) return std::nullopt;
    Block result;
    const Stmt stmt = with_operands_sampled(original, result);
    const auto* copy = stmt.as<Copy>();
    const bool overlaps = copy != nullptr && analysis::may_overlap(copy->src.buffer, copy->dst.buffer, unit_.kernel) &&
                          !is_across_ranks(*copy) && !moves_nothing_onto_itself(*copy, site.facts);
    append(result, overlaps ? move(*copy, stmt.location(), site) : Block{stmt});
    return result;
  }

 private:
  static bool is_across_ranks(const Copy& copy) { return peer_family(copy.src.buffer) || peer_family(copy.dst.buffer); }

  /// A corner or a size may be read from the memory that the operation writes.
  Stmt with_operands_sampled(const Stmt& stmt, Block& lets) const {
    ir::Effects own;
    stmt.declare_effects(own);
    const auto is_overwritten = [&](const Expr& part) {
      return part->op == ir::Op::Load && analysis::may_be_written(part->buffer, own, unit_.kernel);
    };
    return map_exprs(stmt, [&](const Expr& operand) {
      if (!contains(operand, is_overwritten)) return operand;
      const ir::Var sampled = ir::make_var("sampled", operand->type);
      lets.emplace_back(stmt.location(), ir::Let{sampled, operand});
      return Expr(sampled);
    });
  }

  Block move(const Copy& copy, const Location& at, const Site& site) {
    std::vector<int64_t> bounds;
    double elements = 1;
    for (size_t i = 0; i < copy.src.axes.size(); ++i) {
      int64_t bound = site.facts.interval(copy.src.extents[copy.src.axes[i]]).max;
      for (const Region* side : {&copy.src, &copy.dst}) {
        if (side->buffer->scope != Scope::Global)
          bound = std::min(bound, side->buffer->shape[side->axes[i]]->int_value);
      }
      elements *= static_cast<double>(bounds.emplace_back(std::max<int64_t>(bound, 1)));
    }
    const bool is_large = copy.src.buffer->scope == Scope::Global &&
                          elements > static_cast<double>(kElementsPerThread * site.threads.count);
    if (is_large && is_shift(copy)) return piece_by_piece(copy, at, site);
    constexpr double kMostElementsPerThread = 4096;
    if (elements <= kMostElementsPerThread * site.threads.count) return through_registers(copy, bounds, at);
    // Nothing says that tensors made from addresses do overlap. If so, the simulator finds a race.
    const Buffer &from = storage_of(copy.src.buffer), &to = storage_of(copy.dst.buffer);
    if (from != to && (from->pointer || to->pointer)) return {{at, copy}};
    throw CompileError(at,
                       "`{}` may overlap `{}` with another layout, and is too large to be read before that is written",
                       copy.src, copy.dst)
        .help("copy it to a tensor of its own first");
  }

  /// `shape` bounds that of the tile.
  Block through_registers(const Copy& copy, const std::vector<int64_t>& shape, const Location& at) {
    const Buffer& source = copy.src.buffer;
    const Buffer held = unit_.add_temporary(source->name + "_moved", source->dtype, Scope::Fragment, shape, at);
    if (equal(copy.src.tile_shape(), held->shape))
      return {{at, Copy{copy.src, Region::whole(held)}}, {at, Copy{Region::whole(held), copy.dst}}};
    const auto masked = [&](const Region& from, const Region& to) {
      ir::Parallel loop{.vars = make_loop_vars(shape.size()), .extents = held->shape};
      const std::vector<Expr> element(loop.vars.begin(), loop.vars.end());
      Expr wanted = ir::bool_constant(true);
      for (size_t i = 0; i < shape.size(); ++i) wanted = logical_and(wanted, element[i] < copy.src.tile_shape()[i]);
      const ir::Store store{to.buffer, to.indices(element),
                            cast(to.buffer->dtype, load(from.buffer, from.indices(element)))};
      loop.body = {{at, ir::If{wanted, {{at, store}}}}};
      return Stmt(at, std::move(loop));
    };
    return {masked(copy.src, Region::whole(held)), masked(Region::whole(held), copy.dst)};
  }

  /// Whether every element moves by the same distance, and the tile's elements lie in the order of their indices.
  static bool is_shift(const Copy& copy) {
    const auto steps = [](const Region& region) {
      std::vector<Expr> strides;
      for (const int axis : region.axes) strides.push_back(region.buffer->strides[axis]);
      return strides;
    };
    const auto is_row_major = [](const Region& region) {
      return std::ranges::is_sorted(region.axes) &&
             equal(region.buffer->strides, ir::make_buffer({.shape = region.buffer->shape})->strides);
    };
    return copy.src.buffer->dtype.bits() == copy.dst.buffer->dtype.bits() && is_row_major(copy.src) &&
           is_row_major(copy.dst) && equal(steps(copy.src), steps(copy.dst));
  }

  /// As `memmove` does: from the end, if the tile moves towards it.
  Block piece_by_piece(const Copy& copy, const Location& at, const Site& site) {
    const auto start_of = [](const Region& region) {
      return reinterpret(kInt64, address_of(region.buffer, region.origin));
    };
    const ir::Var backwards = ir::make_var("backwards", kBool);
    std::vector<int64_t> shape(copy.src.axes.size());
    std::vector<ir::For> loops;
    Block body;
    Copy piece = copy;
    int64_t room = kElementsPerThread * site.threads.count;
    for (size_t i = shape.size(); i-- > 0;) {
      const Expr extent = copy.src.tile_shape()[i];
      shape[i] = std::min(room, as_int(extent).value_or(room));
      room = is_int(extent, shape[i]) ? room / shape[i] : 1;
      const Expr pieces = (cast(kInt64, extent) + (shape[i] - 1)) / shape[i];
      const ir::Var number = loops.emplace_back(ir::For{ir::make_var("piece", kInt64), pieces}).var;
      const ir::Var first = ir::make_var("first", kInt64);
      body.emplace_back(at, ir::Let{first, select(backwards, pieces - 1 - number, number) * shape[i]});
      for (Region* side : {&piece.src, &piece.dst}) {
        side->origin[side->axes[i]] = side->origin[side->axes[i]] + first;
        side->extents[side->axes[i]] = min(extent - first, shape[i]);
      }
    }
    append(body, through_registers(piece, shape, at));
    for (ir::For& loop : loops) {
      loop.body = std::move(body);
      body = {{at, loop}};
    }
    body.insert(body.begin(), {at, ir::Let{backwards, start_of(copy.dst) > start_of(copy.src)}});
    return body;
  }

  CompilationUnit& unit_;
};

}  // namespace

void separate_overlaps(CompilationUnit& unit, const Setup& /*setup*/) {
  Separation separation(unit);
  unit.kernel.body = rewrite(unit.kernel.body, Site::at_start(unit),
                             [&](const Stmt& stmt, const Site& site) { return separation.separate(stmt, site); });
}

}  // namespace tileweave::passes
