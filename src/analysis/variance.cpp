#include "analysis/variance.h"

#include <algorithm>

#include "analysis/site.h"
#include "ir/control.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"

namespace tileweave::analysis {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

namespace {

struct Ranges {
  std::set<layout::ThreadRange> reading, writing;
};

void note_ranges(const Block& block, layout::ThreadRange threads, std::map<Buffer, Ranges>& ranges) {
  for (const Stmt& stmt : block) {
    for (const ir::Access& access : effects_of(without_blocks(stmt)).accesses) {
      Ranges& found = ranges[storage_of(access.region.buffer)];
      if (access.reads()) found.reading.insert(threads);
      if (access.writes()) found.writing.insert(threads);
    }
    const auto* scope = stmt.as<layout::ThreadScope>();
    for_each_block(
        stmt, [&](const Block& nested) { note_ranges(nested, scope != nullptr ? scope->threads : threads, ranges); });
  }
}

std::set<Buffer> seen_across_ranges(const CompilationUnit& unit) {
  std::map<Buffer, Ranges> ranges;
  note_ranges(unit.kernel.body, unit.threads(), ranges);
  std::set<Buffer> buffers;
  for (const auto& [buffer, found] : ranges) {
    for (const layout::ThreadRange& writers : found.writing) {
      for (const layout::ThreadRange& readers : found.reading) {
        if (writers.overlaps(readers) && !writers.contains(readers)) buffers.insert(buffer);
      }
    }
  }
  return buffers;
}

}  // namespace

Variance::Variance(const CompilationUnit& unit, std::function<bool(const Buffer&)> source_varies,
                   std::set<Buffer> alike)
    : source_varies_(std::move(source_varies)),
      alike_(std::move(alike)),
      vars_{unit.thread},
      seen_across_ranges_(seen_across_ranges(unit)) {
  settle(unit.kernel.body);
}

void Variance::settle(const Block& body) {
  size_t known = 0;
  while (known != vars_.size() + locals_.size()) {
    known = vars_.size() + locals_.size();
    propagate(body, {});
  }
}

Variance Variance::and_with(const ir::Var& var, const Block& body) const {
  Variance wider = *this;
  wider.vars_.insert(var);
  wider.settle(body);
  return wider;
}

Variance Variance::among_threads(const CompilationUnit& unit, std::set<Buffer> alike) {
  return {unit, [](const Buffer&) { return false; }, std::move(alike)};
}

bool Variance::varies(const Buffer& buffer) const {
  const Buffer& storage = storage_of(buffer);
  return locals_.contains(storage) || source_varies_(storage) ||
         mentions(buffer, [&](const ir::Var& var) { return vars_.contains(var); });
}

bool Variance::varies(const Expr& expr) const {
  return contains(expr, [&](const Expr& part) {
    return (part->var && vars_.contains(part->var)) || (part->buffer && varies(part->buffer));
  });
}

bool Variance::has_divergent_jump(const Block& block) const {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    if (is_loop(stmt) || !escapes(stmt)) return false;
    bool found = diverges(stmt);
    for_each_block(stmt, [&](const Block& nested) { found = found || has_divergent_jump(nested); });
    return found;
  });
}

bool Variance::diverges(const Stmt& stmt) const {
  if (const auto* branch = stmt.as<ir::If>()) return varies(branch->condition);
  if (const auto* loop = stmt.as<ir::For>()) return varies(loop->extent) || has_divergent_jump(loop->body);
  if (const auto* loop = stmt.as<ir::While>()) return varies(loop->condition) || has_divergent_jump(loop->body);
  return stmt.is_collective() || stmt.is<layout::ThreadScope>();
}

void Variance::propagate(const Block& block, Flow flow) {
  for (const Stmt& stmt : block) {
    bool operands_vary = false;
    for_each_expr(stmt, [&](const Expr& expr) { operands_vary = operands_vary || varies(expr); });
    const bool is_plain = stmt.is<ir::Let>() || stmt.is<ir::Store>() || stmt.is<ir::For>();
    const bool splits = diverges(stmt);
    if (operands_vary || splits || !is_plain) {
      for (const ir::Var& var : bindings_of(stmt)) vars_.insert(var);
    }
    if (operands_vary || flow.diverged || !is_plain) {
      ir::Effects effects;
      stmt.declare_effects(effects);
      for (const ir::Access& access : effects.accesses) {
        const Buffer& storage = storage_of(access.region.buffer);
        // Scalar code writes each thread's own copy of a fragment.
        const bool is_private = storage->scope == ir::Scope::Local ||
                                (storage->scope == ir::Scope::Fragment && stmt.is<ir::Store>() && !flow.parallel);
        // What a whole range computes alike is the same to all who read it there.
        const bool is_alike =
            is_plain && !operands_vary && !flow.diverged_in_range && !seen_across_ranges_.contains(storage);
        if (access.writes() && is_private && !is_alike && !alike_.contains(storage)) locals_.insert(storage);
      }
    }
    if (is_return(stmt) && flow.diverged) returns_diverge_ = true;
    const Flow inner{.diverged = flow.diverged || splits,
                     .diverged_in_range = (flow.diverged_in_range || splits) && !stmt.is<layout::ThreadScope>(),
                     .parallel = flow.parallel || stmt.is_collective()};
    for_each_block(stmt, [&](const Block& nested) { propagate(nested, inner); });
  }
}

}  // namespace tileweave::analysis
