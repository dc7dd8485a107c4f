#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "analysis/switches.h"
#include "ir/function.h"
#include "ir/thread_ir.h"
#include "nvidia/codegen/assembler_faults.h"
#include "nvidia/codegen/linker.h"
#include "nvidia/lower/timeline.h"
#include "plan/launch_plan.h"

namespace tileweave::analysis {
struct CompilationUnit;
}

namespace tileweave::compiler {

/// Called after each pass with its name, the time it took and, if `Options::dump_ir` is set, the IR that it left.
using PassObserver = std::function<void(const std::string& pass, double seconds, const std::string& ir)>;

struct Options {
  std::string arch = "sm_90";  // "sm_80", "sm_90", "sm_90a" and so on.
  bool assemble = true;        // Otherwise the code is for the simulator alone, which needs only PTX.
  std::vector<int> outputs;    // The parameters that a call allocates and returns, in that order; not negative.
  std::set<int> host_mapped;   // The input tensors that a call passes in the host's pinned memory.
  /// Assume nothing about the alignment of the arguments.
  bool general_variant = false;
  /// The parameters that may overlap any other, as if `T.annotate_restrict_buffers` named them.
  std::set<int> may_alias;
  /// The parameters that a call passes multicast tensors for, although no multimem call uses them.
  std::set<int> multicast;
  /// Use `multimem` instructions on multicast tensors, and not loops over the ranks' copies.
  bool multimem_instructions = false;
  /// Have the SHMEM family call the functions of support/shmem_library.h, which for a GPU are in `libraries`.
  bool shmem_library = false;
  codegen::DeviceLibraries libraries;
  /// If set, NVSHMEM's headers in this folder may be inlined instead, which takes seconds.
  std::string nvshmem_headers;

  analysis::Switches switches;
  std::vector<std::string> flags;                        // For the CUDA compiler, in nvcc's spelling.
  codegen::Disguise disguise = codegen::Disguise::None;  // `compile` takes more where the assembler needs it.

  /// The code names the user's files and lines, folders included, for NVIDIA's tools. Only if it is assembled.
  bool line_info = false;
  /// If it asks for blocks, the function gets a last parameter, the address at which they record their timelines.
  lower::TimelineRequest timeline;
  /// For the simulator alone: see nvidia/lower/nan_checks.h and compiler/strict_bounds.h.
  bool check_nans = false, strict_bounds = false;

  /// May change the CUDA text before it is compiled.
  std::function<std::string(const std::string& source)> postprocess;
  PassObserver observer;
  bool dump_ir = false;
  bool verify_passes = false;  // Run the verifier after each. For tests of the compiler.
};

/// A function as CUDA text and a launch plan: all of a compile that is tileweave's own work.
struct Lowered {
  plan::Artifact artifact;  // Without PTX or cubin.
  std::string annotated_source;
  std::vector<lower::TimelineLayout> timelines;  // Of each kernel, if they were asked for.
};

struct Compiled {
  plan::Artifact artifact;
  std::string log;  // The CUDA compiler's.
};

/// Is shown each kernel once expanded, as the passes left it, and as thread IR. They then also make remarks.
using KernelListener =
    std::function<void(const ir::Kernel&, const analysis::CompilationUnit&, const ir::ThreadKernel&)>;

/// Both throw `CompileError` if the function has no meaning or does not fit the target. They may run on many threads
/// at once, and need no GPU.
Lowered lower(const ir::Function& recorded, const Options& options, const KernelListener& listen = {});
Compiled compile(const ir::Function& function, const Options& options);

}  // namespace tileweave::compiler
