#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "bindings.h"
#include "eval/evaluator.h"

namespace tileweave::python {

namespace nb = nanobind;
using namespace nb::literals;

void bind_eval(nb::module_& module) {
  const nb::exception<eval::EvaluationError> error(module, "EvaluationError", PyExc_RuntimeError);
  nb::class_<eval::Tensor>(module, "HostTensor")
      .def(
          "__init__",
          [](eval::Tensor* self, uintptr_t address, std::vector<int64_t> shape, std::vector<int64_t> strides) {
            new (self) eval::Tensor{std::bit_cast<void*>(address), std::move(shape), std::move(strides)};
          },
          "address"_a, "shape"_a, "strides"_a);
  module.def("evaluate", &eval::evaluate, "function"_a, "arguments"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("evaluate_on_ranks", &eval::evaluate_on_ranks, "function"_a, "arguments"_a,
             nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tileweave::python
