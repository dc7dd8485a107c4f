#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "frontend/ops/clusters.h"
#include "frontend/ops/fragment_places.h"
#include "frontend/ops/manual.h"
#include "frontend/ops/matrix.h"
#include "ir_tensor_memory.h"

// The builder's methods for clusters, and for kernels that are scheduled by hand.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace frontend;  // NOLINT(google-build-using-namespace)

void bind_enumerations(nb::module_& module) {
  nb::enum_<MbarrierOp::Kind>(module, "MbarrierOp")
      .value("ARRIVE", MbarrierOp::Kind::Arrive)
      .value("EXPECT", MbarrierOp::Kind::Expect)
      .value("ARRIVE_EXPECTING", MbarrierOp::Kind::ArriveExpecting)
      .value("ARRIVE_AFTER_COPIES", MbarrierOp::Kind::ArriveAfterCopies)
      .value("WAIT", MbarrierOp::Kind::Wait);
  nb::enum_<ClusterBarrier::Kind>(module, "ClusterBarrier")
      .value("ARRIVE", ClusterBarrier::Kind::Arrive)
      .value("ARRIVE_RELAXED", ClusterBarrier::Kind::ArriveRelaxed)
      .value("WAIT", ClusterBarrier::Kind::Wait)
      .value("SYNC", ClusterBarrier::Kind::Sync);
  nb::enum_<CopyGroupOp::Kind>(module, "CopyGroupOp")
      .value("COMMIT_LOADS", CopyGroupOp::Kind::CommitLoads)
      .value("AWAIT_LOADS", CopyGroupOp::Kind::AwaitLoads)
      .value("AWAIT_STORE_READS", CopyGroupOp::Kind::AwaitStoreReads)
      .value("AWAIT_STORES", CopyGroupOp::Kind::AwaitStores)
      .value("COMMIT_STORES", CopyGroupOp::Kind::CommitStores);
  nb::enum_<WarpgroupOp::Kind>(module, "WarpgroupOp")
      .value("FENCE", WarpgroupOp::Kind::Fence)
      .value("COMMIT", WarpgroupOp::Kind::Commit)
      .value("WAIT", WarpgroupOp::Kind::Wait);
}

void bind_matrix_instructions(nb::module_& module) {
  nb::class_<MmaForm>(module, "MmaForm").def(nb::init<int, int, int, DType, DType, DType, bool, int, bool>());
  nb::class_<Registers>(module, "Registers")
      .def(nb::init<Expr, Expr, std::optional<IndexMap>>(), nb::arg("address"), nb::arg("offset"),
           nb::arg("layout").none());
  module.def("register_in", &register_in);
  nb::borrow<nb::class_<Builder>>(nb::type<Builder>())
      .def("read_registers", &read_registers)
      .def("write_registers", &write_registers)
      .def("warp_mma", &warp_mma, nb::arg("form"), nb::arg("a"), nb::arg("b"), nb::arg("c"), nb::arg("metadata").none())
      .def("load_matrices", &load_matrices)
      .def("order_wgmmas", &order_wgmmas);
}

}  // namespace

void bind_manual_scheduling(nb::module_& module) {
  bind_enumerations(module);
  bind_matrix_instructions(module);
  bind_tensor_memory(module);
  nb::borrow<nb::class_<Builder>>(nb::type<Builder>())
      .def("allocate_mbarriers", &allocate_mbarriers)
      .def("use_mbarrier", &use_mbarrier)
      .def(
          "tma_copy",
          [](Builder& b, const Operand& src, const Operand& dst, const std::optional<Operand>& barrier, int mask,
             int leaders, bool arrives) {
            tma_copy(b, src, dst, {barrier, mask, leaders, arrives});
          },
          nb::arg("src"), nb::arg("dst"), nb::arg("barrier").none(), nb::arg("mask"), nb::arg("leaders"),
          nb::arg("arrives"))
      .def("async_copy", &async_copy)
      .def("async_copy_run", &async_copy_run)
      .def("use_copy_groups", &use_copy_groups)
      .def("fence_async_proxy", [](Builder& b) { b.emit(AsyncProxyFence{}); })
      .def("wait_for_gemms", &wait_for_gemms)
      .def("request_registers", &request_registers)
      .def("hint_registers", &hint_registers)
      .def("keep_registers", [](Builder& b) { b.hints().register_hints.rebalance = false; })
      .def("set_cluster", &set_cluster)
      .def("cluster_size", &cluster_size)
      .def("block_rank_in_cluster", &block_rank_in_cluster)
      .def("cluster_barrier", &cluster_barrier)
      .def("copy_to_peer", &copy_to_peer, nb::arg("src"), nb::arg("dst"), nb::arg("block"), nb::arg("barrier").none())
      .def("multicast", &multicast);
}

}  // namespace tileweave::python
