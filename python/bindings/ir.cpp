#include "bindings.h"

namespace tileweave::python {

void bind_ir(nanobind::module_& /*module*/) {}

}  // namespace tileweave::python
