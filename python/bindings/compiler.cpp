#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "compiler/compile.h"
#include "compiler/relocate.h"
#include "dtype_caster.h"
#include "frontend/edits.h"
#include "nvidia/codegen/nvcc_flags.h"
#include "nvidia/codegen/nvrtc.h"
#include "nvidia/codegen/nvrtc_library.h"
#include "nvidia/codegen/nvshmem_bridge.h"
#include "plan/artifact_format.h"
#include "plan/plan_text.h"
#include "plan/without_folders.h"
#include "support/rank_table.h"
#include "target/target.h"

namespace tileweave::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using compiler::Options;
using plan::Artifact;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

nb::bytes as_bytes(const std::string& bytes) { return nb::bytes(bytes.data(), bytes.size()); }

nb::bytes store_variants(const std::vector<Artifact>& variants) {
  std::vector<plan::ArtifactPtr> shared;
  for (const Artifact& variant : variants) shared.push_back(std::make_shared<const Artifact>(variant));
  return as_bytes(plan::to_bytes(shared));
}

class StoredVariants {
 public:
  explicit StoredVariants(const nb::bytes& bytes) : variants_(plan::from_bytes({bytes.c_str(), bytes.size()})) {}

  Artifact first() const { return *variants_.front(); }
  std::optional<Artifact> find(const plan::Variant& wanted) const {
    const plan::ArtifactPtr found = plan::find_variant(variants_, wanted);
    return found ? std::optional(*found) : std::nullopt;
  }
  nb::bytes to_bytes() const { return as_bytes(plan::to_bytes(variants_)); }

 private:
  std::vector<plan::ArtifactPtr> variants_;
};

void bind_artifact(nb::module_& module) {
  nb::class_<plan::Variant>(module, "Variant")
      .def_ro("general", &plan::Variant::general)
      .def_ro("may_alias", &plan::Variant::may_alias)
      .def_ro("multicast", &plan::Variant::multicast);
  nb::class_<Artifact>(module, "Artifact")
      .def_ro("source", &Artifact::source)
      .def_prop_ro("name", [](const Artifact& self) { return self.plan.name; })
      .def_prop_ro("ptx", [](const Artifact& self) { return self.image.ptx; })
      .def_prop_ro("cubin", [](const Artifact& self) { return as_bytes(self.image.cubin); })
      .def_prop_ro("host_source", &plan::describe_call)
      .def_prop_ro("has_side_effects", [](const Artifact& self) { return self.plan.has_side_effects; })
      .def_prop_ro("uses_heaps", [](const Artifact& self) { return self.plan.heaps != 0; })
      .def_prop_ro("variants_to_store", [](const Artifact& self) { return plan::variants_to_store(self.plan); })
      .def_prop_ro("uses_shmem",
                   [](const Artifact& self) {
                     const int family = static_cast<int>(rank_table::Family::Shmem);
                     return self.plan.shmem.any || (self.plan.heaps >> family & 1) != 0;
                   })
      .def_prop_ro("defers_transfers", [](const Artifact& self) { return self.plan.shmem.deferred; })
      .def("to_bytes", [](const Artifact& self) { return store_variants({self}); })
      .def_static("from_bytes", [](const nb::bytes& bytes) { return StoredVariants(bytes).first(); })
      .def("without_folders", &plan::without_folders)
      .def("with_ptx",
           [](Artifact self, const std::string& ptx) {
             self.image.ptx = ptx;
             return self;
           })
      .def("relocated", [](const Artifact& self, const std::vector<uint64_t>& original, const ir::Function& function) {
        return compiler::relocate(self, original, function);
      });
  module.def("store_variants", store_variants);
  nb::class_<StoredVariants>(module, "StoredVariants")
      .def(nb::init<const nb::bytes&>())
      .def("first", &StoredVariants::first)
      .def("find", &StoredVariants::find)
      .def("to_bytes", &StoredVariants::to_bytes);
  module.def("location_fingerprints", &compiler::location_fingerprints);
}

void bind_options(nb::module_& module) {
  using analysis::Switches;
  nb::class_<Switches>(module, "Switches")
      .def_rw("guard_global_accesses", &Switches::guard_global_accesses)
      .def_rw("insert_barriers", &Switches::insert_barriers)
      .def_rw("wide_indices", &Switches::wide_indices)
      .def_rw("fast_math", &Switches::fast_math)
      .def_rw("warp_specialization", &Switches::warp_specialization)
      .def_rw("tma", &Switches::tma)
      .def_rw("wgmma", &Switches::wgmma)
      .def_rw("async_copy", &Switches::async_copy)
      .def_rw("vectorize", &Switches::vectorize)
      .def_rw("reuse_shared_memory", &Switches::reuse_shared_memory)
      .def_rw("dependent_launch", &Switches::dependent_launch)
      .def_rw("blocks_per_tile", &Switches::blocks_per_tile);
  nb::class_<Options>(module, "CompileOptions")
      .def(nb::init<>())
      .def_rw("arch", &Options::arch)
      .def_rw("assemble", &Options::assemble)
      .def_rw("outputs", &Options::outputs)
      .def_rw("host_mapped", &Options::host_mapped)
      .def_rw("general_variant", &Options::general_variant)
      .def_rw("may_alias", &Options::may_alias)
      .def_rw("multicast", &Options::multicast)
      .def_rw("multimem_instructions", &Options::multimem_instructions)
      .def_rw("shmem_library", &Options::shmem_library)
      .def_rw("nvshmem_headers", &Options::nvshmem_headers)
      .def("link_with",
           [](Options& self, const nb::bytes& cubin, const std::string& archive) {
             self.libraries = {{std::string(cubin.c_str(), cubin.size())}, {archive}};
           })
      .def_rw("switches", &Options::switches)
      .def_rw("flags", &Options::flags)
      .def_rw("line_info", &Options::line_info)
      .def_rw("check_nans", &Options::check_nans)
      .def_rw("strict_bounds", &Options::strict_bounds)
      .def("record_timeline",
           [](Options& self, int blocks, int block_words, int tag) {
             self.timeline = {blocks, block_words, tag};
           })
      .def_rw("postprocess", &Options::postprocess)
      .def_rw("observer", &Options::observer)
      .def_rw("dump_ir", &Options::dump_ir)
      .def_rw("verify_passes", &Options::verify_passes);
}

void bind_edits(nb::module_& module) {
  using frontend::CallSite;
  nb::class_<CallSite>(module, "CallSite")
      .def_ro("callee", &CallSite::callee)
      .def_ro("args", &CallSite::args)
      .def_prop_ro("dtype", [](const CallSite& self) { return self.type; })
      .def_ro("is_result_used", &CallSite::is_result_used);
  module.def(
      "parameters_of",
      [](const ir::Function& function) {
        std::vector<std::variant<ir::Buffer, ir::Expr>> parameters;
        for (const ir::Parameter& parameter : function.parameters) {
          parameter.tensor ? parameters.emplace_back(parameter.tensor)
                           : parameters.emplace_back(ir::Expr(parameter.scalar));
        }
        return parameters;
      },
      "The tensors, and the variables of the other parameters.");
  module.def("renamed", [](ir::Function function, std::string name) {
    function.name = std::move(name);
    return function;
  });
  module.def("extern_calls", &frontend::extern_calls);
  module.def("without_extern_calls", &frontend::without_extern_calls);
  module.def("unused_tensors", &frontend::unused_tensors);
  module.def("without_parameters", &frontend::without_parameters);
}

}  // namespace

void bind_compiler(nb::module_& module) {
  bind_artifact(module);
  bind_options(module);
  bind_edits(module);
  module.def(
      "lower",
      [](const ir::Function& function, const Options& options) { return compiler::lower(function, options).artifact; },
      WithoutGil());
  module.def(
      "compile",
      [](const ir::Function& function, const Options& options) {
        compiler::Compiled compiled = compiler::compile(function, options);
        return std::pair(std::move(compiled.artifact), std::move(compiled.log));
      },
      WithoutGil());
  module.def(
      "parameter_kinds",
      [](const ir::Function& function) {
        std::vector<std::pair<std::string, bool>> kinds;
        for (const ir::Parameter& parameter : function.parameters) {
          kinds.emplace_back(parameter.name(), static_cast<bool>(parameter.tensor));
        }
        return kinds;
      },
      "Each parameter's name, and whether it is a tensor.");
  module.def("set_cuda_search_paths", &codegen::set_cuda_search_paths, "libraries"_a, "includes"_a);
  module.def("translate_nvcc_flags", &codegen::translate_nvcc_flags);
  module.def("compile_nvshmem_bridge", [](const std::string& arch, const std::string& include_folder) {
    std::string cubin;
    {
      const nb::gil_scoped_release unlocked;
      cubin =
          codegen::compile_nvshmem_bridge(std::string(target::Target::named(arch).for_linking().arch), include_folder);
    }
    return as_bytes(cubin);
  });
  module.def("nvrtc_identity", &codegen::nvrtc_identity, WithoutGil());
  module.def(
      "nvrtc_version_and_path",
      [] { return std::pair(codegen::nvrtc_library().version, codegen::nvrtc_library().path); }, WithoutGil());
}

}  // namespace tileweave::python
