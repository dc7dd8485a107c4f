#include "frontend/write_clock.h"

#include <algorithm>

#include "ir/visit.h"

namespace tileweave::ir {
namespace {

bool is_in_registers(const Buffer& buffer) { return buffer->scope == Scope::Local || buffer->scope == Scope::Fragment; }

}  // namespace

void WriteClock::note(const Stmt& stmt) {
  const Effects effects = effects_of(stmt);
  if (effects.synchronizes || effects.opaque) memory_at_ = ++now_;
  for (const Access& access : effects.accesses) {
    if (!access.writes()) continue;
    const Buffer storage = storage_of(access.region.buffer);
    (is_in_registers(storage) ? registers_at_[storage->serial] : memory_at_) = ++now_;
  }
}

int64_t WriteClock::written_at(const Buffer& buffer) const {
  if (!is_in_registers(buffer)) return memory_at_;
  const auto found = registers_at_.find(storage_of(buffer)->serial);
  return found == registers_at_.end() ? 0 : found->second;
}

bool WriteClock::may_have_changed(const Expr& value, int64_t since) const {
  return since < now_ && contains(value, [&](const Expr& part) {
           return part->op == Op::Load && std::max(written_at(part->buffer), loop_at_) > since;
         });
}

}  // namespace tileweave::ir
