#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "frontend/ops/collectives.h"
#include "frontend/ops/device_scale.h"
#include "frontend/ops/scales.h"

// Scales and their collectives, as functions whose first argument is the builder.
namespace tileweave::python {

namespace nb = nanobind;
using namespace frontend;  // NOLINT(google-build-using-namespace)

void bind_scales(nb::module_& module) {
  nb::enum_<Level>(module, "Level")
      .value("DEVICE", Level::Device)
      .value("CTA_CLUSTER", Level::Cluster)
      .value("BLOCK", Level::Block)
      .value("WARPGROUP", Level::Warpgroup)
      .value("WARP", Level::Warp)
      .value("THREAD", Level::Thread);
  nb::enum_<MemoryLevel>(module, "MemoryLevel")
      .value("L0", MemoryLevel::L0)
      .value("L1", MemoryLevel::L1)
      .value("L2", MemoryLevel::L2);

  using Buffers = std::vector<Buffer>;
  module.def("begin_scale", begin_scale)
      .def("scale_level", [](const Builder& b) { return b.scales().empty() ? Level::Block : b.scales().back().level; })
      .def("set_ranks", [](Builder& b, int ranks) { b.set_ranks(ranks); })
      .def("allocate_at_level", allocate_at_level)
      .def("cut", cut)
      .def("cut_by", cut_by)
      .def("replica", replica)
      .def("combined_type", combined_type)
      .def("all_reduce", nb::overload_cast<Builder&, const Buffers&, Combiner>(&all_reduce))
      .def("all_reduce_by", nb::overload_cast<Builder&, const Buffers&, const Combination&>(&all_reduce))
      .def("all_gather", all_gather)
      .def("group_barrier", group_barrier)
      .def("copy_once_per_rank", copy_once_per_rank);
}

}  // namespace tileweave::python
