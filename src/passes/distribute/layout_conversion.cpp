#include "passes/distribute/layout_conversion.h"

#include "analysis/liveness.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/distribute/loop_forms.h"

namespace tileweave::passes {

using ir::Block;
using ir::Buffer;
using ir::Stmt;

namespace {

Stmt transfer(const Buffer& from, const Buffer& to, const layout::RegisterLayout& layout, const analysis::Site& site,
              const Location& at) {
  const std::vector<ir::Var> vars = make_loop_vars(from->shape.size());
  const std::vector<ir::Expr> element(vars.begin(), vars.end());
  Block body{{at, ir::Store{to, element, load(from, element)}}};
  if (to->scope == ir::Scope::Shared && layout.replicas() > 1)
    body = {{at, ir::If{layout.is_first_replica(site.thread), body}}};
  const Stmt loop(at, layout::DistributedLoop{vars, layout, body});
  TW_INVARIANT(site.threads.contains(layout.threads()));
  return layout.threads() == site.threads ? loop : Stmt(at, layout::ThreadScope{layout.threads(), {loop}});
}

}  // namespace

LayoutConversion::LayoutConversion(analysis::CompilationUnit& unit, const std::set<Buffer>& fragments, const Stmt& user,
                                   const analysis::Site& site) {
  const Location& at = user.location();
  for (const Buffer& fragment : fragments) {
    const layout::RegisterLayout& layout = unit.fragment_layouts.at(fragment);
    const Buffer shared =
        unit.add_temporary(fragment->name + "_exchange", fragment->dtype, ir::Scope::Shared, layout.shape(), at);
    stand_ins_.emplace(fragment, shared);
    unit.remarks.add(Remark::Kind::Inserted, at,
                     "layout conversion: `{}` goes through {} bytes of shared memory, since the threads that need its "
                     "elements here do not hold them",
                     fragment->name, unit.storage_bytes(shared));
    if (!analysis::overwrites(user, fragment)) before_.push_back(transfer(fragment, shared, layout, site, at));
    if (effects_of(user).writes(fragment)) after_.push_back(transfer(shared, fragment, layout, site, at));
  }
}

Block LayoutConversion::around(const Stmt& user) const {
  Block block = before_;
  block.push_back(user);
  append(block, after_);
  return block;
}

}  // namespace tileweave::passes
