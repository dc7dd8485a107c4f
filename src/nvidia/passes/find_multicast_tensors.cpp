#include <algorithm>

#include "ir/manual_ops.h"
#include "ir/multimem_ops.h"
#include "ir/remote_ops.h"
#include "ir/visit.h"
#include "nvidia/passes/multicast.h"

namespace tileweave::nvidia {
namespace {

using ir::Block, ir::Buffer, ir::MultimemAccess, ir::MultimemTile, ir::Stmt;

/// Where a multimem call takes its multicast tensor; empty for other statements.
Buffer named_by_call(const Stmt& stmt) {
  if (const auto* tile = stmt.as<MultimemTile>()) return tile->multicast().buffer;
  const auto* access = stmt.as<MultimemAccess>();
  return access != nullptr ? access->run.buffer : Buffer();
}

/// The buffers that `stmt` itself mentions, other than in a place where a multicast tensor may stand.
std::set<Buffer> ordinary_buffers(const Stmt& stmt) {
  const auto* tile = stmt.as<MultimemTile>();
  const auto* tma = stmt.as<ir::TmaCopy>();
  std::set<Buffer> buffers;
  if (tile != nullptr) {
    buffers.insert(tile->own().buffer);
  } else if (!stmt.is<MultimemAccess>() && (tma == nullptr || !tma->is_store() || peer_family(tma->dst.buffer))) {
    return ir::buffers_of({without_blocks(stmt)});
  }
  for_each_expr(stmt, [&](const ir::Expr& root) {
    walk(root, [&](const ir::Expr& part) {
      if (part->buffer) buffers.insert(part->buffer);
    });
  });
  return buffers;
}

}  // namespace

void find_multicast_tensors(ir::Function& function, const std::set<int>& passed, const std::set<int>& may_alias) {
  const auto is_multicast = [&](const Buffer& buffer) {
    return std::ranges::count(function.multicast, storage_of(buffer)) > 0;
  };
  const auto add = [&](const Buffer& buffer, const Location& at) {
    if (std::ranges::count(function.parameters, storage_of(buffer), &ir::Parameter::tensor) == 0)
      throw CompileError(at, "a multicast tensor must be a parameter of the kernel, which `{}` is not", buffer->name);
    if (!is_multicast(buffer)) function.multicast.push_back(storage_of(buffer));
  };
  for (const int index : passed) add(function.parameters.at(index).tensor, function.at);
  for (const ir::Kernel& kernel : function.kernels) {
    ir::walk(kernel.body, [&](const Stmt& stmt) {
      if (const Buffer buffer = named_by_call(stmt)) add(buffer, stmt.location());
    });
  }
  if (function.multicast.empty()) return;

  for (ir::Kernel& kernel : function.kernels) {
    for (const int index : may_alias) {
      if (const Buffer& tensor = function.parameters.at(index).tensor) kernel.may_alias.push_back(tensor);
    }
    kernel.body = ir::rewrite(kernel.body, [&](const Stmt& stmt) -> std::optional<Block> {
      const auto* copy = stmt.as<ir::Copy>();
      if (copy == nullptr || !is_multicast(copy->dst.buffer) || peer_family(copy->dst.buffer)) return std::nullopt;
      return Block{{stmt.location(), MultimemTile{MultimemTile::Kind::Store, copy->src, copy->dst}}};
    });
    ir::walk(kernel.body, [&](const Stmt& stmt) {
      const std::set<Buffer> buffers = ordinary_buffers(stmt);
      const auto misused = std::ranges::find_if(buffers, is_multicast);
      if (misused == buffers.end()) return;
      throw CompileError(
          stmt.location(),
          "`{}` is a multicast tensor, so only the T.multimem calls and copies of tiles into it can use it",
          storage_of(*misused)->name)
          .help("pass this rank's own copy as a further parameter");
    });
  }
}

}  // namespace tileweave::nvidia
