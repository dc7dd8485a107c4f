#include "torch_tensors.h"

#include <dlfcn.h>

#include <algorithm>
#include <span>

namespace tileweave::python {
namespace {

namespace nb = nanobind;

template <class Function>
bool look_up(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  return function != nullptr;
}

}  // namespace

std::optional<TorchTensors> TorchTensors::find(nb::handle torch) {
  const nb::object exchange = nb::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", nb::none());
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr || !nb::isinstance<nb::capsule>(exchange)) return std::nullopt;

  TorchTensors tensors;
  const auto* table = static_cast<const DLPackExchangeAPI*>(nb::borrow<nb::capsule>(exchange).data());
  tensors.view_ = table->dltensor_from_py_object_no_sync;
  const bool is_complete =
      tensors.view_ != nullptr && look_up(library, "_ZN2at6native6is_negERKNS_6TensorE", tensors.is_neg_) &&
      look_up(library, "_ZN2at6native12is_inferenceERKNS_6TensorE", tensors.is_inference_) &&
      look_up(library, "_ZNK3c1010TensorImpl13requires_gradEv", tensors.requires_grad_) &&
      look_up(library, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE", tensors.bump_version_);
  const nb::object sample = torch.attr("Tensor")();
  const bool has_layout =
      reinterpret_cast<uintptr_t>(unwrapped(sample).implementation) == nb::cast<uintptr_t>(sample.attr("_cdata"));
  return is_complete && has_layout ? std::optional(tensors) : std::nullopt;
}

const TorchTensors::Tensor& TorchTensors::unwrapped(nb::handle tensor) {
  struct Wrapper {
    PyObject head;
    Tensor tensor;
  };
  return reinterpret_cast<const Wrapper*>(tensor.ptr())->tensor;
}

bool TorchTensors::is_plain(nb::handle tensor, DLDeviceType device) const {
  DLTensor view{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  // Sparse, meta and zero tensors have no memory, nor have the wrappers of functorch.
  if (view_(tensor.ptr(), &view) != 0) {
    PyErr_Clear();
    return false;
  }
  // A view of freed storage has its offset for an address. The few real ones as low are only looked at more closely.
  constexpr uintptr_t kLowAddresses = uintptr_t{1} << 32;
  const bool has_memory = reinterpret_cast<uintptr_t>(view.data) >= kLowAddresses ||
                          std::ranges::count(std::span(view.shape, view.ndim), 0) > 0;
  return has_memory && view.device.device_type == device && !is_neg_(unwrapped(tensor));
}

bool TorchTensors::requires_grad(nb::handle tensor) const { return requires_grad_(unwrapped(tensor).implementation); }

void TorchTensors::bump_version(nb::handle tensor) const {
  if (!is_inference_(unwrapped(tensor))) bump_version_(unwrapped(tensor));
}

}  // namespace tileweave::python
