#include <algorithm>

#include "ir/control.h"
#include "ir/visit.h"
#include "passes/distribute/loop_forms.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

std::optional<Block> as_loops(const Stmt& stmt, const Site& site) {
  const Location& at = stmt.location();
  if (const auto* fill = stmt.as<ir::Fill>()) return Block{fill_as_loop(*fill, at, site)};
  if (const auto* reduce = stmt.as<ir::Reduce>()) return Block{reduce_as_fold(*reduce, at)};
  const auto* copy = stmt.as<ir::Copy>();
  if (copy == nullptr) return std::nullopt;
  const std::set<Buffer> buffers = ir::buffers_of({stmt});
  const auto is_fragment = [](const Buffer& buffer) { return buffer->scope == Scope::Fragment; };
  const bool is_on_chip = copy->src.buffer->scope == Scope::Shared && copy->dst.buffer->scope == Scope::Shared;
  if (!is_on_chip && std::ranges::none_of(buffers, is_fragment)) return std::nullopt;
  return Block{copy_as_loop(*copy, at, site)};
}

/// Indices into the storage, in terms of loop variables rather than names for parts of them.
std::vector<Expr> resolved_indices(const Buffer& buffer, std::vector<Expr> indices, const Site& site) {
  if (buffer->view_of) {
    indices = layout::row_major_indices(constants_of(buffer->view_of->shape),
                                        layout::row_major_offset(constants_of(buffer->shape), indices));
  }
  for (Expr& index : indices) index = site.facts.simplify(index);
  return indices;
}

Stmt resolve_own_accesses(const Stmt& stmt, const Site& site) {
  Stmt resolved = map_exprs(stmt, [&](const Expr& root) {
    return transform(root, [&](const Expr& expr) {
      if (!expr->buffer || expr->buffer->scope != Scope::Fragment) return expr;
      const std::vector<Expr> indices = resolved_indices(expr->buffer, expr->args, site);
      if (expr->op == ir::Op::AddressOf) return address_of(storage_of(expr->buffer), indices);
      return reinterpret(expr->type, load(storage_of(expr->buffer), indices));
    });
  });
  const auto* store = resolved.as<ir::Store>();
  if (store == nullptr || store->buffer->scope != Scope::Fragment) return resolved;
  const Buffer& storage = storage_of(store->buffer);
  return {stmt.location(), ir::Store{storage, resolved_indices(store->buffer, store->indices, site),
                                     reinterpret(storage->dtype, store->value)}};
}

Block resolve_fragment_accesses(const Block& block, Site site) {
  Block result;
  for (const Stmt& stmt : block) {
    result.push_back(map_blocks(resolve_own_accesses(stmt, site), site, resolve_fragment_accesses));
    site.step_over(stmt);
  }
  return result;
}

}  // namespace

void expand_tile_ops(CompilationUnit& unit, const Setup& /*setup*/) {
  const Site start = Site::at_start(unit);
  Block& body = unit.kernel.body;
  body = rewrite(body, start, as_loops);
  body = rewrite(body, start, [](const Stmt& stmt, const Site& site) {
    return stmt.is<ir::Parallel>() ? std::optional(with_constant_extents(stmt, site)) : std::nullopt;
  });
  body = resolve_fragment_accesses(body, start);
}

}  // namespace tileweave::passes
