#include "analysis/site.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::analysis {

using ir::Block;
using ir::Stmt;

namespace {

bool has_jump_out(const Stmt& stmt, bool inside_loop) {
  if (const auto* jump = stmt.as<ir::Jump>()) return !inside_loop || jump->kind == ir::Jump::Kind::Return;
  bool found = false;
  for_each_block(stmt, [&](const Block& block) {
    found = found || std::ranges::any_of(
                         block, [&](const Stmt& nested) { return has_jump_out(nested, inside_loop || is_loop(stmt)); });
  });
  return found;
}

}  // namespace

Site Site::at_start(const CompilationUnit& unit) {
  return Site{.facts = unit.facts, .thread = unit.thread}.narrowed_to(unit.threads());
}

void Site::step_over(const Stmt& stmt) {
  if (const auto* let = stmt.as<ir::Let>()) facts.bind_value(let->var, let->value);
  if (const auto* assumption = stmt.as<ir::Assume>()) facts.assume(assumption->condition);
}

Site Site::inside(const Stmt& stmt, int block) const {
  if (const auto* scope = stmt.as<layout::ThreadScope>()) return narrowed_to(scope->threads);
  Site site = *this;
  if (is_loop(stmt)) ++site.loop_depth;
  if (const auto* branch = stmt.as<ir::If>()) {
    site.facts.assume(block == 0 ? branch->condition : logical_not(branch->condition));
  } else if (const auto* loop = stmt.as<ir::For>()) {
    site.facts.bind_range(loop->var, loop->extent);
  } else if (const auto* parallel = stmt.as<ir::Parallel>()) {
    for (size_t i = 0; i < parallel->vars.size(); ++i) site.facts.bind_range(parallel->vars[i], parallel->extents[i]);
  } else if (const auto* distributed = stmt.as<layout::DistributedLoop>()) {
    const std::vector<int64_t>& shape = distributed->layout.shape();
    for (size_t i = 0; i < shape.size(); ++i) site.facts.bind_range(distributed->vars[i], shape[i]);
  }
  return site;
}

Site Site::narrowed_to(layout::ThreadRange range) const {
  Site site = *this;
  site.threads = range;
  site.facts.bind_interval(thread, {range.begin, range.end() - 1});
  return site;
}

void walk(const Block& block, Site site, const std::function<void(const Stmt&, const Site&)>& visit) {
  for (const Stmt& stmt : block) {
    visit(stmt, site);
    int index = 0;
    for_each_block(stmt, [&](const Block& nested) { walk(nested, site.inside(stmt, index++), visit); });
    site.step_over(stmt);
  }
}

Stmt map_blocks(const Stmt& stmt, const Site& site, const std::function<Block(const Block&, const Site&)>& change) {
  int index = 0;
  return ir::map_blocks(stmt, [&](const Block& nested) { return change(nested, site.inside(stmt, index++)); });
}

Block rewrite(const Block& block, Site site,
              const std::function<std::optional<Block>(const Stmt&, const Site&)>& change) {
  Block result;
  for (const Stmt& stmt : block) {
    if (const std::optional<Block> replacement = change(stmt, site)) {
      append(result, *replacement);
    } else {
      result.push_back(map_blocks(
          stmt, site, [&](const Block& nested, const Site& inner) { return rewrite(nested, inner, change); }));
    }
    site.step_over(stmt);
  }
  return result;
}

bool is_loop(const Stmt& stmt) { return stmt.is<ir::For>() || stmt.is<ir::While>(); }

bool escapes(const Stmt& stmt) { return has_jump_out(stmt, false); }

}  // namespace tileweave::analysis
