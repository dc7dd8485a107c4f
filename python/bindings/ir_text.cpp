#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/pass_runner.h"
#include "compiler/stable_text.h"
#include "compiler/unit_text.h"
#include "ir/parser.h"

namespace tileweave::python {

void bind_ir_text(nanobind::module_& module) {
  using namespace nanobind::literals;
  module.def("parse_function", &ir::parse_function, "text"_a, "file"_a);
  module.def("stable_text", &compiler::stable_text);
  module.def("run_passes_on_text", &compiler::run_passes_on_text, "text"_a, "file"_a, "passes"_a);
  module.def("pass_names", [] {
    std::vector<std::string> names;
    for (const compiler::Pass& pass : compiler::all_passes()) names.emplace_back(pass.name);
    return names;
  });
}

}  // namespace tileweave::python
