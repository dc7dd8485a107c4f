// An exported library, less its kernel. `export_library` appends the artifact, and turns the placeholder below into a
// last loadable segment that maps it. So exporting needs no compiler or linker.

#include <elf.h>

#include "api/export/platform.h"
#include "ffi/entry_points.h"
#include "ffi/own_segments.h"
#include "plan/artifact_format.h"

// An empty note, which gets the library a section header and a program header that nothing needs.
asm(".pushsection .tileweave, \"a\", %note\n.balign 4\n.long 0, 0, 0\n.popsection");

namespace tileweave::exported {
namespace {

using runtime::Launcher;

Launcher* make_launcher() {
  const std::vector<plan::ArtifactPtr> variants = plan::from_bytes(ffi::own_segments(PT_LOAD).back());
  return new Launcher(variants.front(), platform(), std::bind_front(plan::find_variant, variants));
}

int enter(ffi::EntryPoint entry, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
  try {
    static Launcher* const launcher = make_launcher();
    return ffi::enter(*launcher, entry, {arguments, static_cast<size_t>(count)}, *result);
  } catch (...) {
    return ffi::raise_current_exception(false);
  }
}

}  // namespace

// tvm-ffi's convention fixes these names.
extern "C" {

TVM_FFI_DLL_EXPORT int __tvm_ffi_main(void* /*self*/, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
  return enter(ffi::call, arguments, count, result);
}

TVM_FFI_DLL_EXPORT int __tvm_ffi_result_layouts(void* /*self*/, const TVMFFIAny* arguments, int32_t count,
                                                TVMFFIAny* result) {
  return enter(ffi::result_layouts, arguments, count, result);
}

TVM_FFI_DLL_EXPORT int __tvm_ffi_signature(void* /*self*/, const TVMFFIAny* arguments, int32_t count,
                                           TVMFFIAny* result) {
  return enter(ffi::signature, arguments, count, result);
}
}

}  // namespace tileweave::exported
