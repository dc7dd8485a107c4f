#include <elf.h>
#include <nanobind/stl/filesystem.h>

#include <cstring>
#include <exception>
#include <system_error>

#include "bindings.h"
#include "ffi/own_segments.h"
#include "sim/simulator.h"
#include "support/error.h"
#include "support/replace_file.h"

namespace tileweave::python {
namespace {

namespace nb = nanobind;

/// Messages quote users' files and the CUDA compiler's log, which need not be valid UTF-8.
nb::object lenient_str(const char* text) {
  return nb::steal(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
}

template <class... Args>
void raise_as(const char* class_name, const Args&... args) {
  const nb::object type = nb::module_::import_("tileweave._errors").attr(class_name);
  PyErr_SetObject(type.ptr(), type(args...).ptr());
}

void raise_compile_error(const CompileError& error) {
  const Location& at = error.location();
  raise_as("CompileError", lenient_str(error.what()), at ? lenient_str(at.file().c_str()) : nb::none(),
           at ? nb::cast(at.line()) : nb::none(), lenient_str(error.message().c_str()),
           lenient_str(error.help_text().c_str()));
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const CompileError& error) {
    raise_compile_error(error);
  } catch (const sim::SimulationError& error) {
    raise_as("SimulationError", lenient_str(error.what()));
  } catch (const InternalError& error) {
    raise_as("InternalError", lenient_str(error.what()));
  }
}

/// Differs between any two builds of the extension: its notes hold the linker's hash of it.
nb::bytes build_id() {
  std::string notes;
  for (const std::string_view segment : ffi::own_segments(PT_NOTE)) notes += segment;
  return nb::bytes(notes.data(), notes.size());
}

void replace_file_or_raise(const nb::object& path, const nb::bytes& contents, bool executable) {
  const auto native = nb::cast<std::filesystem::path>(path);
  const std::string_view bytes(contents.c_str(), contents.size());
  try {
    const nb::gil_scoped_release released;
    replace_file(native, bytes, executable);
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrnoWithFilenameObject(PyExc_OSError, path.ptr());
    throw nb::python_error();
  }
}

}  // namespace

NB_MODULE(_core, module) {
  module.attr("version") = TILEWEAVE_VERSION;
  // Kernels held in users' globals outlive the module, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  module.def("build_id", build_id);
  module.def("replace_file", replace_file_or_raise, nb::arg("path"), nb::arg("contents"),
             nb::arg("executable") = false);
  bind_ir(module);
  bind_compiler(module);
  bind_ir_text(module);
  bind_report(module);
  bind_eval(module);
  bind_runtime(module);
  bind_torch_call(module);
  bind_remote(module);
  bind_scales(module);
  bind_dist(module);
  bind_raw_kernel(module);
}

}  // namespace tileweave::python
