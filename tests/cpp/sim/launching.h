#pragma once

#include <string>
#include <vector>

#include "nvidia/codegen/nvrtc.h"
#include "sim/simulator.h"

namespace tileweave::sim {

/// An image whose one kernel is called `kernel`.
inline plan::ModuleImage compiled(const std::string& source) {
  return {.arch = "sm_90a", .ptx = codegen::compile_cuda({source, "sm_90a", false}).ptx, .kernels = {{"kernel"}}};
}

/// Launches a kernel whose one argument is the address of `data`.
inline void launch_on(Simulator& simulator, const plan::ModuleImage& image, std::vector<uint32_t>& data,
                      runtime::LaunchRequest request) {
  void* address = data.data();
  void* const arguments[] = {&address};
  const runtime::MemorySpan memory[] = {{"data", data.data(), data.size() * sizeof(uint32_t)}};
  request.arguments = arguments;
  request.memory = memory;
  simulator.load(image)->launch(request);
}

/// The report with which `action` fails, or "" if it does not.
template <class Action>
std::string report_of(const Action& action) {
  try {
    action();
  } catch (const SimulationError& error) {
    return error.what();
  }
  return "";
}

}  // namespace tileweave::sim
