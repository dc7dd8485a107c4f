#include <algorithm>

#include "analysis/liveness.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "passes/passes.h"

namespace tileweave::passes {
namespace {

using layout::ThreadRange;

struct Usage {
  std::set<ThreadRange> collective, scalar;
  std::set<Buffer> names;  // The storage and its views.
  bool repacked = false;   // A view cuts it into elements of another size.
  bool temporary = true;   // Its value never outlasts an iteration of a parallel loop.

  /// Whether no one range can keep it in registers. Disjoint ranges each get a fragment of their own.
  bool needs_shared_memory() const {
    for (const ThreadRange& range : collective) {
      for (const ThreadRange& other : collective) {
        if (range != other && range.overlaps(other)) return true;
      }
    }
    const auto is_foreign = [&](const ThreadRange& range) {
      return !collective.contains(range) && (collective.size() > 1 || !range.contains(*collective.begin()));
    };
    return !collective.empty() && (repacked || std::ranges::any_of(scalar, is_foreign));
  }
};

/// Whether `stmt` uses `buffer` as each iteration's own `buffer[0]`, if it reads it at all.
bool is_temporary_in(const Stmt& stmt, const Buffer& buffer) {
  if (!analysis::is_cell(buffer)) return false;
  if (const auto* loop = stmt.as<ir::Parallel>()) return !analysis::reads_before_storing(loop->body, buffer);
  return !stmt.is_collective() && !effects_of(stmt).reads(buffer);
}

void note_usage(const Block& block, const Site& site, std::map<Buffer, Usage>& usages) {
  for (const Stmt& stmt : block) {
    const Stmt own = stmt.is_collective() ? stmt : without_blocks(stmt);
    for (const Buffer& buffer : ir::buffers_of({own})) {
      if (buffer->scope != Scope::Fragment) continue;
      const Buffer& storage = storage_of(buffer);
      Usage& usage = usages[storage];
      (stmt.is_collective() ? usage.collective : usage.scalar).insert(site.threads);
      usage.names.insert({storage, buffer});
      usage.repacked = usage.repacked || buffer->dtype.bits() != storage->dtype.bits();
      usage.temporary = usage.temporary && is_temporary_in(own, buffer);
    }
    if (stmt.is_collective()) continue;
    for_each_block(stmt, [&](const Block& nested) {
      note_usage(nested, stmt.is<layout::ThreadScope>() ? site.inside(stmt) : site, usages);
    });
  }
}

/// A storage comes before its views, having been made before them.
void add_replacements(const Usage& usage, Scope scope, std::map<Buffer, Buffer>& replacements) {
  for (const Buffer& buffer : usage.names) {
    ir::BufferNode node = *buffer;
    node.scope = scope;
    node.internal = true;
    if (node.view_of) node.view_of = replacements.at(node.view_of);
    replacements[buffer] = make_buffer(std::move(node));
  }
}

}  // namespace

void localize_fragments(CompilationUnit& unit, const Setup& /*setup*/) {
  std::map<Buffer, Usage> usages;
  note_usage(unit.kernel.body, Site::at_start(unit), usages);

  std::map<Buffer, Buffer> moved;
  std::map<ThreadRange, std::map<Buffer, Buffer>> by_range;
  for (const auto& [storage, usage] : usages) {
    if (usage.collective.empty() || usage.temporary) {
      add_replacements(usage, Scope::Local, moved);
    } else if (usage.needs_shared_memory()) {
      unit.remarks.add(
          Remark::Kind::Missed, storage->declared_at, "`{}` lives in shared memory, since {}", storage->name,
          usage.repacked ? "a view cuts it into elements of another size" : "different ranges of threads use it");
      add_replacements(usage, Scope::Shared, moved);
    } else if (usage.collective.size() > 1) {
      for (const ThreadRange& range : usage.collective) add_replacements(usage, Scope::Fragment, by_range[range]);
    }
  }
  if (!moved.empty()) unit.kernel.body = replace_buffers(unit.kernel.body, moved);
  if (by_range.empty()) return;
  unit.kernel.body = ir::rewrite(unit.kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
    const auto* scope = stmt.as<layout::ThreadScope>();
    if (scope == nullptr) return std::nullopt;
    return ir::replace_buffers({stmt}, by_range[scope->threads]);
  });
}

}  // namespace tileweave::passes
