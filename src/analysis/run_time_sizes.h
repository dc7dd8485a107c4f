#pragma once

#include "analysis/compilation_unit.h"

/// Shared buffers whose sizes are expressions of the launch's symbols. They lie one after another behind all the
/// others, so that only their own addresses depend on the call.
namespace tileweave::analysis {

bool has_run_time_size(const ir::Buffer& buffer);

struct RunTimeAllocation {
  std::map<ir::Buffer, ir::Expr> shifts;  // Of each buffer, in bytes from the unit's `shared_bytes`.
  ir::Expr bytes = 0;
};

/// Shared memory must have been allocated.
RunTimeAllocation allocate_at_run_time(const CompilationUnit& unit);

}  // namespace tileweave::analysis
