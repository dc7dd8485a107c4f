#include "compiler/compile.h"

#include <algorithm>
#include <charconv>

#include "compiler/initial_unit.h"
#include "compiler/launches.h"
#include "compiler/line_info.h"
#include "compiler/missing_libraries.h"
#include "compiler/plan_builder.h"
#include "compiler/strict_bounds.h"
#include "ir/annotations.h"
#include "ir/printer.h"
#include "ir/tile_ops.h"
#include "ir/verifier.h"
#include "ir/visit.h"
#include "nvidia/codegen/cuda_emitter.h"
#include "nvidia/codegen/local_paths.h"
#include "nvidia/codegen/nvrtc.h"
#include "nvidia/codegen/nvshmem_bridge.h"

namespace tileweave::compiler {
namespace {

plan::KernelInfo describe(const analysis::CompilationUnit& unit) {
  plan::KernelInfo info;
  for (const auto& [buffer, offset] : unit.shared_offsets)
    info.shared_buffers.push_back({buffer->name, offset, unit.storage_bytes(buffer)});
  return info;
}

/// NVRTC's complaint, which only extern code should be able to cause, with the user's lines for those of the table.
CompileError at_users_lines(const CompileError& error, const plan::ModuleImage& image) {
  const std::string marker = format("{}(", plan::kSourceTableFile);
  std::string message = error.message();
  Location first;
  for (size_t start = message.find(marker); start != std::string::npos; start = message.find(marker, start + 1)) {
    size_t line = 0;
    const char* const end = std::from_chars(&message[start + marker.size()], message.data() + message.size(), line).ptr;
    if (line == 0 || line > image.source_table.size() || *end != ')') continue;
    const Location& at = image.source_table[line - 1].at;
    if (!first && std::string_view(end).starts_with("): error")) first = at;
    message.replace(start, end + 1 - &message[start], to_text(at));
  }
  return {first, "{}", message};
}

codegen::NvrtcResult run_nvrtc(const codegen::NvrtcRequest& request, const ir::Function& function,
                               const plan::ModuleImage& image) {
  try {
    return codegen::compile_cuda(request);
  } catch (const CompileError& error) {
    const bool has_lines = error.message().find(plan::kSourceTableFile) != std::string::npos;
    blame_missing_library(function, has_lines ? at_users_lines(error, image) : error);
    if (!has_lines) throw;
    throw at_users_lines(error, image);
  }
}

/// A call anywhere in a kernel makes ptxas serialise its wgmmas, and linking makes it ignore setmaxnreg.
bool inlines_nvshmem(const ir::Function& function, const Options& options) {
  return !options.nvshmem_headers.empty() && target::Target::named(options.arch).has.wgmma &&
         std::ranges::any_of(function.kernels, [](const ir::Kernel& kernel) {
           return ir::contains(kernel.body, [](const ir::Stmt& stmt) { return stmt.is<ir::Gemm>(); });
         });
}

bool is_linked(const ir::Function& function, const Options& options) {
  return options.assemble && options.shmem_library && !inlines_nvshmem(function, options);
}

Compiled compile_once(const ir::Function& function, const Options& options) {
  auto [artifact, text, timelines] = lower(function, options);
  const bool names_users_files = options.line_info && options.assemble;
  if (names_users_files) text = with_users_lines(text, artifact.image);
  if (options.postprocess) {
    // Changed text no longer matches the table of locations.
    if (std::string changed = options.postprocess(artifact.source); changed != artifact.source) {
      text = artifact.source = std::move(changed);
    }
  }
  StepTimer timer(options);
  const bool links = is_linked(function, options);
  codegen::NvrtcRequest request{
      std::move(text), artifact.image.arch, options.assemble, options.switches.fast_math, options.flags, links};
  request.keeps_folders = names_users_files;
  if (inlines_nvshmem(function, options)) request = with_nvshmem_inlined(std::move(request), options.nvshmem_headers);
  codegen::NvrtcResult result = run_nvrtc(request, function, artifact.image);
  timer.finish("nvrtc");
  if (links) {
    result.cubin = codegen::link_cubin(result.cubin, options.libraries, artifact.image.arch);
    timer.finish("link");
  }
  artifact.image.ptx = std::move(result.ptx);
  artifact.image.cubin = std::move(result.cubin);
  return {std::move(artifact), std::move(result.log)};
}

constexpr int kFullOptimization = 3;

/// How a compile steers clear of the faults of ptxas.
struct Caution {
  codegen::Disguise disguise = codegen::Disguise::None;
  int level = kFullOptimization;

  /// Respelling costs least. Less optimisation is for spills, and for extern code, which we cannot respell.
  bool raise_against(codegen::AssemblerFault fault) {
    using enum codegen::Disguise;
    if (fault != codegen::AssemblerFault::WrongHalfSpilled && disguise < Comparisons) {
      disguise = disguise == None ? Extrema : Comparisons;
      return true;
    }
    level = level == kFullOptimization ? 1 : level - 1;
    return level >= 0;
  }

  Options applied_to(Options options) const {
    options.disguise = disguise;
    if (level != kFullOptimization) options.flags.push_back(format("--ptxas-options=-O{}", level));
    return options;
  }
};

}  // namespace

Lowered lower(const ir::Function& recorded, const Options& options, const KernelListener& listen) {
  const target::Target& named = target::Target::named(options.arch);
  const target::Target& target = is_linked(recorded, options) ? named.for_linking() : named;
  StepTimer timer(options);
  ir::verify_annotated(recorded);
  timer.finish("verify", [&] { return to_text(recorded); });
  ir::Function function = expanded(recorded, timer);
  if (options.strict_bounds && !options.assemble) function = with_strict_bounds(std::move(function));

  // The passes do not see the timeline's parameter, so they decide as they would without it.
  ir::Function called = function;
  const ir::Var timeline = options.timeline.blocks > 0 ? ir::make_var("timeline", kHandle) : ir::Var();
  if (timeline) called.parameters.push_back({.scalar = timeline});
  std::vector<lower::TimelineLayout> timelines;
  PlanBuilder builder(called, options.outputs, options.host_mapped);
  plan::ModuleImage image{.arch = std::string(target.arch)};
  std::vector<ir::ThreadKernel> kernels;
  std::vector<std::string> names;
  const auto start_of = [&](const ir::Kernel& kernel) {
    analysis::CompilationUnit start = initial_unit(function, kernel, options);
    if (is_linked(recorded, options)) start.switches.warp_specialization = false;
    start.remarks.wanted = static_cast<bool>(listen);
    return start;
  };
  for (auto& [kernel, unit] : schedule_launches(function.kernels, start_of, target, timer)) {
    std::optional<lower::TimelineRecorder> recorder;
    if (timeline) recorder.emplace(unit, options.timeline, timeline, static_cast<int>(kernels.size()));
    const lower::Libraries libraries{options.shmem_library, !options.assemble, options.check_nans};
    lower::LoweredKernel lowered = lower::lower_kernel(unit, target, libraries, recorder ? &*recorder : nullptr);
    if (recorder) timelines.push_back(recorder->layout());
    lowered.kernel.name = function.name;
    names.push_back(kernel.name);
    if (listen) listen(kernel, unit, lowered.kernel);
    builder.add_launch(kernel, unit, lowered);
    image.kernels.push_back(describe(unit));
    kernels.push_back(std::move(lowered.kernel));
    timer.finish("lower", [&] { return to_text(kernels.back().body); });
  }

  const std::string line_file = format("{}{}", codegen::kWorkingDirectory, plan::kSourceTableFile);
  codegen::CudaSource source = codegen::emit_cuda(kernels, {target.capability, line_file, options.disguise, names});
  plan::LaunchPlan launch_plan = std::move(builder).finish();
  if (timeline) launch_plan.parameters[function.parameters.size()].written = true;
  launch_plan.shmem.through_library = options.shmem_library;
  launch_plan.variant = {options.general_variant, options.may_alias, options.multicast};
  launch_plan.multimem_instructions = options.multimem_instructions;
  for (size_t i = 0; i < kernels.size(); ++i) image.kernels[i].name = source.entry_names[i];
  for (const codegen::EmittedStatement& statement : source.statements)
    image.source_table.push_back({statement.at, statement.shared_buffers});
  for (const codegen::EmittedAssertion& assertion : source.assertions)
    launch_plan.assertions.push_back({assertion.message, assertion.at});
  timer.finish("emit", [&] { return source.text; });
  return {{std::move(launch_plan), std::move(image), std::move(source.text)},
          std::move(source.annotated_text),
          std::move(timelines)};
}

Compiled compile(const ir::Function& function, const Options& options) {
  const int capability = target::Target::named(options.arch).capability;
  for (Caution caution;;) {
    Compiled compiled = compile_once(function, caution.applied_to(options));
    const plan::ModuleImage& image = compiled.artifact.image;
    if (caution.disguise != codegen::Disguise::Elements && codegen::may_confuse_words(image.ptx, capability)) {
      caution.disguise = codegen::Disguise::Elements;
      continue;
    }
    const auto fault = codegen::find_assembler_fault(image.ptx, image.cubin, capability, caution.level > 0);
    if (!fault) return compiled;
    if (!caution.raise_against(*fault)) break;
  }
  throw CompileError(function.at, "{} makes wrong machine code for this kernel, however it is written",
                     codegen::nvrtc_identity())
      .help("use another version of NVRTC");
}

}  // namespace tileweave::compiler
