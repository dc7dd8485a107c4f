#include "frontend/write_clock.h"

#include <algorithm>

#include "ir/visit.h"

namespace tileweave::frontend {
namespace {

bool is_in_registers(const ir::Buffer& buffer) {
  return buffer->scope == ir::Scope::Local || buffer->scope == ir::Scope::Fragment;
}

}  // namespace

void WriteClock::note(const ir::Stmt& stmt) {
  const ir::Effects effects = effects_of(stmt);
  if (effects.synchronizes || effects.opaque) memory_at_ = ++now_;
  for (const ir::Access& access : effects.accesses) {
    if (!access.writes()) continue;
    const ir::Buffer storage = storage_of(access.region.buffer);
    (is_in_registers(storage) ? registers_at_[storage->serial] : memory_at_) = ++now_;
  }
}

int64_t WriteClock::written_at(const ir::Buffer& buffer) const {
  if (!is_in_registers(buffer)) return memory_at_;
  const auto found = registers_at_.find(storage_of(buffer)->serial);
  return found == registers_at_.end() ? 0 : found->second;
}

bool WriteClock::may_have_changed(const ir::Expr& value, int64_t since) const {
  return since < now_ && contains(value, [&](const ir::Expr& part) {
           return part->op == ir::Op::Load && std::max(written_at(part->buffer), loop_at_) > since;
         });
}

}  // namespace tileweave::frontend
