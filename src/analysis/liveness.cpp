#include "analysis/liveness.h"

#include <algorithm>

#include "analysis/manual.h"
#include "ir/async_ops.h"
#include "ir/channel.h"
#include "ir/control.h"
#include "ir/tile_ops.h"
#include "ir/visit.h"
#include "layout/distributed_ops.h"
#include "support/math.h"

namespace tileweave::analysis {

using ir::Block;
using ir::Buffer;
using ir::Expr;
using ir::Stmt;

namespace {

bool stores_everywhere(const std::vector<ir::Var>& vars, const std::vector<int64_t>& extents, const Block& body,
                       const Buffer& buffer) {
  const auto covers = [&](const Stmt& stmt) {
    if (const auto* branch = stmt.as<ir::If>()) {
      return stores_everywhere(vars, extents, branch->then, buffer) &&
             stores_everywhere(vars, extents, branch->otherwise, buffer);
    }
    if (const auto* loop = stmt.as<ir::For>(); loop != nullptr && as_int(loop->extent) > 0) {
      auto [all_vars, all_extents] = std::pair(vars, extents);
      all_vars.push_back(loop->var);
      all_extents.push_back(loop->extent->int_value);
      return stores_everywhere(all_vars, all_extents, loop->body, buffer);
    }
    const auto* store = stmt.as<ir::Store>();
    if (store == nullptr || store->buffer != buffer) return false;
    std::set<ir::Var> used;
    for (size_t axis = 0; axis < buffer->shape.size(); ++axis) {
      const Expr& size = buffer->shape[axis];
      if (is_int(size, 1)) continue;
      const auto var = std::ranges::find(vars, store->indices[axis]->var);
      if (var == vars.end() || !is_int(size, extents[var - vars.begin()]) || !used.insert(*var).second) return false;
    }
    return true;
  };
  return std::ranges::none_of(body, escapes) && std::ranges::any_of(body, covers);
}

bool is_zero(const Expr& value) {
  return value->op == ir::Op::Cast ? is_zero(value->args[0]) : equal(value, ir::constant(value->type, 0));
}

class LifetimeScan {
 public:
  LifetimeScan(const CompilationUnit& unit, ir::Scope scope) : unit_(unit), scope_(scope) { scan(unit.kernel.body); }

  std::map<Buffer, Lifetime> result() && { return std::move(lifetimes_); }

 private:
  void scan(const Block& block) {
    for (const Stmt& stmt : block) {
      const int first = ++position_;
      if (!stmt.is_collective()) for_each_block(stmt, [&](const Block& nested) { scan(nested); });
      for (const Buffer& buffer : storages(stmt.is_collective() ? stmt : without_blocks(stmt)))
        extend(buffer, {first, first});
      if (is_loop(stmt)) extend_over_loop(stmt, {first, position_});
      // Other threads run on meanwhile, so positions say nothing about what happens at the same time.
      if (stmt.is<layout::ThreadScope>() && scope_ == ir::Scope::Shared) {
        for (const Buffer& buffer : storages(stmt)) extend(buffer, kForever);
      }
    }
  }

  void extend_over_loop(const Stmt& loop, Lifetime span) {
    for_each_block(loop, [&](const Block& body) {
      std::map<Buffer, const Stmt*> first_uses;  // Among the statements that every iteration reaches.
      for (const Stmt& stmt : body) {
        for (const ir::Access& access : effects_of(stmt).accesses)
          first_uses.emplace(storage_of(access.region.buffer), &stmt);
        if (escapes(stmt)) break;
      }
      for (const Buffer& buffer : storages(loop)) {
        if (unit_.temporaries.contains(buffer)) continue;
        const bool starts_afresh = first_uses.contains(buffer) && lifetimes_[buffer].first > span.first &&
                                   !unit_.rings.contains(buffer) && overwrites(*first_uses.at(buffer), buffer);
        if (!starts_afresh) extend(buffer, span);
      }
    });
  }

  std::set<Buffer> storages(const Stmt& stmt) const {
    std::set<Buffer> found;
    for (const ir::Access& access : effects_of(stmt).accesses) {
      if (access.region.buffer->scope == scope_) found.insert(storage_of(access.region.buffer));
    }
    for (const Buffer& buffer : ir::buffers_of({stmt})) {
      if (buffer->scope == scope_) found.insert(storage_of(buffer));
    }
    return found;
  }

  void extend(const Buffer& buffer, Lifetime span) {
    Lifetime& lifetime = lifetimes_.try_emplace(buffer, span).first->second;
    lifetime = {std::min(lifetime.first, span.first), std::max(lifetime.last, span.last)};
  }

  const CompilationUnit& unit_;
  ir::Scope scope_;
  int position_ = 0;
  std::map<Buffer, Lifetime> lifetimes_;
};

}  // namespace

Block statements_by_position(const Block& body) {
  Block statements;
  for (const Stmt& stmt : body) {
    statements.push_back(stmt);
    if (!stmt.is_collective())
      for_each_block(stmt, [&](const Block& nested) { append(statements, statements_by_position(nested)); });
  }
  return statements;
}

std::map<Buffer, Lifetime> lifetimes(const CompilationUnit& unit, ir::Scope scope) {
  std::map<Buffer, Lifetime> result = LifetimeScan(unit, scope).result();
  if (scope == ir::Scope::Shared) {
    for (const Buffer& buffer : manually_timed_buffers(unit.kernel.body)) result[buffer] = kForever;
    // The user's threads cannot tell when two other roles are done with what passes between them.
    for (const Stmt& stmt : unit.kernel.body) {
      if (!stmt.is<ir::Roles>()) continue;
      for (const ir::ChannelRef& channel : stmt.as<ir::Roles>()->channels) {
        if (channel->consumer == 0) continue;
        for (const Buffer& buffer : channel->buffers) result[buffer] = kForever;
      }
    }
  }
  for (const Buffer& buffer : addressed_buffers(unit.kernel.body)) {
    if (buffer->scope == scope) result[buffer] = kForever;
  }
  return result;
}

bool overwrites(const Stmt& stmt, const Buffer& buffer) {
  const ir::Effects effects = effects_of(stmt);
  if (!stmt.is_collective() || effects.reads(buffer)) return false;
  if (const auto* assembly = stmt.as<ir::AssembleTile>()) return assembly->tile == buffer;
  if (const auto* loop = stmt.as<layout::DistributedLoop>()) {
    return stores_everywhere(loop->vars, loop->layout.shape(), loop->body, buffer);
  }
  if (const auto* loop = stmt.as<ir::Parallel>()) {
    const bool is_static = std::all_of(loop->extents.begin(), loop->extents.end(), ir::as_int);
    return is_static && stores_everywhere(loop->vars, constants_of(loop->extents), loop->body, buffer);
  }
  return std::ranges::any_of(effects.accesses, [&](const ir::Access& access) {
    return access.region.buffer == buffer && access.region.is_whole();
  });
}

bool only_clears(const Stmt& stmt, const Buffer& buffer, const Site& site) {
  if (!overwrites(stmt, buffer)) return false;
  if (const auto* fill = stmt.as<ir::Fill>()) return is_zero(fill->value);
  const auto* loop = stmt.as<ir::Parallel>();
  if (loop == nullptr) return false;
  bool clears = true;
  walk(loop->body, site.inside(stmt), [&](const Stmt& nested, const Site& here) {
    const auto* store = nested.as<ir::Store>();
    clears = clears && (nested.is<ir::Let>() ||
                        (store != nullptr && store->buffer == buffer && is_zero(here.facts.simplify(store->value))));
  });
  return clears;
}

bool is_cell(const Buffer& buffer) {
  return !buffer->view_of && std::ranges::all_of(buffer->shape, [](const Expr& size) { return is_int(size, 1); });
}

bool reads_before_storing(const Block& block, const Buffer& cell) {
  for (const Stmt& stmt : block) {
    bool reads = effects_of(without_blocks(stmt)).reads(cell);
    for_each_block(stmt, [&](const Block& nested) { reads = reads || reads_before_storing(nested, cell); });
    if (reads) return true;
    if (stores_everywhere({}, {}, {stmt}, cell)) return false;
  }
  return false;
}

std::set<Buffer> addressed_buffers(const Block& block) {
  std::set<Buffer> addressed;
  ir::walk(block, [&](const Stmt& stmt) {
    for_each_expr(stmt, [&](const Expr& root) {
      walk(root, [&](const Expr& expr) {
        if (expr->op == ir::Op::AddressOf) addressed.insert(storage_of(expr->buffer));
      });
    });
  });
  return addressed;
}

std::set<Buffer> exposed_buffers(const Block& block) {
  std::set<Buffer> exposed = addressed_buffers(block);
  for (const Buffer& buffer : buffers_of(block)) {
    if (buffer->view_of) exposed.insert(buffer->view_of);
  }
  return exposed;
}

int64_t estimate_registers(const CompilationUnit& unit) {
  std::map<Buffer, Lifetime> live = lifetimes(unit, ir::Scope::Fragment);
  live.merge(lifetimes(unit, ir::Scope::Local));
  const auto registers = [&](const Buffer& buffer) {
    const auto layout = unit.fragment_layouts.find(buffer);
    const bool is_spread = layout != unit.fragment_layouts.end();
    return ceil_div(buffer->dtype.bytes(is_spread ? layout->second.registers() : product(constants_of(buffer->shape))),
                    4);
  };
  // A statement's results can take the registers of what it reads for the last time, so count between statements.
  std::map<int, int64_t> changes;
  for (const auto& [buffer, lifetime] : live) {
    changes[lifetime.first] += registers(buffer);
    changes[lifetime.last] -= registers(buffer);
  }
  int64_t held = 0;
  int64_t peak = 0;
  for (const auto& [position, change] : changes) {
    held += change;
    peak = std::max(peak, held);
  }
  constexpr int64_t kAllowance = 32;
  return peak + kAllowance;
}

}  // namespace tileweave::analysis
