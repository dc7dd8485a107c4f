#include "ir/control.h"
#include "ir/visit.h"
#include "nvidia/lower/loop_nest.h"
#include "nvidia/lower/matrix_moves.h"
#include "nvidia/lower/operations.h"
#include "nvidia/lower/vectorize.h"

namespace tileweave::lower {
namespace {

/// What the kernel has to test for itself, since the launcher cannot: that the tensors which it made ahead of `loop`
/// have aligned rows.
Expr made_tensors_are_aligned(const Stmt& loop, const Site& site, const analysis::Alignment& alignment) {
  constexpr int kVectorBytes = 16;
  const std::set<ir::Var> inner = ir::bound_in({loop});
  Expr all = ir::bool_constant(true);
  for (const Buffer& tensor : ir::buffers_of({loop})) {
    if (description_of(tensor).empty() || tensor->shape.empty() || !is_int(tensor->strides.back(), 1) ||
        mentions(tensor, [&](const ir::Var& var) { return inner.contains(var); })) {
      continue;
    }
    const int64_t elements = std::max(kVectorBytes * 8 / tensor->dtype.bits(), 1);
    Expr aligned = ir::bool_constant(true);
    if (const ir::Var pointer = storage_of(tensor)->pointer)
      aligned = equals(reinterpret(kInt64, pointer) % kVectorBytes, 0);
    for (int axis = 0; axis + 1 < tensor->rank(); ++axis) {
      const Expr& stride = tensor->strides[axis];
      if (!alignment.is_launch_tensor(tensor) || !alignment.is_known_at_launch(stride))
        aligned = logical_and(aligned, equals(stride % elements, 0));
    }
    if (!as_int(site.facts.simplify(aligned))) all = logical_and(all, aligned);
  }
  return all;
}

Block lower_nest(const layout::DistributedLoop& loop, const layout::Digits& lanes, const Location& at, const Site& site,
                 bool asynchronous, Context& context) {
  const LoopNest nest(loop, lanes, site);
  Block body = nest.body(at, context);
  if (!lanes.empty())
    body = vectorize(body, nest.inner_var(0), lanes[0].extent, at, nest.site(), asynchronous, context);
  return nest.wrap(std::move(body), at);
}

}  // namespace

Block lower_loop(const layout::DistributedLoop& loop, const Location& at, const Site& site, bool asynchronous,
                 Context& context) {
  if (!context.unit.switches.vectorize) {
    context.unit.remarks.against(context.unit.kernel.at, "vectors")("`pass_configs` turns them off");
    return lower_nest(loop, {}, at, site, asynchronous, context);
  }
  if (std::optional<Block> matrices = lower_matrix_store(loop, at, site, context)) return *std::move(matrices);
  if (std::optional<Block> matrices = lower_matrix_load(loop, at, site, context)) return *std::move(matrices);
  if (std::optional<Block> pairs = lower_staggered_store(loop, at, site, context)) return *std::move(pairs);
  const std::optional<layout::Digit> run = loop.layout.vector_digit();
  if (!run) return lower_nest(loop, {}, at, site, asynchronous, context);

  const layout::Digits lanes{{lanes_within(run->extent), run->axis, 1}};
  const Expr aligned = made_tensors_are_aligned({at, loop}, site, context.unit.alignment);
  if (as_int(aligned)) return lower_nest(loop, lanes, at, site, asynchronous, context);
  context.unit.remarks.add(Remark::Kind::Inserted, at,
                           "tests the alignment of the tensors that the kernel has made, and uses vectors if it can");
  Site known = site;
  known.facts.assume(aligned);
  return {{at, ir::If{aligned, lower_nest(loop, lanes, at, known, asynchronous, context),
                      with_fresh_bindings(lower_nest(loop, {}, at, site, asynchronous, context))}}};
}

}  // namespace tileweave::lower
