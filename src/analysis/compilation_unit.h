#pragma once

#include <map>
#include <set>

#include "analysis/alignment.h"
#include "analysis/switches.h"
#include "arith/facts.h"
#include "ir/function.h"
#include "layout/memory_layout.h"
#include "layout/register_layout.h"
#include "support/remarks.h"

namespace tileweave::analysis {

/// A shared buffer that exists in several copies. The variable `slot` says which of them an access means.
struct Ring {
  int slots = 1;
  ir::Buffer slot;
};

/// How a block shares out its SM's registers.
struct RegisterBudget {
  int blocks_per_sm = 0;  // 0 leaves it to the assembler.
  int at_launch = 0;      // Of every thread.
  int64_t needed = 0;     // By each of the user's threads; an estimate.
  int available = 0;      // To each of them.
  int producer = 0;       // If set, the producer's threads keep this many and give up the rest.

  bool suffices() const { return needed <= available; }
};

/// One statement's place in the schedule of a loop, for `explain`.
struct ScheduledStatement {
  Location at;
  std::string operation;
  int stage = 0;  // How many iterations it runs behind the loop's own; negative if ahead.
};

/// A kernel on its way through the passes, with all that they have decided about it.
/// compiler/unit_text.cpp must list each decision.
struct CompilationUnit {
  const ir::Function* function = nullptr;  // Which the kernel came from.
  ir::Kernel kernel;
  Switches switches;
  Alignment alignment;
  arith::Facts facts;  // True throughout the kernel.

  ir::Var thread;            // The flattened thread index; the body uses no other.
  int producer_threads = 0;  // Launched beyond the user's.
  std::array<ir::Var, 3> hardware_block;
  ir::Block prologue;  // Defines the kernel's block indices from the hardware's.
  ir::Var workers;     // Set if the launched blocks loop over the grid: how many of them there are.

  std::map<ir::Buffer, layout::RegisterLayout> fragment_layouts;
  std::map<ir::Buffer, layout::MemoryLayout> shared_layouts;  // Those that are not row-major.
  std::map<ir::Buffer, Ring> rings;
  std::set<ir::Buffer> landing_buffers;  // Registers that exist so that the load into them can run ahead.
  std::set<ir::Buffer> temporaries;  // The compiler's own; none carries a value from one loop iteration to the next.
  std::set<ir::Buffer> unwritten;    // Fragments and local arrays that may be read where nothing has written them.
  std::set<ir::Buffer> uncleared;    // Those of them whose first use is an update, such as a sum that lacks its clear.

  int staged_tiles = 0;  // That come through shared memory only so that they can be loaded ahead.

  std::map<ir::Buffer, int64_t> shared_offsets;
  int64_t shared_bytes = 0;
  RegisterBudget registers;
  std::vector<std::pair<Location, std::vector<ScheduledStatement>>> schedules;  // Of loops, if remarks are wanted.
  Remarks remarks;  // Kept here, so that those of a strategy that is given up go with it.

  /// The user's threads.
  layout::ThreadRange threads() const { return {0, kernel.thread_count()}; }

  layout::MemoryLayout memory_layout(const ir::Buffer& buffer) const;
  /// From one slot of a shared buffer to the next.
  int64_t slot_bytes(const ir::Buffer& buffer) const;
  /// Of all its slots.
  int64_t storage_bytes(const ir::Buffer& buffer) const;
  /// What a load beyond the edge of `tensor` gives.
  ir::Expr safe_value(const ir::Buffer& tensor) const;

  /// A new temporary; a shared one is swizzled if it can be.
  ir::Buffer add_temporary(std::string name, DType dtype, ir::Scope scope, const std::vector<int64_t>& shape,
                           const Location& at);
};

/// TMA needs this of the shared memory that it reads or writes.
inline constexpr int64_t kSlotAlignment = 128;

}  // namespace tileweave::analysis
