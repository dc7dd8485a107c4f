#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "bindings.h"
#include "nvidia/codegen/nvrtc.h"
#include "runtime/launcher.h"
#include "sim/simulator.h"

/// Runs hand-written CUDA on either device, with no launch plan. The tests compare the simulator with the GPU this way.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

using Arrays = std::map<std::string, nb::ndarray<nb::c_contig, nb::device::cpu>>;
using Dim3 = std::array<uint32_t, 3>;
/// The array's name, the element type, dimensions, byte strides, box and swizzle.
using TensorMap =
    std::tuple<std::string, std::string, std::vector<uint64_t>, std::vector<uint64_t>, std::vector<uint32_t>, int>;
/// The address of the array with this name, a value, or a tensor map.
using Argument = std::variant<std::string, nb::bytes, TensorMap>;

/// The arrays where a device can reach them: in place for the simulator, copied for a GPU.
class DeviceArrays {
 public:
  DeviceArrays(runtime::Device& device, bool in_place, const Arrays& arrays) : device_(device), arrays_(arrays) {
    for (const auto& [name, array] : arrays) {
      void* base = array.data();
      if (!in_place) {
        base =
            copies_.emplace_back(device.allocate(array.nbytes()), [&](void* memory) { device.release(memory); }).get();
        device.copy(base, array.data(), array.nbytes(), nullptr);
      }
      spans.push_back({name, base, array.nbytes()});
    }
  }

  void* address(const std::string& name) const {
    const auto span = std::ranges::find(spans, name, &runtime::MemorySpan::name);
    if (span == spans.end()) throw nb::key_error(name.c_str());
    return span->base;
  }

  void copy_back() {
    for (size_t i = 0; i < copies_.size(); ++i) {
      device_.copy(arrays_.at(std::string(spans[i].name)).data(), spans[i].base, spans[i].bytes, nullptr);
    }
    device_.synchronize(nullptr);
  }

  std::vector<runtime::MemorySpan> spans;

 private:
  runtime::Device& device_;
  const Arrays& arrays_;
  std::vector<std::shared_ptr<void>> copies_;
};

runtime::TensorMapSpec spec_of(const TensorMap& map, const DeviceArrays& arrays) {
  const auto& [name, dtype, dims, strides, box, swizzle] = map;
  if (dims.size() > 5 || box.size() != dims.size() || strides.size() + 1 != dims.size()) {
    throw nb::value_error("a tensor map needs up to 5 dimensions, a box of as many, and one stride fewer");
  }
  runtime::TensorMapSpec spec{.base = arrays.address(name),
                              .dtype = parse_dtype(dtype).value(),
                              .rank = static_cast<int>(dims.size()),
                              .swizzle_bytes = swizzle};
  std::ranges::copy(dims, spec.dims.begin());
  std::ranges::copy(strides, spec.byte_strides.begin());
  std::ranges::copy(box, spec.box.begin());
  return spec;
}

class RawKernel {
 public:
  RawKernel(const std::string& name, const std::string& arch, const std::string& ptx, const nb::bytes& cubin,
            bool simulated)
      : simulated_(simulated),
        device_(platform(simulated).device(0)),
        module_(
            device_->load({.arch = arch, .ptx = ptx, .cubin = {cubin.c_str(), cubin.size()}, .kernels = {{name}}})) {}

  void launch(const Arrays& host_arrays, const std::vector<Argument>& arguments, Dim3 grid, Dim3 block, Dim3 cluster,
              uint32_t shared_bytes) {
    DeviceArrays arrays(*device_, simulated_, host_arrays);
    std::deque<runtime::EncodedTensorMap> values;  // Large and aligned enough for every kind of argument.
    std::vector<void*> addresses;
    for (const Argument& argument : arguments) {
      runtime::EncodedTensorMap& value = values.emplace_back();
      if (const auto* name = std::get_if<std::string>(&argument)) {
        value.opaque[0] = reinterpret_cast<uintptr_t>(arrays.address(*name));
      } else if (const auto* bytes = std::get_if<nb::bytes>(&argument)) {
        std::memcpy(value.opaque.data(), bytes->c_str(), std::min(bytes->size(), sizeof value));
      } else {
        device_->encode(spec_of(std::get<TensorMap>(argument), arrays), value);
      }
      addresses.push_back(&value);
    }
    try {
      const nb::gil_scoped_release released;
      module_->launch({.grid = grid,
                       .block = block,
                       .cluster = cluster,
                       .shared_bytes = shared_bytes,
                       .arguments = addresses,
                       .memory = arrays.spans});
      arrays.copy_back();
    } catch (const sim::Interrupted&) {
      throw nb::python_error();
    }
  }

 private:
  bool simulated_;
  std::shared_ptr<runtime::Device> device_;
  std::unique_ptr<runtime::Module> module_;
};

}  // namespace

void bind_raw_kernel(nb::module_& module) {
  module.def(
      "compile_cuda",
      [](const std::string& source, const std::string& arch, bool assemble, bool fast_math) {
        const codegen::NvrtcResult result = codegen::compile_cuda({source, arch, assemble, fast_math});
        return std::tuple(result.ptx, nb::bytes(result.cubin.data(), result.cubin.size()), result.log);
      },
      "source"_a, "arch"_a, "assemble"_a, "fast_math"_a);
  nb::class_<RawKernel>(module, "RawKernel")
      .def(nb::init<const std::string&, const std::string&, const std::string&, const nb::bytes&, bool>())
      .def("launch", &RawKernel::launch);
}

}  // namespace tileweave::python
