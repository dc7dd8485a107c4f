#include "explain/report.h"

#include <algorithm>

#include "explain/describe.h"
#include "ir/tensor_memory_ops.h"
#include "ir/visit.h"
#include "nvidia/ops/cell_ops.h"
#include "nvidia/ops/machine_ops.h"
#include "nvidia/ops/manual_ops.h"
#include "target/occupancy.h"

namespace tileweave::explain {
namespace {

std::vector<Location> lines_of(const ir::Kernel& kernel) {
  std::vector<Location> lines{kernel.at};
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) { lines.push_back(stmt.location()); });
  for (const ir::Buffer& buffer : ir::buffers_of(kernel.body)) {
    if (buffer->scope != ir::Scope::Global) lines.push_back(buffer->declared_at);
  }
  return lines;
}

void describe_resources(const target::Target& target, KernelReport& report) {
  const codegen::AssemblerAccount& assembled = report.assembled;
  const target::Occupancy resident = occupancy(target.limits, report.threads, assembled.registers, report.shared_bytes);
  report.blocks_per_sm = resident.blocks;
  report.blocks_limited_by = resident.limited_by;

  const auto missed = [&](std::string text, std::string help) {
    report.remarks.push_back({Remark::Kind::Missed, report.at, std::move(text), std::move(help)});
  };
  if (assembled.spill_bytes > 0) {
    missed(format("registers spill: the code stores {} bytes a thread to local memory", assembled.spill_bytes),
           "use smaller fragments or more threads");
  } else if (assembled.stack_bytes > 0) {
    missed(format("each thread keeps {} bytes in local memory", assembled.stack_bytes),
           "if an array is indexed by a loop's variable, unroll that loop with T.unroll");
  }
  if (!assembled.why_wgmma_is_serial.empty())
    missed(format("the assembler runs each wgmma alone, {}", assembled.why_wgmma_is_serial), "");
}

std::vector<std::string> instructions_of(const ir::Kernel& kernel, const std::vector<MemoryAccess>& accesses) {
  std::set<std::string> found;
  ir::walk(kernel.body, [&](const ir::Stmt& stmt) {
    if (const auto* gemm = stmt.as<nvidia::TensorGemm>()) found.insert(gemm->tiling.is_wgmma() ? "wgmma" : "mma.sync");
    if (stmt.is<nvidia::CellGemm>() || stmt.is<ir::TensorMemoryGemm>()) found.insert("tcgen05");
    if (stmt.is<nvidia::ChannelLoad>() || stmt.is<nvidia::TmaStore>() || stmt.is<nvidia::BoxedTmaCopy>())
      found.insert("tma");
  });
  for (const MemoryAccess& access : accesses) {
    if (access.instruction == "cp.async" || access.instruction.ends_with("matrix")) found.insert(access.instruction);
  }
  return {found.begin(), found.end()};
}

/// Passes repeat statements, and with them their remarks.
std::vector<Remark> distinct(const std::vector<Remark>& remarks) {
  std::vector<Remark> kept;
  for (const Remark& remark : remarks) {
    const auto same = [&](const Remark& other) { return other.text == remark.text && other.at == remark.at; };
    if (std::ranges::none_of(kept, same)) kept.push_back(remark);
  }
  std::stable_sort(kept.begin(), kept.end(), [](const Remark& a, const Remark& b) { return a.kind < b.kind; });
  return kept;
}

}  // namespace

Report explain(const ir::Function& function, compiler::Options options, std::optional<std::string> log) {
  options.assemble = true;
  if (!log) log = compile(function, options).log;
  const target::Target& target = target::Target::named(options.arch);
  Report report{function.name, std::string(target.arch), function.at};
  for (const auto& [tensor, scalar] : function.parameters) {
    report.parameters.push_back(tensor ? format("{}: {}[{}]", tensor->name, tensor->dtype, join(tensor->shape))
                                       : format("{}: {}", scalar->name, scalar->type));
  }
  const auto listen = [&](const ir::Kernel& source, const analysis::CompilationUnit& unit,
                          const ir::ThreadKernel& code) {
    KernelReport& kernel = report.kernels.emplace_back(KernelReport{
        .at = source.at, .lines = lines_of(source), .threads = code.threads, .remarks = unit.remarks.list});
    for (const ir::Expr& extent : source.grid) kernel.grid.push_back(to_text(extent));
    std::array<int, 3> block = unit.kernel.threads;
    block[0] += unit.producer_threads;
    describe_schedule(unit, kernel);
    describe_storage(unit, kernel);
    describe_accesses(code, block, kernel);
    kernel.instructions = instructions_of(unit.kernel, kernel.accesses);
    kernel.shared_bytes = unit.shared_bytes;
    kernel.shared_limit = target.limits.shared_bytes;
  };
  const compiler::Lowered lowered = compiler::lower(function, options, listen);
  for (size_t i = 0; i < report.kernels.size(); ++i) {
    KernelReport& kernel = report.kernels[i];
    kernel.assembled = codegen::read_assembler_log(*log, lowered.artifact.image.kernels[i].name);
    describe_resources(target, kernel);
    kernel.remarks = distinct(kernel.remarks);
  }
  return report;
}

}  // namespace tileweave::explain
