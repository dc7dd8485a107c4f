#include "frontend/written_schedule.h"

#include <algorithm>
#include <optional>

#include "ir/control.h"
#include "ir/thread_ops.h"
#include "ir/visit.h"

namespace tileweave::frontend {
namespace {

using ir::Block;
using ir::Expr;
using ir::Stmt;

class ThreadCheck {
 public:
  ThreadCheck(const WrittenSchedule& schedule, const ir::Kernel& kernel) : schedule_(schedule), kernel_(kernel) {
    for (const auto& [stmt, name] : schedule.names) {
      const auto role = schedule.roles.find(name);
      if (role == schedule.roles.end()) continue;
      const auto [first, count] = role->second;
      if (count == kernel.thread_count() && count == kernel.threads[0]) shifts_[stmt.identity()] = first;
    }
  }

  /// With a `shift`, the schedule has as many threads run `block` as the kernel does, and only numbers them from there.
  void run(const Block& block, bool in_parallel, std::optional<int> outer_shift) const {
    for (const Stmt& stmt : block) {
      const auto named = shifts_.find(stmt.identity());
      const std::optional<int> shift = named != shifts_.end() ? named->second : outer_shift;
      const bool is_per_thread = !in_parallel && !stmt.is_collective();
      const Stmt own = without_blocks(stmt);
      if (meets_other_roles(own) || sees_index(own, shift) || (!shift && sees_count(own, is_per_thread))) {
        throw CompileError(stmt.location(),
                           "this depends on which threads run it, but the kernel's written schedule is not followed")
            .note(schedule_.at, "the compiler makes its own schedule in place of this one")
            .help("use tile operations and T.Parallel, or give warps their roles with T.ws");
      }
      for_each_block(stmt, [&](const Block& nested) { run(nested, !is_per_thread, shift); });
    }
  }

 private:
  static bool meets_other_roles(const Stmt& stmt) {
    if (stmt.is<ir::WarpExchange>() || stmt.is<ir::LaunchDependency>()) return false;
    return stmt.is<ir::ExternCall>() || effects_of(stmt).synchronizes;
  }

  static bool sees_count(const Stmt& stmt, bool is_per_thread) {
    const auto* store = stmt.as<ir::Store>();
    const bool updates = stmt.is<ir::Atomic>() || (store != nullptr && store->buffer->scope != ir::Scope::Local &&
                                                   effects_of(stmt).reads(store->buffer));
    return stmt.is<ir::WarpExchange>() || (is_per_thread && updates);
  }

  /// A remainder by a divisor of the shift hides it.
  bool sees_index(const Stmt& stmt, std::optional<int> shift) const {
    if (shift == 0) return false;
    const auto without_remainder = [&](const Expr& part) {
      if (!shift || part->op != ir::Op::FloorMod || part->args[0]->var != kernel_.thread_index[0]) return part;
      const int64_t divisor = as_int(part->args[1]).value_or(0);
      return divisor > 0 && *shift % divisor == 0 ? ir::int_constant(part->type, 0) : part;
    };
    return ir::mentions(ir::transform({stmt}, without_remainder),
                        [&](const ir::Var& var) { return std::ranges::count(kernel_.thread_index, var) > 0; });
  }

  const WrittenSchedule& schedule_;
  const ir::Kernel& kernel_;
  std::map<const void*, int> shifts_;  // By the identity of a statement.
};

}  // namespace

void WrittenSchedule::check(const ir::Kernel& kernel) const {
  if (at) ThreadCheck(*this, kernel).run(kernel.body, false, std::nullopt);
}

}  // namespace tileweave::frontend
