#include "compiler/call_effects.h"

#include <algorithm>

#include "ir/control.h"
#include "ir/remote_ops.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::compiler {
namespace {

using ir::Buffer;
using ir::Expr;
using ir::Stmt;

/// Follows an address through the variables that are computed from it. `is_source` knows the address itself. Once it
/// has been stored or handed to other code, anything may write through it.
bool is_written_through(const ir::Kernel& kernel, std::set<ir::Var> holders,
                        const std::function<bool(const Stmt&, const Expr&)>& is_source) {
  const auto holds_address = [&](const ir::Var& var) { return var && holders.contains(var); };
  bool escapes = false;
  ir::walk(kernel.body, [&](const Stmt& stmt) {
    const auto is_address = [&](const Expr& part) { return holds_address(part->var) || is_source(stmt, part); };
    bool has_address = false;
    for_each_expr(stmt, [&](const Expr& root) { has_address = has_address || contains(root, is_address); });
    if (!has_address || stmt.is<ir::If>() || stmt.is<ir::Assert>() || stmt.is<ir::Print>()) return;
    if (const auto* let = stmt.as<ir::Let>()) {
      holders.insert(let->var);
    } else {
      escapes = true;
    }
  });
  if (escapes || holders.empty()) return escapes;
  return std::ranges::any_of(effects_of(kernel.body).accesses, [&](const ir::Access& access) {
    return access.writes() && holds_address(storage_of(access.region.buffer)->pointer);
  });
}

bool has_side_effects(const Stmt& stmt) {
  if (const auto* atomic = stmt.as<ir::Atomic>()) {
    return atomic->buffer->scope == ir::Scope::Global && effects_of(stmt).synchronizes;
  }
  return stmt.is<ir::Print>() || stmt.is<ir::Assert>() || stmt.is<ir::ExternCall>() || stmt.is<ir::Wait>() ||
         stmt.is<ir::Transfer>() || is_shmem_call(stmt);
}

}  // namespace

bool may_write_through_address(const ir::Kernel& kernel, const Buffer& tensor) {
  // The other statements that take an address say themselves what they do with it.
  const auto keeps_address = [&](const Stmt& stmt, const Expr& part) {
    return part->op == ir::Op::AddressOf && storage_of(part->buffer) == tensor &&
           (stmt.is<ir::Let>() || stmt.is<ir::Store>());
  };
  return is_written_through(kernel, {}, keeps_address);
}

bool may_write_through(const ir::Kernel& kernel, const ir::Var& pointer) {
  return is_written_through(kernel, {pointer}, [](const Stmt&, const Expr&) { return false; });
}

bool has_side_effects(const ir::Kernel& kernel) {
  const auto is_beyond_arguments = [](const Buffer& buffer) {
    return storage_of(buffer)->pointer || is_rank_table(storage_of(buffer)) || peer_family(buffer);
  };
  return contains(kernel.body, [](const Stmt& stmt) { return has_side_effects(stmt); }) ||
         std::ranges::any_of(buffers_of(kernel.body), is_beyond_arguments);
}

}  // namespace tileweave::compiler
