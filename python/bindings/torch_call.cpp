#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <span>
#include <vector>

#include "bindings.h"
#include "torch_tensors.h"

/// Tells the usual call with torch tensors from those that need care. In Python these checks would cost as much as the
/// launch.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

nb::object owned(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object call_with(const nb::object& function, const nb::tuple& args) {
  return owned(PyObject_Call(function.ptr(), args.ptr(), nullptr));
}

bool holds(const nb::object& predicate) {
  return PyObject_IsTrue(owned(PyObject_CallNoArgs(predicate.ptr())).ptr()) != 0;
}

std::span<PyObject* const> items_of(const nb::tuple& tuple) {
  return {PySequence_Fast_ITEMS(tuple.ptr()), tuple.size()};
}

bool is_instance(nb::handle value, nb::handle type) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0;
}

bool is_plain_number(nb::handle value) {
  if (!PyLong_Check(value.ptr())) return value.is_none() || PyFloat_Check(value.ptr());
  int overflow = 0;
  PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return overflow == 0;
}

/// What torch is doing on the calling thread.
class TorchModes {
 public:
  explicit TorchModes(nb::handle torch)
      : core_(torch.attr("_C")),
        dispatch_modes_(core_.attr("_len_torch_dispatch_stack")),
        is_jit_tracing_(core_.attr("_is_tracing")),
        has_transforms_(core_.attr("_are_functorch_transforms_active")),
        has_function_mode_(core_.attr("_is_torch_function_mode_enabled")),
        includes_key_(core_.attr("_dispatch_tls_is_dispatch_key_included")),
        pre_dispatch_(core_.attr("DispatchKey").attr("PreDispatch")),
        forward_ad_(torch.attr("autograd").attr("forward_ad").attr("__dict__")) {}

  /// Whether a tracer, a transform or a dispatch mode expects to see every operation.
  bool intercept_operators() const {
    return holds(dispatch_modes_) || holds(is_jit_tracing_) || holds(has_transforms_) ||
           (holds(has_function_mode_) && includes_key_(pre_dispatch_).is(Py_True));
  }

  bool has_dual_level() const { return PyLong_AsLong(PyDict_GetItem(forward_ad_.ptr(), level_.ptr())) >= 0; }

 private:
  nb::object core_, dispatch_modes_, is_jit_tracing_, has_transforms_, has_function_mode_, includes_key_, pre_dispatch_;
  nb::object forward_ad_;
  nb::object level_ = nb::steal(PyUnicode_InternFromString("_current_level"));
};

/// Calls `launch` if the arguments are numbers and dense tensors that autograd is not recording, and `otherwise` if
/// not. The argument at `anchor` must be a tensor. Those at `written` have their versions bumped.
class PlainTorchCall {
 public:
  PlainTorchCall(nb::handle torch, const TorchTensors& tensors, nb::object launch, nb::object otherwise,
                 nb::object numpy_scalar, size_t count, size_t anchor, std::vector<size_t> written, bool simulated)
      : modes_(torch),
        tensors_(tensors),
        launch_(std::move(launch)),
        otherwise_(std::move(otherwise)),
        numpy_scalar_(std::move(numpy_scalar)),
        tensor_type_(torch.attr("Tensor")),
        is_grad_enabled_(torch.attr("is_grad_enabled")),
        count_(count),
        anchor_(anchor),
        written_(std::move(written)),
        device_(simulated ? kDLCPU : kDLCUDA) {}

  nb::object call(const nb::args& given) const {
    const nb::tuple args = with_python_numbers(given);
    if (!is_plain(items_of(args))) return call_with(otherwise_, args);
    nb::object result = call_with(launch_, args);
    for (const size_t position : written_) {
      if (const nb::handle arg = items_of(args)[position]; is_tensor(arg)) tensors_.bump_version(arg);
    }
    return result;
  }

 private:
  bool is_tensor(nb::handle value) const { return is_instance(value, tensor_type_); }

  bool dispatches_plainly(nb::handle type) const {
    return type.is(tensor_type_) || type.attr(dispatch_).is(plain_dispatch_);
  }

  /// tvm-ffi would take a NumPy scalar for an array.
  nb::tuple with_python_numbers(const nb::tuple& args) const {
    const auto is_scalar = [&](nb::handle arg) { return is_instance(arg, numpy_scalar_); };
    if (std::ranges::none_of(items_of(args), is_scalar)) return args;
    nb::list converted;
    for (const nb::handle arg : args) converted.append(is_scalar(arg) ? arg.attr("item")() : nb::borrow(arg));
    return nb::tuple(converted);
  }

  bool is_plain(std::span<PyObject* const> args) const {
    if (args.size() != count_ || !is_tensor(args[anchor_])) return false;
    if (modes_.intercept_operators() || modes_.has_dual_level()) return false;
    return std::ranges::all_of(args, [&](nb::handle arg) {
      if (!is_tensor(arg)) return is_plain_number(arg);
      return dispatches_plainly(arg.type()) && tensors_.is_plain(arg, device_) &&
             !(tensors_.requires_grad(arg) && holds(is_grad_enabled_));
    });
  }

  TorchModes modes_;
  TorchTensors tensors_;
  nb::object launch_, otherwise_, numpy_scalar_, tensor_type_, is_grad_enabled_;
  nb::object dispatch_ = nb::steal(PyUnicode_InternFromString("__torch_dispatch__"));
  nb::object plain_dispatch_ = tensor_type_.attr(dispatch_);
  size_t count_, anchor_;
  std::vector<size_t> written_;
  DLDeviceType device_;
};

}  // namespace

void bind_torch_call(nb::module_& module) {
  nb::class_<TorchModes>(module, "TorchModes")
      .def(nb::init<nb::handle>(), "torch"_a)
      .def("intercept_operators", &TorchModes::intercept_operators)
      .def("has_dual_level", &TorchModes::has_dual_level);
  nb::class_<TorchTensors>(module, "TorchTensors").def_static("find", &TorchTensors::find, "torch"_a);
  nb::class_<PlainTorchCall>(module, "PlainTorchCall")
      .def(nb::init<nb::handle, const TorchTensors&, nb::object, nb::object, nb::object, size_t, size_t,
                    std::vector<size_t>, bool>(),
           "torch"_a, "tensors"_a, "launch"_a, "otherwise"_a, "numpy_scalar"_a, "count"_a, "anchor"_a, "written"_a,
           "simulated"_a)
      .def("call", &PlainTorchCall::call, nb::sig("def call(self, *args: object) -> object"));
}

}  // namespace tileweave::python
