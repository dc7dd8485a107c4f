#pragma once

#include <tileweave/builder.h>
#include <tileweave/runtime.h>
#include <tileweave/simulator.h>

// The whole interface: the target `tileweave::tileweave`.
namespace tw {

struct CompileOptions {
  std::string arch = "sm_90";        // `Device::arch` gives a device's own.
  bool fast_math = false;            // Approximate functions and division; denormals are flushed.
  std::vector<std::string> flags{};  // For the CUDA compiler, in nvcc's spelling.
};

/// Needs NVRTC, but no GPU, and may run on many threads at once. Nothing is cached: save the artifact to keep it.
///
/// The code assumes aligned addresses and pitches. A general variant is compiled when a call first breaks that, or when
/// the artifact is saved.
Artifact compile(const Function& function, const CompileOptions& options = {}, Where at = Where::current());

}  // namespace tw
