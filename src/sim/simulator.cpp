#include "sim/simulator.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <new>

#include "sim/grid.h"
#include "sim/loader.h"
#include "sim/machine.h"
#include "sim/recent_launches.h"
#include "sim/tensor_map.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

constexpr std::align_val_t kAllocationAlignment{256};
constexpr int kMaxMultiprocessors = 1024;

class SimulatedDevice : public Simulator, public std::enable_shared_from_this<SimulatedDevice> {
 public:
  struct Region {
    std::string name;
    size_t bytes = 0;
    std::shared_ptr<void> owner;  // Null for exposed memory.
  };
  using Regions = std::map<const void*, Region>;

  explicit SimulatedDevice(Options options) : options_(std::move(options)) {
    if (options_.multiprocessors < 1 || options_.multiprocessors > kMaxMultiprocessors) {
      throw std::invalid_argument(
          format("the simulator needs 1 to {} multiprocessors, not {}", kMaxMultiprocessors, options_.multiprocessors));
    }
  }

  const Options& options() const { return options_; }
  RecentLaunches& recent_launches() { return recent_launches_; }
  uint64_t new_module_number() { return modules_++; }

  Regions regions() const {
    const std::scoped_lock lock(mutex_);
    return regions_;
  }

  int multiprocessor_count() const override { return options_.multiprocessors; }
  std::unique_ptr<runtime::Module> load(const plan::ModuleImage& image) override;

  void encode(const runtime::TensorMapSpec& spec, runtime::EncodedTensorMap& map) override {
    encode_tensor_map(spec, map);
  }

  void* allocate(size_t bytes) override {
    void* memory = ::operator new(bytes, kAllocationAlignment);
    std::shared_ptr<void> owner(memory, [](void* pointer) { ::operator delete(pointer, kAllocationAlignment); });
    std::memset(memory, kPoison, bytes);
    const std::scoped_lock lock(mutex_);
    regions_[memory] = {"device allocation", bytes, std::move(owner)};
    return memory;
  }

  void release(void* memory) override {
    const std::scoped_lock lock(mutex_);
    regions_.erase(memory);
  }

  void expose(const runtime::MemorySpan& span) override {
    const std::scoped_lock lock(mutex_);
    Region& region = regions_[span.base];
    if (!region.owner) region = {std::string(span.name), span.bytes, nullptr};
  }

  void withdraw(const void* base) override {
    const std::scoped_lock lock(mutex_);
    const auto found = regions_.find(base);
    if (found != regions_.end() && !found->second.owner) regions_.erase(found);
  }

  void fill(void* memory, uint8_t byte, size_t bytes, runtime::Stream /*stream*/) override {
    if (bytes > 0) std::memset(memory, byte, bytes);
  }

  void copy(void* to, const void* from, size_t bytes, runtime::Stream /*stream*/) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }

  // All work is done by the time the call that queues it returns.
  void synchronize(runtime::Stream /*stream*/) override {}

  void mark_uninitialized(const runtime::MemorySpan& span) override { fill(span.base, kPoison, span.bytes, nullptr); }

 private:
  Options options_;
  mutable std::mutex mutex_;
  Regions regions_;
  RecentLaunches recent_launches_;
  std::atomic<uint64_t> modules_ = 0;
};

class SimulatedModule : public runtime::Module {
 public:
  SimulatedModule(std::shared_ptr<SimulatedDevice> device, const plan::ModuleImage& image)
      : device_(std::move(device)), number_(device_->new_module_number()), module_(load_module(image)) {}

  void launch(const runtime::LaunchRequest& request) override {
    if (request.kernel < 0 || static_cast<size_t>(request.kernel) >= module_.kernels.size()) {
      throw SimulationError(format("invalid launch: the module has no kernel number {}", request.kernel));
    }
    const SimulatedDevice::Regions regions = device_->regions();
    std::vector<runtime::MemorySpan> reachable(request.memory.begin(), request.memory.end());
    for (const ModuleVariable& variable : module_.variables) {
      reachable.push_back({variable.name, variable.data, variable.bytes});
    }
    const size_t own_spans = reachable.size();
    for (const auto& [base, region] : regions)
      reachable.push_back({region.name, const_cast<void*>(base), region.bytes});

    const Options& options = device_->options();
    Launch launch(module_.kernels[request.kernel], options, request, reachable);
    // Memory that another thread has exposed may be freed at any time.
    const bool is_all_owned =
        std::ranges::all_of(regions, [](const auto& entry) { return entry.second.owner != nullptr; });
    try {
      if (options.recalls_launches && is_all_owned) {
        device_->recent_launches().run(launch, number_, own_spans);
      } else {
        run_grid(launch);
      }
    } catch (const SimulationError&) {
      launch.output.print(options);
      throw;
    }
    launch.output.print(options);
    launch.output.warn(options);
  }

 private:
  std::shared_ptr<SimulatedDevice> device_;
  uint64_t number_;
  LoadedModule module_;
};

std::unique_ptr<runtime::Module> SimulatedDevice::load(const plan::ModuleImage& image) {
  return std::make_unique<SimulatedModule>(shared_from_this(), image);
}

}  // namespace

std::shared_ptr<Simulator> make_simulator(Options options) {
  return std::make_shared<SimulatedDevice>(std::move(options));
}

}  // namespace tileweave::sim
