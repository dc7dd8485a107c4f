#pragma once

#include <nanobind/nanobind.h>

/// The parts of `tileweave._core`. They convert arguments and hold no logic.
namespace tileweave::python {

void bind_ir(nanobind::module_& module);
void bind_compiler(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);

}  // namespace tileweave::python
