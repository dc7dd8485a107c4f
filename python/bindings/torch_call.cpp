#include <dlpack/dlpack.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <span>
#include <vector>

#include "bindings.h"

/// Tells the usual call with torch tensors from those that need care. In Python these checks would cost as much as the
/// launch. torch is reached through its Python objects alone, and is not linked.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

bool is_true(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  const nb::object owned = nb::steal(result);
  return result != Py_False && PyObject_IsTrue(result) != 0;
}

bool holds(const nb::object& predicate) { return is_true(PyObject_CallNoArgs(predicate.ptr())); }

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

  bool has_function_mode() const { return holds(has_function_mode_); }

  /// Whether a tracer, a transform or a dispatch mode expects to see every operation.
  bool intercept_operators() const {
    return holds(dispatch_modes_) || holds(is_jit_tracing_) || holds(has_transforms_) ||
           (has_function_mode() && includes_key_(pre_dispatch_).is(Py_True));
  }

  bool has_dual_level() const { return nb::cast<int>(forward_ad_[level_]) >= 0; }

 private:
  nb::object core_, dispatch_modes_, is_jit_tracing_, has_transforms_, has_function_mode_, includes_key_, pre_dispatch_;
  nb::object forward_ad_;
  nb::str level_{"_current_level"};
};

/// Calls `launch` if the arguments are numbers and dense tensors that autograd is not recording, and `otherwise` if
/// not. The argument at `anchor` must be a tensor. Those at `written` have their versions bumped.
class PlainTorchCall {
 public:
  PlainTorchCall(nb::handle torch, nb::object launch, nb::object otherwise, nb::object numpy_scalar, size_t count,
                 size_t anchor, std::vector<size_t> written, bool simulated)
      : modes_(torch),
        launch_(std::move(launch)),
        otherwise_(std::move(otherwise)),
        numpy_scalar_(std::move(numpy_scalar)),
        count_(count),
        anchor_(anchor),
        written_(std::move(written)),
        device_(simulated ? kDLCPU : kDLCUDA),
        tensor_(torch.attr("Tensor")),
        parameter_(torch.attr("nn").attr("Parameter")),
        is_neg_(tensor_.attr("is_neg")),
        is_grad_enabled_(torch.attr("is_grad_enabled")),
        increment_versions_(torch.attr("_C").attr("_increment_version")),
        disable_overrides_(torch.attr("_C").attr("DisableTorchFunction")),
        view_(find_view_function(tensor_)) {}

  nb::object call(const nb::args& given) const {
    const nb::tuple args = with_python_numbers(given);
    const bool plain = is_plain(args);
    nb::object result = nb::steal(PyObject_Call((plain ? launch_ : otherwise_).ptr(), args.ptr(), nullptr));
    if (!result) throw nb::python_error();
    if (plain && !written_.empty()) increment_versions(args);
    return result;
  }

 private:
  static DLPackDLTensorFromPyObjectNoSync find_view_function(nb::handle tensor_type) {
    const nb::object table = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (!nb::isinstance<nb::capsule>(table)) return nullptr;
    return static_cast<const DLPackExchangeAPI*>(nb::borrow<nb::capsule>(table).data())
        ->dltensor_from_py_object_no_sync;
  }

  bool is_tensor(nb::handle value) const { return is_instance(value, tensor_); }

  /// tvm-ffi would take a NumPy scalar for an array.
  nb::tuple with_python_numbers(const nb::tuple& args) const {
    bool has_scalar = false;
    for (const nb::handle arg : args) has_scalar = has_scalar || is_instance(arg, numpy_scalar_);
    if (!has_scalar) return args;
    nb::list converted;
    for (const nb::handle arg : args)
      converted.append(is_instance(arg, numpy_scalar_) ? arg.attr("item")() : nb::borrow(arg));
    return nb::tuple(converted);
  }

  bool is_plain(const nb::tuple& args) const {
    if (view_ == nullptr || args.size() != count_ || !is_tensor(args[anchor_])) return false;
    if (modes_.intercept_operators() || modes_.has_dual_level()) return false;
    bool has_overrides = modes_.has_function_mode();
    for (const nb::handle arg : args) {
      if (arg.type().is(tensor_) || arg.type().is(parameter_)) continue;
      if (!(is_tensor(arg) ? dispatches_plainly(arg.type()) : is_plain_number(arg))) return false;
      has_overrides = has_overrides || is_tensor(arg);
    }
    if (!has_overrides) return are_plain_tensors(args);
    // Otherwise each question would go through Python, as it does after `torch.set_default_device`.
    const nb::object guard = disable_overrides_();
    guard.attr("__enter__")();
    const bool plain = are_plain_tensors(args);
    guard.attr("__exit__")(nb::none(), nb::none(), nb::none());
    return plain;
  }

  bool dispatches_plainly(nb::handle type) const { return type.attr(dispatch_).is(tensor_.attr(dispatch_)); }

  bool are_plain_tensors(const nb::tuple& args) const {
    bool needs_gradient = false;
    for (const nb::handle arg : args) {
      if (!is_tensor(arg)) continue;
      if (!has_memory(arg) || is_true(PyObject_CallOneArg(is_neg_.ptr(), arg.ptr()))) return false;
      needs_gradient = needs_gradient || is_true(PyObject_GetAttr(arg.ptr(), requires_grad_.ptr()));
    }
    return !needs_gradient || !holds(is_grad_enabled_);
  }

  /// Sparse, meta and zero tensors have none, nor have the wrappers of functorch.
  bool has_memory(nb::handle tensor) const {
    DLTensor view{};  // NOLINT(bugprone-invalid-enum-default-initialization)
    if (view_(tensor.ptr(), &view) != 0) {
      PyErr_Clear();
      return false;
    }
    const std::span shape(view.shape, view.ndim);
    // A view of storage without memory has its offset for an address. The few real ones as low take the slow way.
    constexpr uintptr_t kLowAddresses = uintptr_t{1} << 32;
    const bool is_low = reinterpret_cast<uintptr_t>(view.data) < kLowAddresses;
    return view.device.device_type == device_ && (!is_low || std::ranges::count(shape, 0) > 0);
  }

  void increment_versions(const nb::tuple& args) const {
    nb::list tensors;
    for (const size_t position : written_) {
      if (is_tensor(args[position])) tensors.append(args[position]);
    }
    increment_versions_(tensors);
  }

  TorchModes modes_;
  nb::object launch_, otherwise_, numpy_scalar_;
  size_t count_, anchor_;
  std::vector<size_t> written_;
  DLDeviceType device_;
  nb::object tensor_, parameter_, is_neg_, is_grad_enabled_, increment_versions_, disable_overrides_;
  nb::object requires_grad_ = nb::steal(PyUnicode_InternFromString("requires_grad"));
  nb::object dispatch_ = nb::steal(PyUnicode_InternFromString("__torch_dispatch__"));
  DLPackDLTensorFromPyObjectNoSync view_;
};

}  // namespace

void bind_torch_call(nb::module_& module) {
  nb::class_<TorchModes>(module, "TorchModes")
      .def(nb::init<nb::handle>(), "torch"_a)
      .def("intercept_operators", &TorchModes::intercept_operators)
      .def("has_dual_level", &TorchModes::has_dual_level);
  nb::class_<PlainTorchCall>(module, "PlainTorchCall")
      .def(nb::init<nb::handle, nb::object, nb::object, nb::object, size_t, size_t, std::vector<size_t>, bool>(),
           "torch"_a, "launch"_a, "otherwise"_a, "numpy_scalar"_a, "count"_a, "anchor"_a, "written"_a, "simulated"_a)
      .def("call", &PlainTorchCall::call, nb::sig("def call(self, *args: object) -> object"));
}

}  // namespace tileweave::python
