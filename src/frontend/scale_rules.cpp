#include "frontend/scale_rules.h"

#include <algorithm>
#include <array>

#include "ir/annotations.h"
#include "ir/control.h"

namespace tileweave::frontend {
namespace {

using ir::Buffer;
using ir::Stmt;

CompileError lost(const Stmt& stmt, const std::string& name, const Location& end) {
  return CompileError(stmt.location(), "`{}` is on the chip, and so does not outlast a device collective", name)
      .note(end, "this ends the launch that had it")
      .help("keep it in an \"l2\" buffer, or make it again");
}

void check_level(const Stmt& stmt, const OpenScale& scale) {
  if (scale.level == Level::Cluster && stmt.is_collective()) {
    throw CompileError(stmt.location(), "a tile operation cannot run at the scale of a cluster")
        .help("open T.Scale(\"block\") inside it");
  }
  if (scale.level == Level::Device && !stmt.is<ir::Let>() && !stmt.is<ir::Assert>()) {
    throw CompileError(stmt.location(),
                       "a device scale holds only views, \"l2\" buffers, collectives and copies between tensors")
        .help("end the `with` block first: its views and buffers stay visible");
  }
}

}  // namespace

std::string to_text(Level level) {
  static constexpr std::array kNames{"device", "cta_cluster", "block", "warpgroup", "warp", "thread"};
  return kNames.at(static_cast<size_t>(level));
}

const ScaleRules::Belonging* ScaleRules::find(const Buffer& buffer) const {
  const auto found = belongings_.find(storage_of(buffer));
  return found == belongings_.end() ? nullptr : &found->second;
}

void ScaleRules::end_launch(const ir::Block& body, const ir::Block& kept, const Location& at) {
  const std::set<ir::Var> alive = ir::bound_in(kept);
  for (const ir::Var& var : ir::bound_in(body)) {
    if (!alive.contains(var)) lost_variables_.emplace(var, at);
  }
  ir::walk(body, [&](const Stmt& stmt) {
    if (is_annotation(stmt)) return;
    for (Buffer buffer : ir::buffers_of({without_blocks(stmt)})) {
      if (const Belonging* belonging = find(buffer); belonging != nullptr && belonging->region)
        buffer = belonging->region.buffer;
      if (buffer->scope != ir::Scope::Global) lost_buffers_.emplace(storage_of(buffer), at);
    }
  });
}

void ScaleRules::end_kernel() {
  lost_buffers_.clear();
  lost_variables_.clear();
}

void ScaleRules::check(const Stmt& stmt, const std::vector<OpenScale>& open) const {
  if (is_annotation(stmt) || stmt.is<ir::Scale>()) return;
  if (!open.empty()) check_level(stmt, open.back());
  if (belongings_.empty() && lost_buffers_.empty() && lost_variables_.empty()) return;
  const ir::Block own{without_blocks(stmt)};
  ir::mentions(own, [&](const ir::Var& var) {
    if (lost_variables_.contains(var)) throw lost(stmt, var->name, lost_variables_.at(var));
    return false;
  });
  for (const Buffer& buffer : ir::buffers_of(own)) check_use(buffer, own[0], open);
}

void ScaleRules::check_use(const Buffer& buffer, const Stmt& stmt, const std::vector<OpenScale>& open) const {
  const Belonging* belonging = find(buffer);
  const Buffer storage = storage_of(belonging != nullptr && belonging->region ? belonging->region.buffer : buffer);
  if (lost_buffers_.contains(storage)) throw lost(stmt, buffer->name, lost_buffers_.at(storage));
  if (belonging == nullptr) return;
  const OpenScale& owner = belonging->scale;
  const auto is_like_owner = [&](const OpenScale& scale) { return scale.units == owner.units; };
  if (owner.is_below_block() && std::ranges::none_of(open, is_like_owner)) {
    throw CompileError(stmt.location(), "`{}` belongs to a {}, so it can be used only in a scale of the same {}s",
                       buffer->name, owner.level, owner.level)
        .note(owner.at, "it was made in this scale");
  }
  if (belonging->region && buffer->view_of) {
    throw CompileError(stmt.location(), "`{}` is a unit's part, so it has no other shape and no copy on another rank",
                       buffer->view_of->name)
        .help("reshape first and then cut, or index the whole buffer");
  }
  if (belonging->is_read_only && effects_of(stmt).writes(buffer))
    throw CompileError(stmt.location(), "the units share the replica `{}`, so it is read-only", buffer->name);
}

}  // namespace tileweave::frontend
