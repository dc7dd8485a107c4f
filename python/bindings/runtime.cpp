#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <unistd.h>

#include <mutex>

#include "bindings.h"
#include "ffi/entry_points.h"
#include "ffi/signature.h"
#include "runtime/cuda_device.h"
#include "sim/simulator.h"

namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using runtime::Launcher;

/// Runs Python's signal handlers. If one raises, the exception stays pending.
bool interrupted() {
  // Only the main thread runs handlers, and Python ends any other that asks for the GIL while it shuts down.
  if (gettid() != getpid()) return false;
  const nb::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

void warn(const std::string& text) {
  const nb::gil_scoped_acquire gil;
  // A filter may turn the warning into an exception, which stays pending like that of a signal handler.
  if (PyErr_WarnFormat(PyExc_RuntimeWarning, 1, "%s", text.c_str()) != 0) throw sim::Interrupted();
}

/// To Python's stream, so that the text keeps its place among the program's own, and shows in a notebook.
void print(const std::string& text) {
  const nb::gil_scoped_acquire gil;
  PySys_FormatStdout("%s", text.c_str());
}

/// The simulator on which every kernel of this process runs.
class CurrentSimulator {
 public:
  static CurrentSimulator& instance() {
    static auto* const current = new CurrentSimulator;
    return *current;
  }

  void configure(uint64_t seed, bool check_races, int multiprocessors, bool recalls_launches, bool check_nans) {
    const std::scoped_lock lock(mutex_);
    options_.seed = seed;
    options_.check_races = check_races;
    options_.multiprocessors = multiprocessors;
    options_.recalls_launches = recalls_launches;
    options_.check_nans = check_nans;
    device_.reset();
  }

  sim::Options options() {
    const std::scoped_lock lock(mutex_);
    return options_;
  }

  std::shared_ptr<sim::Simulator> device() {
    const std::scoped_lock lock(mutex_);
    if (!device_) device_ = sim::make_simulator(options_);
    return device_;
  }

 private:
  std::mutex mutex_;
  sim::Options options_{.interrupted = interrupted, .warn = warn, .print = print};
  std::shared_ptr<sim::Simulator> device_;
};

/// A callback that may be copied, called and dropped without the GIL.
Launcher::VariantSource variant_source(nb::callable callable) {
  const std::shared_ptr<PyObject> held(callable.release().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return [held](const plan::Variant& wanted) -> plan::ArtifactPtr {
    const nb::gil_scoped_acquire gil;
    try {
      const nb::object found = nb::handle(held.get())(nb::cast(wanted, nb::rv_policy::copy));
      return found.is_none() ? nullptr : std::make_shared<const plan::Artifact>(nb::cast<const plan::Artifact&>(found));
    } catch (nb::python_error& error) {
      error.restore();
      throw ffi::CallerErrorPending();
    }
  };
}

TVMFFIAny interruptible_call(Launcher& launcher, std::span<const TVMFFIAny> arguments) {
  try {
    return ffi::call(launcher, arguments);
  } catch (const sim::Interrupted&) {
    throw ffi::CallerErrorPending();
  }
}

/// Handles of the functions `call` and `result_layouts`, which the caller must pass to `adopt_function`.
std::pair<uintptr_t, uintptr_t> entry_points(const plan::Artifact& artifact, bool simulated,
                                             nb::callable find_variant) {
  const auto launcher = std::make_shared<Launcher>(std::make_shared<const plan::Artifact>(artifact),
                                                   platform(simulated), variant_source(std::move(find_variant)));
  ffi::Object call = ffi::make_function(launcher, interruptible_call);
  ffi::Object layouts = ffi::make_function(launcher, ffi::result_layouts);
  return {reinterpret_cast<uintptr_t>(call.release()), reinterpret_cast<uintptr_t>(layouts.release())};
}

/// Returns the handle that it is given, as a function: a result is the only way into tvm-ffi's Python classes.
int adopt_function(void* /*self*/, const TVMFFIAny* arguments, int32_t /*count*/, TVMFFIAny* result) {
  *result = arguments[0];
  result->type_index = kTVMFFIFunction;
  return 0;
}

/// `array`'s memory, as writable elements of a type that its own library need not be able to export.
nb::ndarray<nb::array_api> retyped(const nb::object& array, const std::string& dtype) {
  const auto view = nb::cast<nb::ndarray<nb::ro>>(array, false);
  const DLDataType type = ffi::to_dlpack(parse_dtype(dtype).value());
  const std::vector<size_t> shape(view.shape_ptr(), view.shape_ptr() + view.ndim());
  return {const_cast<void*>(view.data()),    shape.size(), shape.data(), array, view.stride_ptr(),
          {type.code, type.bits, type.lanes}};
}

/// The flags of the tensor in a DLPack capsule, which stays unused. Before DLPack 1.0 there were none.
uint64_t dlpack_flags(const nb::capsule& capsule) {
  const bool is_versioned = PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0;
  return is_versioned ? static_cast<const DLManagedTensorVersioned*>(capsule.data())->flags : 0;
}

runtime::Stream to_stream(uintptr_t handle) { return reinterpret_cast<runtime::Stream>(handle); }

}  // namespace

runtime::Platform platform(bool simulated) {
  if (!simulated) return runtime::cuda_platform();
  return {.device = [](int /*index*/) { return CurrentSimulator::instance().device(); }};
}

sim::Options simulator_options() { return CurrentSimulator::instance().options(); }

void bind_runtime(nb::module_& module) {
  module.def("entry_points", entry_points, "artifact"_a, "simulated"_a, "find_variant"_a);
  module.def("adopt_function_address", [] { return reinterpret_cast<uintptr_t>(&adopt_function); });
  module.def("signature", [](const plan::Artifact& artifact, bool simulated) {
    return ffi::signature_json(artifact.plan, platform(simulated).memory);
  });
  module.def("retyped", retyped);
  module.def("dlpack_flags", dlpack_flags);
  module.def(
      "order_streams",
      [](int gpu, uintptr_t earlier, uintptr_t later) {
        runtime::order_streams(gpu, to_stream(earlier), to_stream(later));
      },
      "gpu"_a, "earlier"_a, "later"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def(
      "synchronize_stream",
      [](int gpu, uintptr_t stream) {
        const auto device = platform(false).device(gpu);
        // Work that is captured has not begun, and waiting would spoil the graph.
        if (!device->is_capturing(to_stream(stream))) device->synchronize(to_stream(stream));
      },
      "gpu"_a, "stream"_a, nb::call_guard<nb::gil_scoped_release>());
  module.def("expose_to_simulator", [](const std::string& name, uintptr_t base, size_t bytes) {
    CurrentSimulator::instance().device()->expose({name, reinterpret_cast<void*>(base), bytes});
  });
  module.def("withdraw_from_simulator",
             [](uintptr_t base) { CurrentSimulator::instance().device()->withdraw(reinterpret_cast<void*>(base)); });
  module.def(
      "configure_simulator",
      [](uint64_t seed, bool check_races, int multiprocessors, bool recalls_launches, bool check_nans) {
        CurrentSimulator::instance().configure(seed, check_races, multiprocessors, recalls_launches, check_nans);
      },
      "seed"_a, "check_races"_a, "multiprocessors"_a, "recalls_launches"_a = false, "check_nans"_a = false);

  nb::class_<runtime::GpuInfo>(module, "Gpu")
      .def_ro("index", &runtime::GpuInfo::index)
      .def_ro("name", &runtime::GpuInfo::name)
      .def_ro("major", &runtime::GpuInfo::major)
      .def_ro("minor", &runtime::GpuInfo::minor)
      .def_ro("multiprocessors", &runtime::GpuInfo::multiprocessors);
  module.def("find_gpu", &runtime::find_gpu, "index"_a = nb::none(), nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tileweave::python
