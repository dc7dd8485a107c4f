#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "dtype_caster.h"
#include "frontend/ops/row_copy.h"
#include "frontend/ops/tensor_memory.h"
#include "ir_tensor_memory.h"

namespace tileweave::python {

void bind_tensor_memory(nanobind::module_& module) {
  namespace nb = nanobind;
  using namespace frontend;  // NOLINT(google-build-using-namespace)
  nb::enum_<CancelQuery::Kind>(module, "CancelQuery")
      .value("X", CancelQuery::Kind::X)
      .value("Y", CancelQuery::Kind::Y)
      .value("Z", CancelQuery::Kind::Z)
      .value("SUCCEEDED", CancelQuery::Kind::Succeeded);
  nb::class_<BlockScales>(module, "BlockScales").def(nb::init<Operand, Operand, Expr, int, int>());
  module.def("storage_of", &storage_of);
  nb::borrow<nb::class_<Builder>>(nb::type<Builder>())
      .def("allocate_tensor_memory", &allocate_tensor_memory)
      .def("set_tensor_memory_layout", &set_tensor_memory_layout)
      .def("start_gemm", &start_gemm, nb::arg("a"), nb::arg("b"), nb::arg("c"), nb::arg("options"),
           nb::arg("barrier").none(), nb::arg("paired"), nb::arg("scales").none())
      .def("free_tensor_memory", &free_tensor_memory)
      .def("scaled_gemm", &scaled_gemm)
      .def("scaled_gemm_in_tensor_memory", &scaled_gemm_in_tensor_memory, nb::arg("a"), nb::arg("b"), nb::arg("c"),
           nb::arg("options"), nb::arg("barrier").none(), nb::arg("paired"), nb::arg("scales"))
      .def("commit_gemms", &commit_gemms)
      .def("fence_tensor_memory", [](Builder& b, bool after) { b.emit(TensorMemoryFence{after}); })
      .def("transpose_factors", &transpose_factors)
      .def("copy_factors", &copy_factors)
      .def("copy_rows", &copy_rows, nb::arg("tensor"), nb::arg("tile"), nb::arg("column"), nb::arg("rows"),
           nb::arg("barrier").none())
      .def("cancel_cluster", &cancel_cluster)
      .def("query_cancellation", &query_cancellation);
}

}  // namespace tileweave::python
