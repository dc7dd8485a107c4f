#include "passes/distribute/loop_forms.h"

#include <algorithm>
#include <bit>

#include "ir/control.h"
#include "ir/math_function.h"
#include "ir/visit.h"
#include "support/math.h"

namespace tileweave::passes {

using analysis::Site;
using ir::Block;
using ir::Expr;
using ir::Region;
using ir::Stmt;

namespace {

/// A loop over the tile of `region` whose body is still to be written.
struct TileLoop {
  TileLoop(const Region& region, const Site& site) : facts(site.facts) {
    loop.extents = region.tile_shape();
    if (loop.extents.empty()) loop.extents.emplace_back(1);
    loop.vars = make_loop_vars(loop.extents.size());
    for (size_t i = 0; i < loop.vars.size(); ++i) facts.bind_range(loop.vars[i], loop.extents[i]);
    coordinates.assign(loop.vars.begin(), loop.vars.begin() + static_cast<int>(region.axes.size()));
  }

  /// Global accesses get their guards when they are lowered.
  Expr is_inside(const Region& region) const {
    Expr inside = ir::bool_constant(true);
    if (region.buffer->scope == ir::Scope::Global) return inside;
    const std::vector<Expr> indices = region.indices(coordinates);
    for (size_t axis = 0; axis < indices.size(); ++axis) {
      for (const Expr& test : {indices[axis] >= 0, indices[axis] < region.buffer->shape[axis]}) {
        if (!facts.proves(test)) inside = logical_and(inside, test);
      }
    }
    return inside;
  }

  Stmt storing(const Region& region, const Expr& value, const Location& at) && {
    loop.body = {{at, ir::Store{region.buffer, region.indices(coordinates), cast(region.buffer->dtype, value)}}};
    if (const Expr inside = is_inside(region); !is_int(inside, 1)) loop.body = {{at, ir::If{inside, loop.body}}};
    return {at, std::move(loop)};
  }

  ir::Parallel loop;
  std::vector<Expr> coordinates;
  arith::Facts facts;
};

}  // namespace

void Fold::fields(ir::Fields& f) {
  f.data("dim", dim);
  f.data("combiner", combiner);
  f.expr("identity", identity);
  f.data("clear", clear, true);
  f.block("loop", loop);
}

std::vector<ir::Var> make_loop_vars(size_t count) {
  std::vector<ir::Var> vars;
  for (size_t i = 0; i < count; ++i) vars.push_back(ir::make_var(i < 3 ? std::string(1, "ijk"[i]) : format("i{}", i)));
  return vars;
}

Stmt copy_as_loop(const ir::Copy& copy, const Location& at, const Site& site) {
  TileLoop tile(copy.dst, site);
  tile.loop.vector_width = copy.vector_width;
  const ir::Buffer& source = copy.src.buffer;
  const Expr value = select(tile.is_inside(copy.src), load(source, copy.src.indices(tile.coordinates)),
                            ir::constant(source->dtype, 0));
  return std::move(tile).storing(copy.dst, value, at);
}

Stmt fill_as_loop(const ir::Fill& fill, const Location& at, const Site& site) {
  return TileLoop(fill.dst, site).storing(fill.dst, fill.value, at);
}

Stmt reduce_as_fold(const ir::Reduce& reduce, const Location& at) {
  const std::vector<ir::Var> vars = make_loop_vars(reduce.src->shape.size());
  std::vector<Expr> indices(vars.begin(), vars.end());
  const DType type = reduce.dst->dtype;
  Expr value = cast(type, load(reduce.src, indices));
  if (reduce.absolute) value = math(ir::MathFunction::Abs, {value});
  indices[reduce.dim] = 0;
  if (reduce.dst->rank() < reduce.src->rank()) indices.erase(indices.begin() + reduce.dim);
  const Stmt loop(at, ir::Parallel{vars, reduce.src->shape, {{at, ir::Store{reduce.dst, indices, value}}}});
  const Expr identity = reduce.absolute ? ir::constant(type, 0) : identity_of(reduce.combiner, type);
  return {at, Fold{{loop}, reduce.dim, reduce.combiner, identity, reduce.clear}};
}

Block with_constant_extents(const Stmt& parallel, const Site& site) {
  const Location& at = parallel.location();
  ir::Parallel loop = *parallel.as<ir::Parallel>();
  int64_t fixed = 1;
  for (Expr& extent : loop.extents) {
    if (const auto size = as_int(site.facts.simplify(extent))) {
      if (*size <= 0) return {};
      extent = *size;
      fixed *= *size;
    }
  }
  constexpr int64_t kElementsPerThread = 8;
  int64_t room = ceil_div(site.threads.count * kElementsPerThread, fixed);

  Block lets;
  std::vector<ir::For> chunk_loops;
  for (size_t axis = loop.vars.size(); axis-- > 0;) {
    if (as_int(loop.extents[axis])) continue;
    const int64_t bound = site.facts.interval(loop.extents[axis]).max;
    const ir::Var extent = ir::make_var("extent", loop.extents[axis]->type);
    lets.emplace_back(at, ir::Let{extent, loop.extents[axis]});
    const ir::Var var = loop.vars[axis];
    const ir::Var within = ir::make_var(var->name + "_in_chunk");
    // A small bound makes one chunk do, which leaves the variable fit to index a fragment.
    const bool is_bounded = bound <= room * kElementsPerThread;
    const int64_t size = is_bounded ? std::max<int64_t>(bound, 1) : room;
    Expr position = within;
    if (!is_bounded) {
      chunk_loops.push_back({ir::make_var(var->name + "_chunk", extent->type), (Expr(extent) - 1) / size + 1});
      position = Expr(chunk_loops.back().var) * size + position;
    }
    room = ceil_div(room, size);
    loop.vars[axis] = within;
    loop.extents[axis] = size;
    loop.body = {{at, ir::Let{var, cast(var->type, position)}}, {at, ir::If{Expr(var) < extent, loop.body}}};
  }

  Stmt nest(at, std::move(loop));
  for (ir::For& outer : chunk_loops) {
    outer.body = {nest};
    nest = {at, outer};
  }
  lets.push_back(nest);
  return lets;
}

std::optional<ir::Region> box_swept_by(ir::Region element, const std::vector<ir::Var>& vars,
                                       const std::vector<Expr>& extents, const arith::Facts& facts) {
  for (size_t axis = 0; axis < element.origin.size(); ++axis) {
    Expr& origin = element.origin[axis];
    origin = facts.simplify(origin);
    const size_t next = element.axes.size();
    if (next == vars.size() || !uses(origin, vars[next])) continue;
    const Expr first = facts.simplify(substitute(origin, {{vars[next], 0}}));
    if (!facts.proves(equals(origin, first + vars[next]))) return std::nullopt;
    origin = first;
    element.extents[axis] = extents[next];
    element.axes.push_back(static_cast<int>(axis));
  }
  return element.axes.size() == vars.size() ? std::optional(std::move(element)) : std::nullopt;
}

}  // namespace tileweave::passes
