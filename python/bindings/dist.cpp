#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "dist/cuda_calls.h"
#include "dist/rendezvous.h"
#include "dist/symmetric_heap.h"
#include "runtime/cuda_device.h"
#include "runtime/multicast.h"
#include "sim/ranks/rank_simulator.h"

// Addresses and streams are integers. A GPU is its index, and None is the host.
namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using dist::Region;
using dist::SymmetricHeap;
using runtime::Place;
using sim::RankSimulator;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Python holds these through handles. A shared pointer that it had made itself would need the GIL to be dropped.
template <class T>
struct Shared {
  std::shared_ptr<T> pointer;
  T* operator->() const { return pointer.get(); }
};
using HeapHandle = Shared<SymmetricHeap>;
using NvshmemHandle = Shared<dist::Nvshmem>;
using Simulation = Shared<RankSimulator>;
using RendezvousHandle = Shared<dist::Rendezvous>;

void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }
uintptr_t address_of(const void* memory) { return reinterpret_cast<uintptr_t>(memory); }
Place place_of(std::optional<int> gpu) { return gpu ? Place{Place::Kind::Cuda, *gpu} : Place{}; }

/// Bytes that keep `owner` alive, for any library that reads DLPack.
nb::ndarray<nb::array_api> bytes_at(uintptr_t address, size_t count, std::optional<int> gpu, nb::handle owner) {
  const int device = gpu ? nb::device::cuda::value : nb::device::cpu::value;
  return {pointer(address), {count}, owner, {}, nb::dtype<uint8_t>(), device, gpu.value_or(0)};
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const dist::HeapExhausted& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const sim::Interrupted&) {
    if (PyErr_Occurred() == nullptr) PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
}

void bind_heap(nb::module_& module) {
  module.attr("RANK_TABLE_BYTES") = rank_table::kBytes;
  module.def("bytes_at", bytes_at, "address"_a, "count"_a, "gpu"_a.none(), "owner"_a);
  module.def(
      "check_address",
      [](std::optional<int> gpu, uintptr_t address, size_t bytes) {
        dist::check_address(place_of(gpu), address, bytes);
      },
      "gpu"_a.none(), "address"_a, "bytes"_a);
  nb::enum_<dist::FarRanks>(module, "FarRanks")
      .value("NONE", dist::FarRanks::None)
      .value("OTHER_NODES", dist::FarRanks::OtherNodes)
      .value("ALL", dist::FarRanks::All);
  nb::class_<Shared<Region>>(module, "HeapRegion")
      .def_static(
          "make",
          [](std::optional<int> gpu, size_t bytes) { return Shared<Region>{dist::make_region(place_of(gpu), bytes)}; },
          "gpu"_a.none(), "bytes"_a, WithoutGil())
      .def_static(
          "open",
          [](std::optional<int> gpu, const nb::bytes& handle, size_t bytes) {
            return Shared<Region>{dist::open_region(place_of(gpu), {handle.c_str(), handle.size()}, bytes)};
          },
          "gpu"_a.none(), "handle"_a, "bytes"_a)
      .def_prop_ro("base", [](const Shared<Region>& region) { return address_of(region->base()); })
      .def("handle", [](const Shared<Region>& region) {
        const std::string handle = region->handle();
        return nb::bytes(handle.data(), handle.size());
      });
  nb::class_<runtime::MulticastRegistration>(module, "MulticastRegistration")
      .def(
          "__init__",
          [](runtime::MulticastRegistration* self, uint64_t base, uint64_t bytes, uint64_t own_copy, bool is_switched) {
            new (self) runtime::MulticastRegistration({base, bytes, own_copy, is_switched});
          },
          "base"_a, "bytes"_a, "own_copy"_a, "is_switched"_a);
  nb::class_<HeapHandle>(module, "Heap")
      .def(
          "__init__",
          [](HeapHandle* self, std::optional<int> gpu, uint64_t capacity, uint64_t alignment, int rank, int ranks,
             int64_t timeout, int nodes, dist::FarRanks far, bool has_atomics, const NvshmemHandle* nvshmem) {
            dist::HeapSetup setup{place_of(gpu), capacity, alignment, rank, ranks, timeout, nodes, far, has_atomics};
            if (nvshmem != nullptr) setup.nvshmem = nvshmem->pointer;
            new (self) HeapHandle{std::make_shared<SymmetricHeap>(setup)};
          },
          "gpu"_a.none(), "capacity"_a, "alignment"_a, "rank"_a, "ranks"_a, "timeout_nanoseconds"_a, "nodes"_a, "far"_a,
          "has_atomics"_a, "nvshmem"_a.none(), WithoutGil())
      .def("region", [](const HeapHandle& heap, int rank) { return Shared<Region>{heap->region(rank)}; })
      .def("maps", [](const HeapHandle& heap, int rank) { return heap->maps(rank); })
      .def(
          "connect",
          [](const HeapHandle& heap, const std::vector<Shared<Region>>& handles) {
            std::vector<std::shared_ptr<Region>> regions;
            for (const auto& handle : handles) regions.push_back(handle.pointer);
            heap->connect(std::move(regions));
          },
          WithoutGil())
      .def("disconnect", [](const HeapHandle& heap) { heap->disconnect(); })
      .def("abandon", [](const HeapHandle& heap) { heap->abandon(); })
      .def("allocate", [](const HeapHandle& heap, uint64_t bytes) { return heap->arena().allocate(bytes); })
      .def("release", [](const HeapHandle& heap, uint64_t offset) { return heap->arena().release(offset); })
      .def_prop_ro("is_in_use", [](const HeapHandle& heap) { return heap->is_in_use(); })
      .def_prop_ro("needs_shmem_library", [](const HeapHandle& heap) { return heap->needs_shmem_library(); })
      .def_prop_ro("ranks", [](const HeapHandle& heap) { return heap->ranks(); })
      .def_prop_ro("timeout_details", [](const HeapHandle& heap) { return heap->timeout_details(); })
      .def_prop_ro("used", [](const HeapHandle& heap) { return heap->arena().used(); })
      .def_prop_ro("frontier", [](const HeapHandle& heap) { return heap->arena().frontier(); })
      .def_prop_ro("history", [](const HeapHandle& heap) { return heap->arena().history(); });
}

void bind_nvshmem(nb::module_& module) {
  nb::class_<NvshmemHandle>(module, "Nvshmem")
      .def("__init__", [](NvshmemHandle* self, const std::string& path,
                          int gpu) { new (self) NvshmemHandle{std::make_shared<dist::Nvshmem>(path, gpu)}; })
      .def_static("skip_exit_handlers", dist::Nvshmem::skip_exit_handlers)
      .def("make_unique_id",
           [](const NvshmemHandle& nvshmem) {
             const std::string id = nvshmem->make_unique_id();
             return nb::bytes(id.data(), id.size());
           })
      .def("start",
           [](const NvshmemHandle& nvshmem, int pe, int pes, const nb::bytes& id) {
             const std::string unique_id(id.c_str(), id.size());
             const nb::gil_scoped_release unlocked;
             nvshmem->start(pe, pes, unique_id);
           })
      .def(
          "finish", [](const NvshmemHandle& nvshmem) { nvshmem->finish(); }, WithoutGil())
      .def(
          "release", [](const NvshmemHandle& nvshmem, uintptr_t memory) { nvshmem->release(pointer(memory)); },
          WithoutGil())
      .def("on_pe", [](const NvshmemHandle& nvshmem, const Shared<Region>& own,
                       int pe) { return Shared<Region>{nvshmem->on_pe(own.pointer, pe)}; })
      .def("introduce", [](const NvshmemHandle& nvshmem, uintptr_t code) { nvshmem->introduce(pointer(code)); })
      .def("forget", [](const NvshmemHandle& nvshmem, uintptr_t code) { nvshmem->forget(pointer(code)); });
}

void bind_simulation(nb::module_& module) {
  nb::enum_<sim::FlagUse>(module, "FlagUse")
      .value("STORE", sim::FlagUse::Store)
      .value("AWAIT_EQUAL", sim::FlagUse::AwaitEqual)
      .value("AWAIT_AT_LEAST", sim::FlagUse::AwaitAtLeast)
      .value("AWAIT_AND", sim::FlagUse::AwaitAnd)
      .value("AWAIT_NOR", sim::FlagUse::AwaitNor);
  nb::class_<Simulation>(module, "RankSimulator")
      .def(
          "__init__",
          [](Simulation* self, int first_rank, int ranks, double timeout, int processes, const std::string& journal) {
            const sim::RankSetup setup{first_rank, ranks, timeout, processes, journal};
            new (self) Simulation{sim::make_rank_simulator(simulator_options(), setup)};
          },
          "first_rank"_a, "ranks"_a, "timeout"_a, "processes"_a = 1, "journal_path"_a = "")
      .def("stream_of", [](const Simulation& s, int rank, bool side) { return address_of(s->stream_of(rank, side)); })
      .def(
          "follow",
          [](const Simulation& s, uintptr_t stream, uintptr_t other) { s->follow(pointer(stream), pointer(other)); },
          WithoutGil())
      .def(
          "copy",
          [](const Simulation& s, uintptr_t to, uintptr_t from, size_t bytes, uintptr_t stream,
             const std::string& site) { s->copy_at(pointer(to), pointer(from), bytes, pointer(stream), site); },
          WithoutGil())
      .def(
          "use_flag",
          [](const Simulation& s, sim::FlagUse use, uintptr_t flag, int bytes, uint64_t value, uintptr_t stream,
             const std::string& site) { s->use_flag(use, pointer(flag), bytes, value, pointer(stream), site); },
          WithoutGil())
      .def(
          "add_heap",
          [](const Simulation& s, const std::vector<Shared<Region>>& regions, size_t bytes, std::vector<int> ranks) {
            std::vector<void*> bases;
            for (const auto& region : regions) bases.push_back(region->base());
            s->add_heap(regions.at(0)->identity(), std::move(bases), bytes, std::move(ranks));
          },
          WithoutGil())
      .def(
          "remove_heap", [](const Simulation& s, const Shared<Region>& region) { s->remove_heap(region->base()); },
          WithoutGil())
      .def(
          "release_topic",
          [](const Simulation& s, int rank, const std::string& topic) { s->host_release(rank, topic); }, WithoutGil())
      .def(
          "acquire_topic",
          [](const Simulation& s, int rank, const std::string& topic) { s->host_acquire(rank, topic); }, WithoutGil())
      .def(
          "release_flags",
          [](const Simulation& s, int rank, uintptr_t flags, size_t count, size_t bytes) {
            s->host_release(rank, pointer(flags), count, bytes);
          },
          WithoutGil())
      .def(
          "acquire_flags",
          [](const Simulation& s, int rank, uintptr_t flags, size_t count, size_t bytes) {
            s->host_acquire(rank, pointer(flags), count, bytes);
          },
          WithoutGil())
      .def(
          "barrier", [](const Simulation& s, int rank, const std::vector<int>& members) { s->barrier(rank, members); },
          WithoutGil())
      .def(
          "leave", [](const Simulation& s, int rank) { s->leave(rank); }, WithoutGil())
      .def(
          "abandon", [](const Simulation& s, const std::string& reason) { s->abandon(reason); }, WithoutGil())
      .def(
          "failed_rank", [](const Simulation& s) { return s->failed_rank(); }, WithoutGil());
}

void bind_gpu(nb::module_& module) {
  using dist::cuda::Partition;
  nb::class_<Partition>(module, "Partition")
      .def_ro("multiprocessors", &Partition::multiprocessors)
      .def_prop_ro("main_stream", [](const Partition& part) { return address_of(part.main_stream); })
      .def_prop_ro("side_stream", [](const Partition& part) { return address_of(part.side_stream); });
  module.def("partitions_of", dist::cuda::partitions_of, WithoutGil());
  module.def(
      "use_gpu_flag",
      [](bool waits, int gpu, uintptr_t flag, int bytes, uint64_t value, uintptr_t stream) {
        dist::cuda::use_flag(waits, gpu, pointer(flag), bytes, value, pointer(stream));
      },
      WithoutGil());
  module.def("has_peer_atomics", dist::cuda::has_peer_atomics);
  module.def(
      "copy_on_gpu",
      [](int gpu, uintptr_t to, uintptr_t from, size_t bytes, uintptr_t stream) {
        runtime::cuda_platform().device(gpu)->copy(pointer(to), pointer(from), bytes, pointer(stream));
      },
      WithoutGil());
  nb::class_<RendezvousHandle>(module, "Rendezvous")
      .def("__init__",
           [](RendezvousHandle* self, int ranks, double timeout) {
             new (self) RendezvousHandle{std::make_shared<dist::Rendezvous>(ranks, timeout)};
           })
      .def(
          "barrier",
          [](const RendezvousHandle& rendezvous, int rank, const std::vector<int>& members) {
            rendezvous->barrier(rank, members);
          },
          WithoutGil())
      .def(
          "keep_in_step", [](const RendezvousHandle& rendezvous, int rank) { rendezvous->keep_in_step(rank); },
          WithoutGil())
      .def("leave", [](const RendezvousHandle& rendezvous, int rank) { rendezvous->leave(rank); })
      .def("check", [](const RendezvousHandle& rendezvous) { rendezvous->check(); })
      .def("abandon",
           [](const RendezvousHandle& rendezvous, const std::string& reason) { rendezvous->abandon(reason); });
}

void bind_rank_context(nb::module_& module) {
  using runtime::this_rank;
  module.def(
      "reset_rank", [] { this_rank() = {}; }, WithoutGil());
  module.def(
      "set_rank_heap",
      [](int family, const HeapHandle* heap) {
        this_rank().heaps.at(family) = heap != nullptr ? heap->pointer : nullptr;
      },
      "family"_a, "heap"_a.none());
  module.def(
      "family_serving_shmem",
      [](int ranks, const std::vector<uint64_t>& tensors) {
        return static_cast<int>(runtime::family_serving_shmem(ranks, tensors));
      },
      "ranks"_a, "tensors"_a);
  module.def("set_rank_simulator", [](const Simulation& simulation, uintptr_t stream) {
    this_rank().simulator = simulation.pointer;
    this_rank().simulated_stream = pointer(stream);
    this_rank().make_simulated_mark = [simulator = simulation.pointer] { return simulator->make_mark(); };
  });
  module.def("set_rank_partition", [](const RendezvousHandle& rendezvous, int rank, int multiprocessors) {
    this_rank().multiprocessors = multiprocessors;
    this_rank().keep_in_step = [rendezvous, rank] { rendezvous->keep_in_step(rank); };
  });
  module.def("rank_multiprocessors", [] { return this_rank().multiprocessors; });
  module.def(
      "throw_failure_of_rank",
      [](std::optional<int> gpu) {
        const auto device = gpu ? runtime::cuda_platform().device(*gpu) : this_rank().simulator;
        if (device) throw_failure_of_rank(*device);
      },
      "gpu"_a.none());
}

}  // namespace

void bind_dist(nb::module_& module) {
  nb::register_exception_translator(translate_exception);
  bind_nvshmem(module);
  bind_heap(module);
  bind_simulation(module);
  bind_gpu(module);
  bind_rank_context(module);
}

}  // namespace tileweave::python
