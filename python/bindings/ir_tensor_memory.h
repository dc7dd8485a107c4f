#pragma once

#include <nanobind/nanobind.h>

namespace tileweave::python {

/// The builder's methods for Blackwell's own operations.
void bind_tensor_memory(nanobind::module_& module);

}  // namespace tileweave::python
