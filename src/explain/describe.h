#pragma once

#include "analysis/compilation_unit.h"
#include "explain/report.h"
#include "ir/thread_ir.h"

/// The parts of a report that are read off the finished unit and its thread IR.
namespace tileweave::explain {

/// The roles and pipelines, and a remark for each machine operation.
void describe_schedule(const analysis::CompilationUnit& unit, KernelReport& report);

/// The fragments, and shared memory over time.
void describe_storage(const analysis::CompilationUnit& unit, KernelReport& report);

/// The accesses that lanes make to memory. Finds bank conflicts by working out each warp's addresses.
void describe_accesses(const ir::ThreadKernel& kernel, const std::array<int, 3>& block, KernelReport& report);

}  // namespace tileweave::explain
