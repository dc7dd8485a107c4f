#include "dist/nvshmem.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "dist/arena.h"
#include "dist/cuda_calls.h"
#include "runtime/cuda_device.h"
#include "support/rank_table.h"
#include "support/text.h"

namespace tileweave::dist {
namespace {

constexpr unsigned kWithUniqueId = 8;

/// NVSHMEM's structures start with their version and size.
template <class T>
constexpr int version_of() {
  return (1 << 16) + static_cast<int>(sizeof(T));
}

struct UniqueId {
  int version = version_of<UniqueId>();
  std::array<char, 124> contents{};
};

struct UniqueIdArguments {
  int version = version_of<UniqueIdArguments>();
  const UniqueId* id = nullptr;
  int pe = -1, pes = -1;
};

struct StartArguments {
  int version = version_of<StartArguments>();
  UniqueIdArguments unique_id;
  std::array<char, 96> padding{};
};

struct StartAttributes {
  int version = version_of<StartAttributes>();
  void* communicator = nullptr;
  StartArguments arguments;
};
static_assert(sizeof(UniqueId) == 128 && sizeof(StartAttributes) == 144);

class NvshmemRegion final : public Region {
 public:
  NvshmemRegion(void* base, std::shared_ptr<Region> own) : base_(base), own_(std::move(own)) {}

  void* base() const override { return base_; }
  std::string handle() const override { return {}; }

 private:
  void* base_;
  std::shared_ptr<Region> own_;
};

}  // namespace

template <class Result, class... Arguments>
Result Nvshmem::call(const char* name, Arguments... arguments) const {
  auto* function = reinterpret_cast<Result (*)(Arguments...)>(dlsym(library_, name));
  if (function == nullptr) throw std::runtime_error(format("NVSHMEM lacks {}; install tileweave[nvshmem]", name));
  const cuda::OnGpu scope(gpu_);
  return function(arguments...);
}

template <class... Arguments>
void Nvshmem::call_checked(const char* name, Arguments... arguments) const {
  if (const int status = call<int>(name, arguments...); status != 0) {
    throw std::runtime_error(format("{} failed with status {}; NVSHMEM_DEBUG=INFO tells more", name, status));
  }
}

Nvshmem::Nvshmem(const std::string& path, int gpu) : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)), gpu_(gpu) {
  if (library_ == nullptr) throw std::runtime_error(format("cannot open NVSHMEM: {}", dlerror()));
}

std::string Nvshmem::make_unique_id() const {
  UniqueId id;
  call_checked("nvshmemx_get_uniqueid", &id);
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

void Nvshmem::start(int pe, int pes, const std::string& unique_id) {
  UniqueId id;
  if (unique_id.size() != sizeof id) {
    throw std::invalid_argument(format("a unique id has {} bytes, not {}", sizeof id, unique_id.size()));
  }
  std::memcpy(static_cast<void*>(&id), unique_id.data(), sizeof id);
  StartAttributes attributes;
  call_checked("nvshmemx_set_attr_uniqueid_args", pe, pes, &id, &attributes);
  call_checked("nvshmemx_hostlib_init_attr", kWithUniqueId, &attributes);
}

void Nvshmem::finish() {
  const std::scoped_lock lock(mutex_);
  for (const auto& loaded : modules_) forget(loaded->module().native_handle());
  modules_.clear();
  call<void>("nvshmemx_hostlib_finalize");
}

void Nvshmem::skip_exit_handlers() {
  const auto end_now = [](int status, void* /*argument*/) {
    runtime::LoadedModule::print_failed_assertions();
    static_cast<void>(std::fflush(nullptr));
    _exit(status);
  };
  on_exit(end_now, nullptr);
}

std::shared_ptr<Region> Nvshmem::allocate(size_t bytes) const {
  void* memory = call<void*>("nvshmem_align", static_cast<size_t>(rank_table::kGranule), bytes);
  if (memory == nullptr) {
    throw HeapExhausted(format("NVSHMEM cannot give {} bytes; NVSHMEM_SYMMETRIC_SIZE may limit its heap", bytes));
  }
  const auto device = runtime::cuda_platform().device(gpu_);
  device->fill(memory, 0, bytes, nullptr);
  device->synchronize(nullptr);
  return std::make_shared<NvshmemRegion>(memory, nullptr);
}

void Nvshmem::release(void* memory) const { call<void>("nvshmem_free", memory); }

std::shared_ptr<Region> Nvshmem::on_pe(const std::shared_ptr<Region>& own, int pe) const {
  void* mapped = call<void*>("nvshmem_ptr", own->base(), pe);
  return mapped == nullptr ? nullptr : std::make_shared<NvshmemRegion>(mapped, own);
}

void Nvshmem::adopt(const std::shared_ptr<runtime::LoadedModule>& loaded) {
  const std::scoped_lock lock(mutex_);
  if (modules_.contains(loaded)) return;
  introduce(loaded->module().native_handle());
  modules_.insert(loaded);
}

void Nvshmem::introduce(void* module) const { call_checked("nvshmemx_cumodule_init", module); }
void Nvshmem::forget(void* module) const { call_checked("nvshmemx_cumodule_finalize", module); }
void Nvshmem::complete_transfers(runtime::Stream stream) const { call<void>("nvshmemx_quiet_on_stream", stream); }

}  // namespace tileweave::dist
