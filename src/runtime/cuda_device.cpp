#include "runtime/cuda_device.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>
#include <mutex>

#include "runtime/cuda_driver.h"
#include "runtime/driver_ptx.h"
#include "support/text.h"

namespace tileweave::runtime {
namespace {

using cuda::driver;
using cuda::Handle;

constexpr unsigned kLargestPortableCluster = 8;

void check(cuda::Result result, std::string_view doing) { driver().check(result, doing); }
cuda::Address to_address(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

int device_handle(int index) {
  int device = 0;
  check(driver().get_device(&device, index), format("opening GPU {}", index));
  return device;
}

int attribute(int device, cuda::DeviceAttribute which) {
  int value = 0;
  check(driver().device_attribute(&value, which, device), "reading a GPU's properties");
  return value;
}

int current_index() {
  // compute-sanitizer would count asking without a context as an error of the program's.
  Handle context = nullptr;
  int index = 0;
  driver().current_context(&context);
  return context != nullptr && driver().current_device(&index) == cuda::kSuccess ? index : 0;
}

GpuInfo query(int index) {
  const int device = device_handle(index);
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, device), "reading a GPU's name");
  return {.index = index,
          .name = name.data(),
          .major = attribute(device, cuda::DeviceAttribute::Major),
          .minor = attribute(device, cuda::DeviceAttribute::Minor),
          .multiprocessors = attribute(device, cuda::DeviceAttribute::Multiprocessors),
          .shared_bytes_per_block = attribute(device, cuda::DeviceAttribute::SharedBytesPerBlock),
          .persisting_l2_bytes = attribute(device, cuda::DeviceAttribute::LargestPersistingL2)};
}

/// Makes a context current for a scope. It does not throw: if it fails, so does the call that it guards.
class InContext {
 public:
  explicit InContext(Handle context) {
    Handle current = nullptr;
    driver().current_context(&current);
    pushed_ = current != context && driver().push_context(context) == cuda::kSuccess;
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    Handle popped = nullptr;
    if (pushed_) driver().pop_context(&popped);
  }

 private:
  bool pushed_;
};

/// Also allows the calls that would otherwise spoil a graph which some stream is capturing.
class OutsideCapture {
 public:
  explicit OutsideCapture(Handle context) : context_(context) { driver().exchange_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { driver().exchange_capture_mode(&mode_); }

 private:
  InContext context_;
  cuda::CaptureMode mode_ = cuda::CaptureMode::Relaxed;
};

/// Sets aside room in L2 for one launch's window, unless the program has set aside enough, and then gives it back.
class L2SetAside {
 public:
  explicit L2SetAside(size_t bytes) : lock_(mutex()) {
    check(driver().get_limit(&previous_, cuda::Limit::PersistingL2), "reading the persisting L2 size");
    raised_ = previous_ < bytes;
    if (raised_) check(driver().set_limit(cuda::Limit::PersistingL2, bytes), "setting the persisting L2 size");
  }
  L2SetAside(const L2SetAside&) = delete;
  L2SetAside& operator=(const L2SetAside&) = delete;
  ~L2SetAside() {
    if (!raised_) return;
    if (previous_ == 0) driver().reset_persisting_l2();  // Otherwise some persisting lines are the program's own.
    driver().set_limit(cuda::Limit::PersistingL2, previous_);
  }

 private:
  static std::mutex& mutex() {
    static std::mutex instance;
    return instance;
  }

  std::scoped_lock<std::mutex> lock_;
  size_t previous_ = 0;
  bool raised_ = false;
};

cuda::MapType map_type(DType type) {
  switch (type.lanes == 1 ? type.scalar : Scalar::Handle) {
    case Scalar::Int32: return cuda::MapType::Int32;
    case Scalar::Int64: return cuda::MapType::Int64;
    case Scalar::Float16: return cuda::MapType::Float16;
    case Scalar::BFloat16: return cuda::MapType::BFloat16;
    case Scalar::TFloat32:
    case Scalar::Float32: return cuda::MapType::Float32;
    case Scalar::Float64: return cuda::MapType::Float64;
    case Scalar::Float4E2M1Unpacked: return cuda::MapType::UnpackedNibbles;
    case Scalar::Float6E2M3Unpacked:
    case Scalar::Float6E3M2Unpacked: return cuda::MapType::UnpackedSixBits;
    default: break;
  }
  switch (type.bits()) {
    case 8: return cuda::MapType::UInt8;
    case 16: return cuda::MapType::UInt16;
    case 32: return cuda::MapType::UInt32;
    case 64: return cuda::MapType::UInt64;
    default: throw cuda::DriverError(format("a tensor map cannot hold {}", type));
  }
}

cuda::MapSwizzle map_swizzle(int bytes) {
  switch (bytes) {
    case 32: return cuda::MapSwizzle::Bytes32;
    case 64: return cuda::MapSwizzle::Bytes64;
    case 128: return cuda::MapSwizzle::Bytes128;
    default: return cuda::MapSwizzle::None;
  }
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index)
      : info_(query(index)),
        largest_l2_window_(attribute(device_handle(index), cuda::DeviceAttribute::LargestL2Window)) {
    check(driver().retain_primary_context(&context_, device_handle(index)), "creating a context");
  }

  Handle context() const { return context_; }
  const GpuInfo& info() const { return info_; }
  size_t largest_l2_window() const { return largest_l2_window_; }

  int multiprocessor_count() const override { return info_.multiprocessors; }
  std::unique_ptr<Module> load(const plan::ModuleImage& image) override;

  void encode(const TensorMapSpec& spec, EncodedTensorMap& map) override {
    static constexpr std::array<uint32_t, 5> kEveryElement{1, 1, 1, 1, 1};
    const InContext scope(context_);
    if (const auto step = static_cast<uint32_t>(spec.pixel_step); step != 0) {
      const std::array first{spec.first_pixel, spec.first_pixel};
      const std::array last{spec.last_pixel, spec.last_pixel};
      const std::array<uint32_t, 4> steps{1, step, step, 1};
      check(driver().encode_im2col_map(&map, map_type(spec.dtype), spec.rank, spec.base, spec.dims.data(),
                                       spec.byte_strides.data(), first.data(), last.data(), spec.box[0], spec.box[1],
                                       steps.data(), cuda::MapInterleave::None, map_swizzle(spec.swizzle_bytes),
                                       cuda::MapPromotion::Bytes128, cuda::MapFill::Zero),
            "encoding an im2col tensor map");
    } else {
      check(driver().encode_map(&map, map_type(spec.dtype), spec.rank, spec.base, spec.dims.data(),
                                spec.byte_strides.data(), spec.box.data(), kEveryElement.data(),
                                cuda::MapInterleave::None, map_swizzle(spec.swizzle_bytes),
                                cuda::MapPromotion::Bytes128, cuda::MapFill::Zero),
            "encoding a tensor map");
    }
    stop_reads_past_small_tensor(spec, info_, map);
  }

  void* allocate(size_t bytes) override {
    const OutsideCapture scope(context_);
    cuda::Address address = 0;
    check(driver().allocate(&address, bytes), "allocating memory");
    return reinterpret_cast<void*>(address);
  }
  void* allocate_in_order(size_t bytes, Stream stream) override {
    const InContext scope(context_);
    cuda::Address address = 0;
    check(driver().allocate_in_order(&address, bytes, stream), "allocating scratch memory");
    return reinterpret_cast<void*>(address);
  }
  void* allocate_host_visible(size_t bytes) override {
    const OutsideCapture scope(context_);
    void* memory = nullptr;
    check(driver().allocate_host(&memory, bytes, cuda::kPortableAndMapped), "allocating pinned memory");
    return memory;
  }
  void* mapped_address(void* host, size_t bytes) override {
    const OutsideCapture scope(context_);
    cuda::Address first = 0;
    cuda::Address last = 0;
    const bool is_mapped = driver().map_host(&first, host, 0) == cuda::kSuccess &&
                           driver().map_host(&last, static_cast<char*>(host) + bytes - 1, 0) == cuda::kSuccess;
    return is_mapped && last - first == bytes - 1 ? reinterpret_cast<void*>(first) : nullptr;
  }

  // Destructors call these, perhaps after a trap or while the driver shuts down, so their results are ignored.
  void release(void* memory) override {
    const OutsideCapture scope(context_);
    driver().release(to_address(memory));
  }
  void release_in_order(void* memory, Stream stream) override {
    const InContext scope(context_);
    driver().release_in_order(to_address(memory), stream);
  }
  void release_host_visible(void* memory) override {
    const OutsideCapture scope(context_);
    driver().release_host(memory);
  }

  void fill(void* memory, uint8_t byte, size_t bytes, Stream stream) override {
    const InContext scope(context_);
    check(driver().fill(to_address(memory), byte, bytes, stream), "filling memory");
  }
  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    const InContext scope(context_);
    check(driver().copy(to_address(to), to_address(from), bytes, stream), "copying memory");
  }
  void synchronize(Stream stream) override {
    const InContext scope(context_);
    check(driver().synchronize(stream), "waiting for a stream");
  }
  bool is_capturing(Stream stream) override {
    if (stream == nullptr) return false;
    const InContext scope(context_);
    auto status = cuda::CaptureStatus::None;
    return driver().capture_status(stream, &status) == cuda::kSuccess && status != cuda::CaptureStatus::None;
  }

 private:
  GpuInfo info_;
  size_t largest_l2_window_;
  Handle context_ = nullptr;
};

/// A capture can wait directly only for events of its own, so there is an event for each. Its graph may also get nodes
/// that wait for the event of uncaptured work and record it, so that every replay takes its turn.
class CudaMark final : public StreamMark {
 public:
  CudaMark(Handle context, bool in_replays) : context_(context), in_replays_(in_replays) {}
  CudaMark(const CudaMark&) = delete;
  CudaMark& operator=(const CudaMark&) = delete;
  ~CudaMark() override {
    const OutsideCapture scope(context_);
    for (const auto& [capture, event] : events_) driver().destroy_event(event);
  }

  void set(Stream stream) override {
    const InContext scope(context_);
    const Capture capture = capture_of(stream);
    check(driver().record_event(event_of(capture), stream), "recording an event");
    if (capture && in_replays_)
      check(driver().record_event_with_flags(event_of({}), stream, cuda::kEventAsNode),
            "having a graph record an event");
  }

  void hold_back(Stream stream) override {
    const InContext scope(context_);
    const Capture capture = capture_of(stream);
    const auto found = events_.find(capture);
    if (found != events_.end()) check(driver().wait_for_event(stream, found->second, 0), "having a stream wait");
    if (capture && in_replays_)
      check(driver().wait_for_event(stream, event_of({}), cuda::kEventAsNode), "having a graph wait");
  }

 private:
  using Capture = std::optional<uint64_t>;

  static Capture capture_of(Stream stream) {
    if (stream == nullptr) return std::nullopt;
    auto status = cuda::CaptureStatus::None;
    uint64_t id = 0;
    check(driver().capture_info(stream, &status, &id, nullptr, nullptr, nullptr), "asking for a stream's capture");
    return status == cuda::CaptureStatus::None ? Capture() : id;
  }

  Handle event_of(Capture capture) {
    if (const auto found = events_.find(capture); found != events_.end()) return found->second;
    Handle event = nullptr;
    check(driver().create_event(&event, cuda::kEventWithoutTiming), "creating an event");
    return events_[capture] = event;
  }

  Handle context_;
  bool in_replays_;
  std::map<Capture, Handle> events_;
};

class CudaModule final : public Module {
 public:
  /// `level` is the optimisation level at which the driver assembles PTX.
  CudaModule(CudaDevice& device, const std::string& code, std::optional<uintptr_t> level) : device_(device) {
    const OutsideCapture scope(device_.context());
    auto option = cuda::JitOption::OptimizationLevel;
    auto* value = std::bit_cast<void*>(level.value_or(0));
    check(driver().load_module(&module_, code.c_str(), level ? 1 : 0, &option, &value), "loading a kernel");
  }
  CudaModule(const CudaModule&) = delete;
  CudaModule& operator=(const CudaModule&) = delete;
  ~CudaModule() override {
    const OutsideCapture scope(device_.context());
    driver().unload_module(module_);
  }

  void add_kernel(const std::string& name) {
    const OutsideCapture scope(device_.context());
    const std::string doing = format("loading kernel `{}`", name);
    Handle function = nullptr;
    check(driver().get_function(&function, module_, name.c_str()), doing);
    int static_bytes = 0;
    check(driver().function_attribute(&static_bytes, cuda::FunctionAttribute::StaticSharedBytes, function), doing);
    const int shared_bytes = device_.info().shared_bytes_per_block - static_bytes;
    check(driver().set_function_attribute(function, cuda::FunctionAttribute::MaxDynamicSharedBytes, shared_bytes),
          doing);
    kernels_.push_back({name, function, static_cast<uint32_t>(shared_bytes), std::make_unique<std::once_flag>()});
  }

  bool uses_local_memory() const {
    const OutsideCapture scope(device_.context());
    return std::ranges::any_of(kernels_, [](const Kernel& kernel) {
      int bytes = 0;
      check(driver().function_attribute(&bytes, cuda::FunctionAttribute::LocalBytes, kernel.function),
            format("loading kernel `{}`", kernel.name));
      return bytes > 0;
    });
  }

  void launch(const LaunchRequest& request) override {
    const InContext scope(device_.context());
    const Kernel& kernel = kernels_[request.kernel];
    if (request.resident_on > 0) check_residence(kernel, request);
    std::array<cuda::LaunchAttribute, 4> attributes{};
    cuda::LaunchConfig config{request.grid, request.block, request.shared_bytes, request.stream, attributes.data(), 0};
    const auto add = [&](cuda::LaunchAttribute::Id id) -> cuda::LaunchAttribute::Value& {
      attributes[config.attribute_count].id = id;
      return attributes[config.attribute_count++].value;
    };

    const uint32_t cluster_blocks = request.cluster[0] * request.cluster[1] * request.cluster[2];
    if (cluster_blocks > kLargestPortableCluster) allow_large_clusters(kernel);
    if (cluster_blocks > 1) add(cuda::LaunchAttribute::Id::Cluster).cluster = request.cluster;
    if (request.cooperative) add(cuda::LaunchAttribute::Id::Cooperative).flag = 1;
    if (request.programmatic) add(cuda::LaunchAttribute::Id::Programmatic).flag = 1;

    std::optional<L2SetAside> set_aside;
    if (const size_t bytes = std::min(request.l2_window.bytes, device_.largest_l2_window()); bytes > 0) {
      add(cuda::LaunchAttribute::Id::AccessWindow).window = {request.l2_window.base, bytes, request.l2_window.hit_ratio,
                                                             cuda::AccessProperty::Persisting,
                                                             cuda::AccessProperty::Streaming};
      // A graph records the window, but cannot record a limit.
      if (!device_.is_capturing(request.stream)) {
        set_aside.emplace(std::min<size_t>(bytes, device_.info().persisting_l2_bytes));
      }
    }
    const cuda::Result result =
        driver().launch(&config, kernel.function, const_cast<void**>(request.arguments.data()), nullptr);
    if (result != cuda::kSuccess) fail(result, kernel, request);
  }

  void* native_handle() const override { return module_; }

 private:
  struct Kernel {
    std::string name;
    Handle function;
    uint32_t largest_shared_bytes;
    std::unique_ptr<std::once_flag> large_clusters;
  };

  void check_residence(const Kernel& kernel, const LaunchRequest& request) const {
    const auto threads = static_cast<int>(request.block[0] * request.block[1] * request.block[2]);
    int each = 0;
    const cuda::Result result =
        driver().blocks_per_multiprocessor(&each, kernel.function, threads, request.shared_bytes);
    if (result != cuda::kSuccess || request.shared_bytes > kernel.largest_shared_bytes) fail(result, kernel, request);
    const int64_t blocks = int64_t{request.grid[0]} * request.grid[1] * request.grid[2];
    if (blocks <= int64_t{each} * request.resident_on) return;
    throw cuda::DriverError(
        format("invalid launch of kernel `{}`: a grid of {} blocks that wait for each other cannot be resident; "
               "{} multiprocessors hold {}",
               kernel.name, blocks, request.resident_on, each * request.resident_on));
  }

  static void allow_large_clusters(const Kernel& kernel) {
    // If this fails, so does the launch.
    std::call_once(*kernel.large_clusters, driver().set_function_attribute, kernel.function,
                   cuda::FunctionAttribute::NonPortableCluster, 1);
  }

  void fail(cuda::Result result, const Kernel& kernel, const LaunchRequest& request) const {
    if (request.shared_bytes > kernel.largest_shared_bytes) {
      throw cuda::DriverError(format("kernel `{}` needs {} bytes of shared memory, but {} offers {}", kernel.name,
                                     request.shared_bytes, device_.info().name, kernel.largest_shared_bytes));
    }
    check(result, format("launching `{}` on {} x {} x {} blocks", kernel.name, request.grid[0], request.grid[1],
                         request.grid[2]));
  }

  CudaDevice& device_;
  Handle module_ = nullptr;
  std::vector<Kernel> kernels_;
};

std::unique_ptr<Module> CudaDevice::load(const plan::ModuleImage& image) {
  const CodeForm form = runnable_form(image.arch, info_);
  if (form == CodeForm::Neither) {
    throw cuda::DriverError(
        format("a kernel compiled for {} cannot run on {}; compile it with target=\"cuda -arch=sm_{}{}\"", image.arch,
               info_.name, info_.major, info_.minor));
  }
  const auto load_code = [&](const std::string& code, std::optional<uintptr_t> level = std::nullopt) {
    auto module = std::make_unique<CudaModule>(*this, code, level);
    for (const plan::KernelInfo& kernel : image.kernels) module->add_kernel(kernel.name);
    return module;
  };
  if (form == CodeForm::Cubin && !image.cubin.empty()) return load_code(image.cubin);
  const std::string ptx = safe_for_driver(image.ptx);
  std::unique_ptr<CudaModule> module = load_code(ptx);
  if (has_half_registers(ptx) && module->uses_local_memory()) return load_code(ptx, kLevelThatSpillsHalvesRightly);
  return module;
}

std::shared_ptr<CudaDevice> open_device(int index) {
  // Never destroyed: kernels may be dropped while the process exits.
  static auto* const mutex = new std::mutex;
  static auto* const devices = new std::map<int, std::shared_ptr<CudaDevice>>;
  const std::scoped_lock lock(*mutex);
  std::shared_ptr<CudaDevice>& device = (*devices)[index];
  if (!device) device = std::make_shared<CudaDevice>(index);
  return device;
}

}  // namespace

Platform cuda_platform() {
  return {.memory = Place::Kind::Cuda, .device = open_device, .current_index = current_index};
}

std::optional<GpuInfo> find_gpu(std::optional<int> index) {
  try {
    return query(index ? *index : current_index());
  } catch (const cuda::DriverError&) {
    return std::nullopt;
  }
}

void order_streams(int gpu, Stream earlier, Stream later) {
  const InContext scope(open_device(gpu)->context());
  Handle event = nullptr;
  check(driver().create_event(&event, cuda::kEventWithoutTiming), "creating an event");
  const std::unique_ptr<void, cuda::Result (*)(Handle)> owner(event, driver().destroy_event);
  check(driver().record_event(event, earlier), "recording an event");
  check(driver().wait_for_event(later, event, 0), "having a stream wait");
}

std::unique_ptr<StreamMark> make_gpu_mark(int gpu, bool in_replays) {
  return std::make_unique<CudaMark>(open_device(gpu)->context(), in_replays);
}

void stop_reads_past_small_tensor(const TensorMapSpec& spec, const GpuInfo& gpu, EncodedTensorMap& map) {
  constexpr uint64_t kProbedBytes = uint64_t{128} << 10, kProbeBit = 85;
  // Gaps between the rows may not be mapped either, so only the elements count.
  auto span = static_cast<uint64_t>(spec.dtype.packed().bytes(static_cast<int64_t>(spec.dims[0])));
  uint64_t bytes = span;
  for (int axis = 1; axis < spec.rank && bytes < kProbedBytes; ++axis) {
    if (spec.byte_strides[axis - 1] != 0) bytes *= spec.dims[axis];
  }
  for (int axis = 1; axis < spec.rank; ++axis) span += (spec.dims[axis] - 1) * spec.byte_strides[axis - 1];
  if (gpu.major >= 10 && std::min(bytes, span) < kProbedBytes)
    map.opaque[kProbeBit / 64] &= ~(uint64_t{1} << kProbeBit % 64);
}

CodeForm runnable_form(const std::string& arch, const GpuInfo& gpu) {
  int number = 0;
  const std::string_view digits = std::string_view(arch).substr(arch.find('_') + 1);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  const int own = gpu.major * 10 + gpu.minor;
  if (own < number || (arch.ends_with('a') && own != number)) return CodeForm::Neither;
  if (gpu.major == number / 10) return CodeForm::Cubin;
  return arch.ends_with('f') ? CodeForm::Neither : CodeForm::Ptx;
}

}  // namespace tileweave::runtime
