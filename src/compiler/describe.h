#pragma once

#include "analysis/kernel_plan.h"
#include "compiler/report.h"
#include "ir/thread_ir.h"

/// The parts of a report that are read off the finished plan and code, and the way to those.
namespace tileweave::compiler {

/// Is shown each kernel as it was written, as it was planned, and as thread IR.
using KernelListener = std::function<void(const ir::Kernel&, const analysis::KernelPlan&, const ir::ThreadKernel&)>;

/// `lower`, with remarks wanted if there is a listener.
Lowered lower(const ir::Function& function, const Options& options, const KernelListener& listen);

/// The roles and pipelines, and a remark for each machine operation.
void describe_schedule(const analysis::KernelPlan& plan, KernelReport& report);

/// The fragments, and shared memory over time.
void describe_storage(const analysis::KernelPlan& plan, KernelReport& report);

/// The accesses that lanes make to memory. Finds bank conflicts by working out each warp's addresses.
void describe_accesses(const ir::ThreadKernel& kernel, const std::array<int, 3>& block, KernelReport& report);

}  // namespace tileweave::compiler
