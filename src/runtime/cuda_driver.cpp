#include "runtime/cuda_driver.h"

#include <dlfcn.h>

#include "support/text.h"

namespace tileweave::runtime::cuda {
namespace {

template <class Function>
void look_up(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr) {
    throw DriverError(format("the CUDA driver lacks {}; tileweave needs a driver for CUDA 12 or later", symbol));
  }
}

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw DriverError(format("there is no CUDA driver ({}); target=\"sim\" runs kernels without a GPU", dlerror()));
  }
  Driver opened;
#define TW_LOOK_UP(member, symbol, ...) look_up(library, #symbol, opened.member);
  TW_CUDA_FUNCTIONS(TW_LOOK_UP)
#undef TW_LOOK_UP
  opened.check(opened.init(0), "starting the driver");
  return opened;
}

}  // namespace

void Driver::check(Result result, std::string_view doing) const {
  if (result == kSuccess) return;
  const char* name = nullptr;
  const char* text = nullptr;
  error_name(result, &name);
  error_text(result, &text);
  throw DriverError(format("CUDA error while {}: {} ({})", doing, text != nullptr ? text : "unknown error",
                           name != nullptr ? name : to_text(result)));
}

const Driver& driver() {
  static const Driver opened = open_driver();
  return opened;
}

}  // namespace tileweave::runtime::cuda
