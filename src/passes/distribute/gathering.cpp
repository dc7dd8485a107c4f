#include "passes/distribute/gathering.h"

namespace tileweave::passes {
namespace {

using ir::Buffer;
using ir::Expr;

Buffer make_partial(const Fold& fold, const Location& at) {
  const Buffer& whole = fold.store().buffer;
  std::vector<int64_t> shape = constants_of(fold.parallel().extents);
  shape[fold.dim] = 1;
  return ir::make_on_chip_buffer(whole->name + "_partial", whole->dtype, ir::Scope::Fragment, shape, at);
}

std::vector<Expr> element_of_partial(const Fold& fold) {
  std::vector<Expr> indices(fold.parallel().vars.begin(), fold.parallel().vars.end());
  indices[fold.dim] = 0;
  return indices;
}

ir::Parallel folding_into(const Buffer& partial, const std::vector<Expr>& element, const Fold& fold,
                          const Location& at) {
  ir::Parallel loop = fold.parallel();
  loop.body = {{at, ir::Store{partial, element, combine(fold.combiner, load(partial, element), fold.store().value)}}};
  return loop;
}

}  // namespace

Gathering::Gathering(const Fold& fold, const Location& at, const analysis::Site& site, const FragmentLayouts& layouts)
    : partial(make_partial(fold, at)),
      element(element_of_partial(fold)),
      loop(at, folding_into(partial, element, fold, at)),
      summary(loop, site),
      layout(summary.choose_layout(layouts)) {}

std::optional<layout::RegisterLayout> Gathering::layout_of(const Buffer& tile, const std::vector<Expr>& indices,
                                                           const analysis::Site& site) const {
  return tile_layout_for(layout, {parallel().vars, indices, site.facts}, constants_of(tile->shape));
}

}  // namespace tileweave::passes
