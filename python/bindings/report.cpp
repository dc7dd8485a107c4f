#include "explain/report.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "dtype_caster.h"
#include "explain/work.h"
#include "target/occupancy.h"

namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace explain;

void bind_remarks(nb::module_& module) {
  nb::enum_<Remark::Kind>(module, "RemarkKind")
      .value("instruction", Remark::Kind::Instruction)
      .value("schedule", Remark::Kind::Schedule)
      .value("inserted", Remark::Kind::Inserted)
      .value("missed", Remark::Kind::Missed);
  nb::class_<Remark>(module, "Remark")
      .def_ro("kind", &Remark::kind)
      .def_ro("at", &Remark::at)
      .def_ro("text", &Remark::text)
      .def_ro("help", &Remark::help);
  nb::class_<MemoryAccess>(module, "MemoryAccess")
      .def_ro("at", &MemoryAccess::at)
      .def_ro("buffer", &MemoryAccess::buffer)
      .def_ro("instruction", &MemoryAccess::instruction)
      .def_ro("is_shared", &MemoryAccess::is_shared)
      .def_ro("bytes", &MemoryAccess::bytes)
      .def_ro("ways", &MemoryAccess::ways);
}

void bind_storage(nb::module_& module) {
  nb::class_<FragmentPicture>(module, "FragmentPicture")
      .def_ro("at", &FragmentPicture::at)
      .def_ro("name", &FragmentPicture::name)
      .def_ro("dtype", &FragmentPicture::dtype)
      .def_ro("shape", &FragmentPicture::shape)
      .def_ro("first_thread", &FragmentPicture::first_thread)
      .def_ro("threads", &FragmentPicture::threads)
      .def_ro("elements_per_thread", &FragmentPicture::elements_per_thread)
      .def_ro("replicas", &FragmentPicture::replicas)
      .def_ro("rows", &FragmentPicture::rows)
      .def_ro("columns", &FragmentPicture::columns)
      .def_ro("owners", &FragmentPicture::owners)
      .def_ro("places", &FragmentPicture::places);
  nb::class_<SharedBuffer>(module, "SharedBuffer")
      .def_ro("at", &SharedBuffer::at)
      .def_ro("name", &SharedBuffer::name)
      .def_ro("dtype", &SharedBuffer::dtype)
      .def_ro("layout", &SharedBuffer::layout)
      .def_ro("shape", &SharedBuffer::shape)
      .def_ro("offset", &SharedBuffer::offset)
      .def_ro("bytes", &SharedBuffer::bytes)
      .def_ro("slots", &SharedBuffer::slots)
      .def_ro("first_step", &SharedBuffer::first_step)
      .def_ro("last_step", &SharedBuffer::last_step);
  nb::class_<Pipeline>(module, "Pipeline")
      .def_ro("buffers", &Pipeline::buffers)
      .def_ro("slots", &Pipeline::slots)
      .def_ro("slot_bytes", &Pipeline::slot_bytes)
      .def_ro("by_producer", &Pipeline::by_producer);
}

void bind_architectures(nb::module_& module) {
  using target::Instructions, target::Limits, target::Peaks, target::Target;
  nb::class_<Limits>(module, "Limits")
      .def_ro("shared_bytes", &Limits::shared_bytes)
      .def_ro("reserved_shared_bytes", &Limits::reserved_shared_bytes)
      .def_ro("threads_per_block", &Limits::threads_per_block)
      .def_ro("threads_per_sm", &Limits::threads_per_sm)
      .def_ro("blocks_per_sm", &Limits::blocks_per_sm)
      .def_ro("registers_per_sm", &Limits::registers_per_sm)
      .def("registers_at_launch", &target::registers_at_launch)
      .def("resident_blocks", [](const Limits& self, int threads, int registers, int64_t shared_bytes) {
        return occupancy(self, threads, registers, shared_bytes).blocks;
      });
  nb::class_<Instructions>(module, "Instructions")
      .def_ro("fp8_mma", &Instructions::fp8_mma)
      .def_ro("wgmma", &Instructions::wgmma);
  nb::class_<Peaks>(module, "Peaks")
      .def_ro("gpu", &Peaks::gpu)
      .def_ro("multiprocessors", &Peaks::multiprocessors)
      .def_ro("float32_tflops", &Peaks::float32_tflops)
      .def_ro("memory_gb_per_second", &Peaks::memory_gb_per_second)
      .def_ro("l2_bytes", &Peaks::l2_bytes)
      .def_ro("l2_gb_per_second_per_sm", &Peaks::l2_gb_per_second_per_sm)
      .def_ro("shared_gb_per_second_per_sm", &Peaks::shared_gb_per_second_per_sm)
      .def_ro("load_seconds", &Peaks::load_seconds)
      .def_ro("barrier_seconds", &Peaks::barrier_seconds)
      .def_ro("mma_sync_share", &Peaks::mma_sync_share);
  nb::class_<Target>(module, "Architecture")
      .def_static("named", &Target::named, nb::rv_policy::reference)
      .def_ro("capability", &Target::capability)
      .def_ro("limits", &Target::limits)
      .def_ro("has", &Target::has)
      .def_ro("peaks", &Target::peaks)
      .def_prop_ro("usual_stages", [](const Target& self) { return self.tuning.usual_stages; })
      .def_prop_ro("block_panel", [](const Target& self) { return self.tuning.block_panel; })
      .def("product_flops_per_second", &product_flops_per_second);
}

void bind_work(nb::module_& module) {
  nb::class_<Guess>(module, "Guess").def_ro("at", &Guess::at).def_ro("text", &Guess::text);
  nb::class_<Work>(module, "Work")
      .def_ro("product_flops", &Work::product_flops)
      .def_ro("scalar_flops", &Work::scalar_flops)
      .def_ro("requested_bytes", &Work::requested_bytes)
      .def_ro("memory_bytes", &Work::memory_bytes)
      .def_ro("product_seconds", &Work::product_seconds)
      .def_ro("scalar_seconds", &Work::scalar_seconds)
      .def_ro("memory_seconds", &Work::memory_seconds)
      .def_ro("guesses", &Work::guesses)
      .def_prop_ro("seconds", &Work::seconds)
      .def_prop_ro("bound_by", &Work::bound_by);
  module.def("count_work", &count_work, nb::call_guard<nb::gil_scoped_release>());
}

void bind_timeline(nb::module_& module) {
  using lower::Span, lower::TimelineLayout, lower::Track;
  nb::class_<Span::Line>(module, "SpanLine")
      .def_ro("at", &Span::Line::at)
      .def_ro("operations", &Span::Line::operations);
  nb::class_<Span>(module, "Span").def_ro("lines", &Span::lines).def_ro("waits_for", &Span::waits_for);
  nb::class_<Track>(module, "Track").def_ro("role", &Track::role).def_ro("thread", &Track::thread);
  nb::class_<TimelineLayout>(module, "TimelineLayout")
      .def_ro("at", &TimelineLayout::at)
      .def_ro("spans", &TimelineLayout::spans)
      .def_ro("tracks", &TimelineLayout::tracks)
      .def_ro("waits_for_flags", &TimelineLayout::waits_for_flags);
  module.def(
      "timeline_layouts",
      [](const ir::Function& function, const compiler::Options& options) {
        return compiler::lower(function, options).timelines;
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace

void bind_report(nb::module_& module) {
  using codegen::AssemblerAccount;
  bind_remarks(module);
  bind_storage(module);
  bind_architectures(module);
  bind_work(module);
  bind_timeline(module);
  nb::class_<analysis::ScheduledStatement>(module, "ScheduledStatement")
      .def_ro("at", &analysis::ScheduledStatement::at)
      .def_ro("operation", &analysis::ScheduledStatement::operation)
      .def_ro("stage", &analysis::ScheduledStatement::stage);
  nb::class_<LoopSchedule>(module, "LoopSchedule")
      .def_ro("at", &LoopSchedule::at)
      .def_ro("steps", &LoopSchedule::steps);
  nb::class_<Role>(module, "Role")
      .def_ro("at", &Role::at)
      .def_ro("name", &Role::name)
      .def_ro("first_thread", &Role::first_thread)
      .def_ro("threads", &Role::threads)
      .def_ro("registers", &Role::registers);
  nb::class_<AssemblerAccount>(module, "AssemblerAccount")
      .def_ro("registers", &AssemblerAccount::registers)
      .def_ro("stack_bytes", &AssemblerAccount::stack_bytes)
      .def_ro("spill_bytes", &AssemblerAccount::spill_bytes)
      .def_ro("why_wgmma_is_serial", &AssemblerAccount::why_wgmma_is_serial);
  nb::class_<KernelReport>(module, "KernelReport")
      .def_ro("at", &KernelReport::at)
      .def_ro("lines", &KernelReport::lines)
      .def_ro("grid", &KernelReport::grid)
      .def_ro("threads", &KernelReport::threads)
      .def_ro("roles", &KernelReport::roles)
      .def_ro("pipelines", &KernelReport::pipelines)
      .def_ro("schedules", &KernelReport::schedules)
      .def_ro("assembled", &KernelReport::assembled)
      .def_ro("shared_bytes", &KernelReport::shared_bytes)
      .def_ro("shared_limit", &KernelReport::shared_limit)
      .def_ro("blocks_per_sm", &KernelReport::blocks_per_sm)
      .def_ro("blocks_limited_by", &KernelReport::blocks_limited_by)
      .def_ro("instructions", &KernelReport::instructions)
      .def_ro("remarks", &KernelReport::remarks)
      .def_ro("accesses", &KernelReport::accesses)
      .def_ro("fragments", &KernelReport::fragments)
      .def_ro("shared_buffers", &KernelReport::shared_buffers)
      .def_ro("steps", &KernelReport::steps);
  nb::class_<Report>(module, "Report")
      .def_ro("name", &Report::name)
      .def_ro("arch", &Report::arch)
      .def_ro("at", &Report::at)
      .def_ro("parameters", &Report::parameters)
      .def_ro("kernels", &Report::kernels);
  module.def("explain", &explain::explain, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace tileweave::python
