#pragma once

#include <nanobind/nanobind.h>

namespace tileweave::sim {
struct Options;
}
namespace tileweave::runtime {
struct Platform;
}

/// The parts of `tileweave._core`. They convert arguments and hold no logic.
namespace tileweave::python {

void bind_ir(nanobind::module_& module);
void bind_builder(nanobind::module_& module);
void bind_manual_scheduling(nanobind::module_& module);
void bind_compiler(nanobind::module_& module);
void bind_ir_text(nanobind::module_& module);
void bind_report(nanobind::module_& module);
void bind_eval(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);
void bind_torch_call(nanobind::module_& module);
void bind_remote(nanobind::module_& module);
void bind_scales(nanobind::module_& module);
void bind_dist(nanobind::module_& module);
void bind_raw_kernel(nanobind::module_& module);

/// The simulator as it is configured now, or the machine's GPUs.
runtime::Platform platform(bool simulated);
sim::Options simulator_options();

}  // namespace tileweave::python
