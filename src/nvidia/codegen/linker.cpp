#include "nvidia/codegen/linker.h"

#include <dlfcn.h>

#include <stdexcept>

#include "nvidia/codegen/nvrtc_library.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

constexpr int kCubin = 1, kArchive = 6;

/// The part of nvJitLink's C interface that tileweave uses. Every function returns 0 on success.
struct JitLink {
  using Handle = void*;

  /// The two calls that fetch one product of a link.
  struct Output {
    int (*size)(Handle, size_t*);
    int (*copy)(Handle, char*);
  };

  int (*create)(Handle*, unsigned count, const char** options);
  int (*add_data)(Handle, int kind, const void* data, size_t bytes, const char* name);
  int (*add_file)(Handle, int kind, const char* path);
  int (*complete)(Handle);
  int (*destroy)(Handle*);
  Output errors, cubin;
};

JitLink load() {
  const std::string name = format("libnvJitLink.so.{}", nvrtc_library().version / 100);
  void* handle = open_cuda_library({name});
  if (handle == nullptr) throw std::runtime_error(format("{} was not found; install tileweave[nvshmem]", name));
  const auto resolve = [&]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(handle, symbol));
    if (!function) throw std::runtime_error(format("{} lacks {}; install tileweave[nvshmem]", name, symbol));
  };
  JitLink library{};
  resolve("nvJitLinkCreate", library.create);
  resolve("nvJitLinkAddData", library.add_data);
  resolve("nvJitLinkAddFile", library.add_file);
  resolve("nvJitLinkComplete", library.complete);
  resolve("nvJitLinkDestroy", library.destroy);
  resolve("nvJitLinkGetErrorLogSize", library.errors.size);
  resolve("nvJitLinkGetErrorLog", library.errors.copy);
  resolve("nvJitLinkGetLinkedCubinSize", library.cubin.size);
  resolve("nvJitLinkGetLinkedCubin", library.cubin.copy);
  return library;
}

const JitLink& jit_link() {
  static const JitLink library = load();
  return library;
}

class Link {
 public:
  explicit Link(const std::string& arch) {
    const std::string option = "-arch=" + arch;
    const char* options = option.c_str();
    if (library_.create(&handle_, 1, &options) == 0) return;
    if (handle_ != nullptr) library_.destroy(&handle_);
    throw std::runtime_error(format("nvJitLink cannot link for {}", arch));
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { library_.destroy(&handle_); }

  void add_cubin(const std::string& cubin) {
    check(library_.add_data(handle_, kCubin, cubin.data(), cubin.size(), "kernel"), "reading device code");
  }
  void add_archive(const std::string& path) {
    check(library_.add_file(handle_, kArchive, path.c_str()), "reading " + path);
  }
  std::string finish() {
    check(library_.complete(handle_), "linking");
    return bytes(library_.cubin);
  }

 private:
  std::string bytes(const JitLink::Output& output) const {
    size_t size = 0;
    if (output.size(handle_, &size) != 0) return {};
    std::string data(size, '\0');
    return size > 0 && output.copy(handle_, data.data()) == 0 ? data : "";
  }

  void check(int status, const std::string& doing) const {
    if (status == 0) return;
    const std::string log = bytes(library_.errors);
    throw std::runtime_error(
        format("nvJitLink failed with status {} while {}:\n{}", status, doing, log.substr(0, log.find('\0'))));
  }

  const JitLink& library_ = jit_link();
  JitLink::Handle handle_ = nullptr;
};

}  // namespace

std::string link_cubin(const std::string& cubin, const DeviceLibraries& libraries, const std::string& arch) {
  Link link(arch);
  link.add_cubin(cubin);
  for (const std::string& other : libraries.cubins) link.add_cubin(other);
  for (const std::string& path : libraries.archives) link.add_archive(path);
  return link.finish();
}

}  // namespace tileweave::codegen
