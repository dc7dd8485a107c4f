#include "nvidia/codegen/nvrtc_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <stdexcept>

#include "nvidia/codegen/nvrtc.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

struct SearchPaths {
  std::mutex mutex;
  std::vector<std::string> libraries, includes;
};

SearchPaths& search_paths() {
  static SearchPaths paths;
  return paths;
}

/// The configured folders of one kind, then that kind's folder in each toolkit that the machine may have.
std::vector<std::string> folders(std::vector<std::string> SearchPaths::*kind, std::string_view in_toolkit) {
  const std::lock_guard lock(search_paths().mutex);
  std::vector<std::string> found = search_paths().*kind;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) found.push_back(format("{}/{}", root, in_toolkit));
  }
  found.push_back(format("/usr/local/cuda/{}", in_toolkit));
  return found;
}

void* open_library() {
  if (void* handle = open_cuda_library({"libnvrtc.so.13", "libnvrtc.so.12"})) return handle;
  throw std::runtime_error(format(
      "NVRTC 12 or 13 was not found in {} or on the library path; install tileweave[cu13] or tileweave[cu12], or set "
      "CUDA_HOME",
      join(folders(&SearchPaths::libraries, "lib64"))));
}

template <class Function>
void resolve(void* handle, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(handle, name));
  if (!function) throw std::runtime_error(format("the NVRTC library lacks {}", name));
}

NvrtcLibrary load() {
  void* handle = open_library();
  NvrtcLibrary library{};
  resolve(handle, "nvrtcCreateProgram", library.create);
  resolve(handle, "nvrtcCompileProgram", library.compile);
  resolve(handle, "nvrtcDestroyProgram", library.destroy);
  resolve(handle, "nvrtcGetErrorString", library.describe);
  resolve(handle, "nvrtcGetProgramLogSize", library.log.size);
  resolve(handle, "nvrtcGetProgramLog", library.log.copy);
  resolve(handle, "nvrtcGetPTXSize", library.ptx.size);
  resolve(handle, "nvrtcGetPTX", library.ptx.copy);
  resolve(handle, "nvrtcGetCUBINSize", library.cubin.size);
  resolve(handle, "nvrtcGetCUBIN", library.cubin.copy);

  int (*version)(int*, int*) = nullptr;
  resolve(handle, "nvrtcVersion", version);
  int major = 0;
  int minor = 0;
  version(&major, &minor);
  library.version = major * 100 + minor;

  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(version), &info) != 0) library.path = info.dli_fname;
  // NVRTC opens its built-ins by bare name, which finds them outside the library path only if they are open already.
  const std::string folder = library.path.substr(0, library.path.rfind('/') + 1);
  dlopen(format("{}libnvrtc-builtins.so.{}.{}", folder, major, minor).c_str(), RTLD_NOW | RTLD_LOCAL);
  return library;
}

}  // namespace

void* open_cuda_library(const std::vector<std::string>& names) {
  std::vector<std::string> prefixes = folders(&SearchPaths::libraries, "lib64");
  for (std::string& prefix : prefixes) prefix += '/';
  prefixes.emplace_back();  // The dynamic loader's own path.
  for (const std::string& prefix : prefixes) {
    for (const std::string& name : names) {
      if (void* handle = dlopen((prefix + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
    }
  }
  return nullptr;
}

const NvrtcLibrary& nvrtc_library() {
  static const NvrtcLibrary library = load();
  return library;
}

std::vector<std::string> cuda_include_folders() { return folders(&SearchPaths::includes, "include"); }

void set_cuda_search_paths(std::vector<std::string> library_folders, std::vector<std::string> include_folders) {
  const std::lock_guard lock(search_paths().mutex);
  search_paths().libraries = std::move(library_folders);
  search_paths().includes = std::move(include_folders);
}

}  // namespace tileweave::codegen
