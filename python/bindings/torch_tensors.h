#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <optional>

namespace tileweave::python {

/// What a call needs of torch's tensors, through functions that the loaded libtorch exports. Their Python methods would
/// take as long as the rest of the call, and torch is not there to link with when tileweave is built.
class TorchTensors {
 public:
  /// Nothing if this torch lacks one of the functions, or lays out its Python objects otherwise.
  static std::optional<TorchTensors> find(nanobind::handle torch);

  /// Whether the tensor's values are just what its memory on such a device holds.
  bool is_plain(nanobind::handle tensor, DLDeviceType device) const;
  bool requires_grad(nanobind::handle tensor) const;
  void bump_version(nanobind::handle tensor) const;

 private:
  /// An `at::Tensor`.
  struct Tensor {
    const void* implementation;
  };

  static const Tensor& unwrapped(nanobind::handle tensor);

  DLPackDLTensorFromPyObjectNoSync view_ = nullptr;
  bool (*is_neg_)(const Tensor&) = nullptr;
  bool (*is_inference_)(const Tensor&) = nullptr;
  bool (*requires_grad_)(const void* implementation) = nullptr;
  void (*bump_version_)(const Tensor&) = nullptr;
};

}  // namespace tileweave::python
