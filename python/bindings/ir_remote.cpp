#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "frontend/ops/barriers.h"
#include "frontend/ops/multimem.h"

// The operations on other ranks, as functions whose first argument is the builder.
namespace tileweave::python {

namespace nb = nanobind;
using namespace frontend;  // NOLINT(google-build-using-namespace)

void bind_remote(nb::module_& module) {
  nb::enum_<Family>(module, "Family").value("PEER", Family::Peer).value("SHMEM", Family::Shmem);
  nb::enum_<Callers>(module, "Callers")
      .value("THREAD", Callers::Thread)
      .value("WARP", Callers::Warp)
      .value("BLOCK", Callers::Block);
  nb::enum_<MemoryScope>(module, "MemoryScope")
      .value("BLOCK", MemoryScope::Block)
      .value("DEVICE", MemoryScope::Device)
      .value("SYSTEM", MemoryScope::System);
  nb::enum_<Wait::Relation>(module, "Relation")
      .value("EQ", Wait::Relation::Equal)
      .value("NE", Wait::Relation::NotEqual)
      .value("GE", Wait::Relation::GreaterEqual)
      .value("LE", Wait::Relation::LessEqual)
      .value("GT", Wait::Relation::Greater)
      .value("LT", Wait::Relation::Less);
  nb::enum_<Team>(module, "Team")
      .value("JOB", Team::Job)
      .value("NODE", Team::Node)
      .value("COUNTERPARTS", Team::Counterparts)
      .value("SELF", Team::Self);
  nb::class_<Peer>(module, "Peer").def(nb::init<Family, Expr>());
  nb::class_<Ordering>(module, "Ordering").def(nb::init<MemoryOrder, MemoryScope>());

  const auto b = nb::arg("builder");
  const auto src = nb::arg("src"), dst = nb::arg("dst");
  module.def("multimem_load_reduce", multimem_load_reduce)
      .def("multimem_store", multimem_store, b, src, dst, nb::arg("combiner").none())
      .def("multimem_bulk_store", multimem_bulk_store, b, src, dst, nb::arg("combiner").none())
      .def("multimem_signal", multimem_signal);
  module.def("own_rank", own_rank)
      .def("rank_count", rank_count)
      .def("heap_base", heap_base)
      .def("on_peer", on_peer)
      .def("paired_on_peers", paired_on_peers)
      .def("element_at", element_at)
      .def("load_element", load_element, b, nb::arg("source"), nb::arg("ordering").none())
      .def("store_element", store_element, b, nb::arg("target"), nb::arg("value"), nb::arg("ordering").none())
      .def("add_to_element", add_to_element)
      .def("wait_until", wait_until)
      .def("fence", [](Builder& builder, MemoryScope scope) { builder.emit(Fence{scope}); })
      .def("order_puts",
           [](Builder& builder, bool completes) {
             builder.emit(Fence{.puts = completes ? Fence::Puts::Completed : Fence::Puts::Ordered});
           })
      .def("transfer",
           [](Builder& builder, const Expr& to, const Peer& to_peer, const Expr& from, const Peer& from_peer,
              const Expr& bytes, Callers callers, int unroll, bool deferred) {
             transfer(builder, {to, to_peer}, {from, from_peer}, bytes, callers, unroll, deferred);
           })
      .def("bytes_of_elements", bytes_of_elements)
      .def("synchronize_callers", synchronize)
      .def("is_leader", is_leader)
      .def("initialize_grid_barrier", initialize_grid_barrier)
      .def("arrive_at_grid_barrier", arrive_at_grid_barrier)
      .def("wait_at_grid_barrier", wait_at_grid_barrier)
      .def("team_barrier", team_barrier)
      .def("blocks_barrier", blocks_barrier)
      .def("broadcast_from", broadcast_from)
      .def("collect_from_all", collect_from_all);
}

}  // namespace tileweave::python
