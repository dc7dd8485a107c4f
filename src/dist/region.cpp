#include "dist/region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "dist/cuda_calls.h"
#include "runtime/cuda_device.h"
#include "support/rank_table.h"
#include "support/text.h"

namespace tileweave::dist {
namespace {

using runtime::Place;
using runtime::cuda::Address;
using runtime::cuda::driver;

constexpr size_t kPage = rank_table::kPage;

class File {
 public:
  File(int descriptor, const std::string& doing) : descriptor_(descriptor) {
    if (descriptor < 0) throw std::system_error(errno, std::generic_category(), doing);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

class HostRegion final : public Region {
 public:
  explicit HostRegion(size_t bytes)
      : file_(memfd_create("tileweave-heap", MFD_CLOEXEC), "creating a heap"), bytes_(bytes) {
    if (ftruncate(file_.descriptor(), static_cast<off_t>(bytes)) != 0) fail();
    map();
  }
  HostRegion(const std::string& path, size_t bytes)
      : file_(open(path.c_str(), O_RDWR | O_CLOEXEC), "opening another rank's heap"), bytes_(bytes) {
    map();
  }
  ~HostRegion() override { munmap(reserved_, bytes_ + kPage); }

  void* base() const override { return base_; }
  std::string handle() const override { return format("/proc/{}/fd/{}", getpid(), file_.descriptor()); }
  uint64_t identity() const override {
    struct stat status {};
    if (fstat(file_.descriptor(), &status) != 0) fail();
    return status.st_ino;
  }

 private:
  [[noreturn]] void fail() const {
    const int error = errno;
    throw std::system_error(error, std::generic_category(), format("mapping a heap of {} bytes", bytes_));
  }
  /// Reserves a page more than it needs, so that it can start at a multiple of one.
  void map() {
    size_t room = bytes_ + kPage;
    base_ = reserved_ = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved_ == MAP_FAILED) fail();
    std::align(kPage, bytes_, base_, room);
    if (mmap(base_, bytes_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE | MAP_FIXED, file_.descriptor(), 0) ==
        MAP_FAILED) {
      munmap(reserved_, bytes_ + kPage);
      fail();
    }
  }

  File file_;
  size_t bytes_;
  void* reserved_ = nullptr;
  void* base_ = nullptr;
};

class GpuRegion final : public Region {
 public:
  // The driver aligns whole pages. It packs smaller allocations together, and would share its neighbours with it.
  GpuRegion(int gpu, size_t bytes)
      : gpu_(gpu),
        device_(runtime::cuda_platform().device(gpu)),
        base_(device_->allocate((bytes + kPage - 1) / kPage * kPage)) {}
  ~GpuRegion() override { device_->release(base_); }

  void clear(size_t bytes) {
    device_->fill(base_, 0, bytes, nullptr);
    device_->synchronize(nullptr);
  }

  void* base() const override { return base_; }
  std::string handle() const override {
    const cuda::OnGpu scope(gpu_);
    cuda::IpcHandle handle{};
    driver().check(cuda::calls().export_memory(&handle, reinterpret_cast<Address>(base_)), "sharing a heap");
    return {handle.bytes.begin(), handle.bytes.end()};
  }

 private:
  int gpu_;
  std::shared_ptr<runtime::Device> device_;
  void* base_;
};

class MappedGpuRegion final : public Region {
 public:
  MappedGpuRegion(int gpu, const std::string& bytes)
      : context_(cuda::primary_context(gpu)), unmap_(cuda::calls().unmap_memory) {
    cuda::IpcHandle handle{};
    if (bytes.size() != handle.bytes.size()) throw std::invalid_argument("another rank's heap is not on a GPU");
    std::memcpy(handle.bytes.data(), bytes.data(), bytes.size());
    const cuda::OnGpu scope(context_);
    driver().check(cuda::calls().import_memory(&address_, handle, cuda::kEnablePeerAccess),
                   "mapping another rank's heap");
  }
  ~MappedGpuRegion() override {
    const cuda::OnGpu scope(context_);
    unmap_(address_);
  }

  void* base() const override { return reinterpret_cast<void*>(address_); }
  std::string handle() const override { return {}; }

 private:
  runtime::cuda::Handle context_;
  decltype(cuda::calls().unmap_memory) unmap_;  // Looking it up can throw, which a destructor must not.
  Address address_ = 0;
};

bool is_mapped_on_host(uintptr_t address, size_t bytes) {
  const uintptr_t start = address - address % getpagesize();
  return msync(reinterpret_cast<void*>(start), address - start + bytes, MS_ASYNC) == 0;
}

/// Pinned host memory counts for every GPU.
bool is_on_gpu(int gpu, Address address) {
  constexpr int kMemoryType = 2, kDeviceOrdinal = 9;
  constexpr unsigned kHostMemory = 1;
  const cuda::OnGpu scope(gpu);
  unsigned type = 0;
  int owner = -1;
  if (cuda::calls().pointer_attribute(&type, kMemoryType, address) != runtime::cuda::kSuccess) return false;
  if (type == kHostMemory) return true;
  return cuda::calls().pointer_attribute(&owner, kDeviceOrdinal, address) == runtime::cuda::kSuccess && owner == gpu;
}

}  // namespace

void check_address(Place place, uintptr_t address, size_t bytes) {
  if (bytes == 0) return;
  const uintptr_t last = address + (bytes - 1);
  const bool is_there = place.kind == Place::Kind::Host
                            ? is_mapped_on_host(address, bytes)
                            : is_on_gpu(place.index, address) && is_on_gpu(place.index, last);
  if (last < address || !is_there) {
    throw std::invalid_argument(format("the {} bytes at address {} are not memory of {}", bytes, address, place));
  }
}

std::shared_ptr<Region> make_region(Place place, size_t bytes) {
  if (place.kind == Place::Kind::Host) return std::make_shared<HostRegion>(bytes);
  auto region = std::make_shared<GpuRegion>(place.index, bytes);
  region->clear(bytes);
  return region;
}

std::shared_ptr<Region> open_region(Place place, const std::string& handle, size_t bytes) {
  if (place.kind == Place::Kind::Host) return std::make_shared<HostRegion>(handle, bytes);
  return std::make_shared<MappedGpuRegion>(place.index, handle);
}

}  // namespace tileweave::dist
