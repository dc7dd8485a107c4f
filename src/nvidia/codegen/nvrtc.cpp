#include "nvidia/codegen/nvrtc.h"

#include <sys/stat.h>

#include <algorithm>
#include <stdexcept>

#include "nvidia/codegen/local_paths.h"
#include "nvidia/codegen/nvcc_flags.h"
#include "nvidia/codegen/nvrtc_library.h"
#include "nvidia/codegen/stand_in_headers.h"
#include "support/error.h"

namespace tileweave::codegen {
namespace {

constexpr int kFirstVersionWithMinimal = 1204;
constexpr int kFirstVersionWithCache = 1209;

class Program {
 public:
  explicit Program(const std::string& source) {
    const Headers& headers = stand_in_headers();
    const std::string name = format("{}kernel.cu", kWorkingDirectory);
    check(library_.create(&handle_, source.c_str(), name.c_str(), static_cast<int>(headers.names.size()),
                          headers.texts.data(), headers.names.data()));
  }
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program() { library_.destroy(&handle_); }

  /// Returns the log.
  std::string compile(std::vector<std::string> options) {
    FolderAliases aliases;
    std::vector<const char*> pointers;
    pointers.reserve(options.size());
    for (std::string& option : options) {
      option = aliases.in_option(option);
      pointers.push_back(option.c_str());
    }
    const int status = library_.compile(handle_, static_cast<int>(pointers.size()), pointers.data());
    std::string log = aliases.restored(text(library_.log));
    if (status == 0) return log;
    if (log.find("invalid value for --gpu-architecture") != std::string::npos) {
      throw CompileError({}, "{} at {} cannot compile for this architecture", nvrtc_identity(), library_.path)
          .help("install tileweave[cu13], and a driver for CUDA 13");
    }
    throw CompileError({}, "the CUDA compiler failed with {}:\n{}", library_.describe(status), log);
  }

  std::string bytes(const NvrtcLibrary::Output& output) const {
    size_t size = 0;
    check(output.size(handle_, &size));
    std::string data(size, '\0');
    if (size > 0) check(output.copy(handle_, data.data()));
    return data;
  }

  std::string text(const NvrtcLibrary::Output& output) const {
    std::string data = bytes(output);
    data.erase(data.find_last_not_of('\0') + 1);
    return data;
  }

 private:
  void check(int status) const {
    if (status != 0) throw std::runtime_error(format("NVRTC failed with {}", library_.describe(status)));
  }

  const NvrtcLibrary& library_ = nvrtc_library();
  NvrtcLibrary::Program handle_ = nullptr;
};

std::vector<std::string> options_for(const NvrtcRequest& request, int version) {
  std::vector<std::string> options = translate_nvcc_flags(request.flags);
  const auto given = [&](std::string_view name) {
    return std::ranges::any_of(options, [&](const std::string& o) { return o.starts_with(name); });
  };
  const bool uses_headers = request.source.find("#include") != std::string::npos || given("--pre-include");
  const std::string number = request.arch.substr(request.arch.find('_') + 1);
  options.push_back(format("--gpu-architecture={}_{}", request.assemble ? "sm" : "compute", number));
  options.emplace_back("--device-as-default-execution-space");
  if (!given("--std")) options.emplace_back("--std=c++17");
  if (!given("--device-debug")) options.emplace_back("--generate-line-info");
  if (request.fast_math && !given("--use_fast_math")) options.emplace_back("--use_fast_math");
  if (request.assemble) options.emplace_back("--ptxas-options=-v");
  if (request.relocatable) options.emplace_back("--relocatable-device-code=true");
  // NVRTC's own cache would start the driver, and gives back no log.
  if (version >= kFirstVersionWithCache) options.emplace_back("--no-cache");
  if (uses_headers) {
    for (const std::string& folder : cuda_include_folders()) {
      options.push_back("--include-path=" + folder);
      options.push_back("--include-path=" + folder + "/cccl");
    }
  } else if (version >= kFirstVersionWithMinimal) {
    options.emplace_back("--minimal");  // Leaves out textures and the device runtime, which only extern code could use.
  }
  return options;
}

}  // namespace

NvrtcResult compile_cuda(const NvrtcRequest& request) {
  const NvrtcLibrary& library = nvrtc_library();
  Program program(request.source);
  const std::vector<std::string> options = options_for(request, library.version);
  NvrtcResult result{.log = program.compile(options)};
  result.ptx = program.text(library.ptx);
  if (request.assemble) result.cubin = program.bytes(library.cubin);
  if (!request.keeps_folders) erase_folders(result, std::ranges::find(options, "--device-debug") != options.end());
  return result;
}

std::string nvrtc_identity() {
  const NvrtcLibrary& library = nvrtc_library();
  // NVRTC does not tell its patch level, but its builds differ in size.
  struct stat file {};
  stat(library.path.c_str(), &file);
  return format("nvrtc {}.{} ({} bytes)", library.version / 100, library.version % 100, file.st_size);
}

}  // namespace tileweave::codegen
