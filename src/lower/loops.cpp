#include "lower/loop_nest.h"
#include "lower/matrix_moves.h"
#include "lower/operations.h"
#include "lower/vectorize.h"

namespace tileweave::lower {

ir::Block lower_loop(const layout::DistributedLoop& loop, const Location& at, const Site& site, bool asynchronous,
                     Context& context) {
  layout::Digits lanes;
  if (context.plan.switches.vectorize) {
    if (std::optional<ir::Block> matrices = lower_matrix_store(loop, at, site, context)) return *std::move(matrices);
    if (std::optional<ir::Block> matrices = lower_matrix_load(loop, at, site, context)) return *std::move(matrices);
    if (std::optional<ir::Block> pairs = lower_staggered_store(loop, at, site, context)) return *std::move(pairs);
    for (const layout::Digit& digit : loop.layout.register_digits()) {
      if (lanes.empty() && digit.stride == 1 && digit.extent % 2 == 0)
        lanes = {{lanes_within(digit.extent), digit.axis, 1}};
    }
  } else {
    context.plan.remarks.against(context.plan.kernel.at, "vectors")("`pass_configs` turns them off");
  }
  const LoopNest nest(loop, lanes, site);
  ir::Block body = nest.body(at, context);
  if (!lanes.empty())
    body = vectorize(body, nest.inner_var(0), lanes[0].extent, at, nest.site(), asynchronous, context);
  return nest.wrap(std::move(body), at);
}

}  // namespace tileweave::lower
