#include "runtime/launcher.h"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "plan/plan_text.h"
#include "runtime/cuda_device.h"
#include "runtime/heap.h"
#include "runtime/multicast.h"
#include "runtime/overlap.h"
#include "support/error.h"
#include "support/math.h"

namespace tileweave::runtime {
namespace {

using plan::KernelArgument;
using plan::Parameter;
using Dim3 = std::array<uint32_t, 3>;

// A kernel argument of any width is read from the start of a 64-bit word.
static_assert(std::endian::native == std::endian::little);

constexpr std::array<int64_t, 3> kLargestGrid{0x7fffffff, 65535, 65535};
constexpr uint64_t kTensorMapAlignment = 16;
constexpr uint64_t kMultimemAlignment = 16;

Dim3 to_dim3(const std::array<int, 3>& values) {
  return {static_cast<uint32_t>(values[0]), static_cast<uint32_t>(values[1]), static_cast<uint32_t>(values[2])};
}

bool is_empty(const Dim3& grid) { return grid[0] == 0 || grid[1] == 0 || grid[2] == 0; }

bool is_aligned(const plan::Assumptions& assumptions, const Binding& binding) {
  const auto aligned = [&](const plan::Assumptions::AlignedBase& base) {
    return binding.parameters[base.parameter].bits % static_cast<uint64_t>(base.bytes) == 0;
  };
  const auto holds = [&](const plan::IntExpr& condition) {
    return evaluate(condition, binding.symbols).value_or(0) != 0;
  };
  return std::ranges::all_of(assumptions.aligned_bases, aligned) && std::ranges::all_of(assumptions.conditions, holds);
}

bool spans_overlap(const Binding::Value& a, const Binding::Value& b) {
  return a.bytes > 0 && b.bytes > 0 && a.bits < b.bits + b.bytes && b.bits < a.bits + a.bytes;
}

/// `value` at the address of this rank's own copy, if it is a multicast tensor or another rank's.
Binding::Value as_own_copy(Binding::Value value) {
  if (const auto range = multicast_range_at(value.bits)) value.bits += range->own_copy - range->base;
  for (const std::shared_ptr<Heap>& heap : this_rank().heaps) {
    if (heap) value.bits = heap->own_copy_of(value.bits);
  }
  return value;
}

bool share_bytes(const Binding::Value& a, const Binding::Value& b) {
  const auto view_of = [](const Binding::Value& value) {
    TensorView view = *value.tensor;
    view.data = value.address();
    return view;
  };
  return spans_overlap(a, b) && (a.bits == b.bits || may_overlap(view_of(a), view_of(b)));
}

bool is_broken(const plan::Assumptions::Disjoint& pair, const plan::LaunchPlan& plan, const Binding& binding) {
  const Binding::Value& first = binding.parameters[pair.first];
  const Binding::Value& second = binding.parameters[pair.second];
  // Through such a parameter a kernel reaches every rank's copy, under whatever name the other has it.
  const auto reaches_copies = [&](int index) {
    return plan.parameters[index].heaps != 0 || plan.parameters[index].multicast;
  };
  if (!reaches_copies(pair.first) && !reaches_copies(pair.second)) return share_bytes(first, second);
  return share_bytes(as_own_copy(first), as_own_copy(second));
}

/// The parameters that got multicast tensors, which the plan's code would take for ordinary ones.
std::set<int> unexpected_multicast(const plan::LaunchPlan& plan, const Binding& binding) {
  std::set<int> found;
  for (int index = 0; index < std::ssize(plan.parameters); ++index) {
    const Parameter& parameter = plan.parameters[index];
    const Binding::Value& value = binding.parameters[index];
    const bool is_accessed = value.bytes > 0 && (parameter.read || parameter.written);
    if (is_accessed && !parameter.multicast && multicast_range_at(value.bits)) found.insert(index);
  }
  return found;
}

}  // namespace

/// The work of one call whose arguments are bound.
class Launcher::Call {
 public:
  Call(Launcher& launcher, Binding& binding, Environment& environment)
      : launcher_(launcher),
        plan_(launcher.artifact_->plan),
        binder_(launcher.binder_),
        binding_(binding),
        environment_(environment),
        place_(binding.place ? *binding.place : Place{launcher.platform_.memory, launcher.platform_.current_index()}),
        is_simulated_rank_(rank_.simulator && place_.kind == Place::Kind::Host),
        device_(is_simulated_rank_ ? rank_.simulator : launcher.platform_.device(place_.index)),
        stream_(is_simulated_rank_ ? rank_.simulated_stream : environment.stream(place_)) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    for (void* memory : own_scratch_) device_->release_in_order(memory, stream_);
  }

  void run() {
    std::vector<Dim3> grids;
    for (const plan::Launch& launch : plan_.launches) {
      if (!is_empty(grids.emplace_back(grid_of(launch)))) check_shared_bytes(launch);
    }
    if (plan_.ranks > 0) choose_heap_of_device_scales();
    if (plan_.heaps != 0) check_heaps();
    for (size_t index = 0; index < plan_.parameters.size(); ++index) {
      if (plan_.parameters[index].multicast && binding_.parameters[index].bytes > 0) resolve_multicast(index);
    }
    if (plan_.ranks == 0) return queue(grids);
    heaps_[kShmem]->turns().take(
        device_, stream_, [&] { return make_mark(); }, [&] { queue(grids); });
  }

 private:
  static constexpr int kPeer = static_cast<int>(rank_table::Family::Peer);
  static constexpr int kShmem = static_cast<int>(rank_table::Family::Shmem);

  void queue(const std::vector<Dim3>& grids) {
    provide_memory();
    if (plan_.heaps != 0) check_symmetric_tensors();
    Heap* const library_heap = heap_behind_library();
    try {
      if (plan_.ranks > 0 && is_partition()) {
        heaps_[kShmem]->turn_check().around(stream_, [&] { launch_all(grids, library_heap); });
      } else {
        launch_all(grids, library_heap);
      }
    } catch (const std::runtime_error&) {
      if (const auto failure = loaded_ ? loaded_->failure_in(own_record_) : std::nullopt)
        throw AssertionFailure(*failure);
      throw_failure_of_rank(*device_);
      throw;
    }
  }

  void launch_all(const std::vector<Dim3>& grids, Heap* library_heap) {
    if (std::ranges::all_of(grids, is_empty)) return;
    loaded_ = launcher_.loaded_on(device_);
    if (library_heap != nullptr) library_heap->adopt(loaded_);
    if (device_->is_capturing(stream_)) keep_for_ever(loaded_);
    provide_error_record();
    encode_tensor_maps();
    for (size_t i = 0; i < grids.size(); ++i) {
      if (!is_empty(grids[i])) launch(plan_.launches[i], grids[i]);
      if (library_heap != nullptr) library_heap->complete_transfers(stream_);
    }
  }

  bool is_partition() const { return rank_.multiprocessors > 0 && place_.kind != Place::Kind::Host; }

  int64_t value_of(const plan::IntExpr& expr) const { return binder_.evaluate(expr, binding_); }
  int multiprocessors() const {
    return rank_.multiprocessors > 0 ? rank_.multiprocessors : device_->multiprocessor_count();
  }

  int64_t more_shared_bytes(const plan::Launch& launch) const {
    return launch.more_shared_bytes.steps.empty() ? 0 : value_of(launch.more_shared_bytes);
  }

  void check_shared_bytes(const plan::Launch& launch) const {
    const int64_t more = more_shared_bytes(launch);
    if (more == 0 || more <= launch.shared_limit - launch.shared_bytes) return;
    binder_.fail("the shared buffers of run-time size would take {} bytes{}, but a block has {} left of its {}", more,
                 binder_.symbol_values(launch.more_shared_bytes, binding_), launch.shared_limit - launch.shared_bytes,
                 launch.shared_limit);
  }

  Dim3 grid_of(const plan::Launch& launch) const {
    std::array<int64_t, 3> extents{};
    for (size_t axis = 0; axis < 3; ++axis) extents[axis] = value_of(launch.grid[axis]);
    if (std::ranges::min(extents) <= 0) return {};
    if (launch.resident_blocks_per_sm > 0) {
      const int resident = launch.resident_blocks_per_sm * multiprocessors();
      extents[0] =
          std::min<int64_t>(extents[0], std::max(resident / launch.cluster[0], 1) * int64_t{launch.cluster[0]});
    }
    Dim3 grid{};
    for (size_t axis = 0; axis < 3; ++axis) {
      const auto refuse = [&](std::string_view reason, int64_t number) {
        binder_.fail("the grid would have {} blocks along {}{}, {} {}", extents[axis],
                     std::string_view("xyz").substr(axis, 1), binder_.symbol_values(launch.grid[axis], binding_),
                     reason, number);
      };
      if (extents[axis] > kLargestGrid[axis]) refuse("but the limit is", kLargestGrid[axis]);
      if (extents[axis] % launch.cluster[axis] != 0)
        refuse("which is no multiple of the cluster's", launch.cluster[axis]);
      grid[axis] = static_cast<uint32_t>(extents[axis]);
    }
    return grid;
  }

  void* scratch(size_t bytes) {
    if (bytes == 0) return nullptr;
    // The caller's framework does not know the simulator's streams, and would free the memory too soon.
    if (void* memory = is_simulated_rank_ ? nullptr : environment_.allocate_scratch(bytes, place_)) return memory;
    return own_scratch_.emplace_back(device_->allocate_in_order(bytes, stream_));
  }

  void* zeroed_scratch(std::string_view name, size_t bytes) {
    void* memory = scratch(bytes);
    device_->fill(memory, 0, bytes, stream_);
    memory_.push_back({name, memory, bytes});
    return memory;
  }

  void allocate(int index) {
    const Storage storage = binder_.storage(index, binding_);
    void* memory = plan_.parameters[index].role == Parameter::Role::Output
                       ? environment_.allocate_result(storage, place_, device_)
                       : scratch(storage.bytes);
    binding_.parameters[index] = {.bits = reinterpret_cast<uint64_t>(memory), .bytes = storage.bytes};
  }

  void provide_symmetric_scratch() {
    std::vector<std::pair<size_t, size_t>> offsets;
    size_t total = 0;
    for (size_t index = 0; index < plan_.parameters.size(); ++index) {
      if (plan_.parameters[index].role != Parameter::Role::Scratch || plan_.parameters[index].heaps == 0) continue;
      offsets.emplace_back(index, total);
      binding_.parameters[index].bytes = binder_.storage(static_cast<int>(index), binding_).bytes;
      total += round_up(static_cast<int64_t>(binding_.parameters[index].bytes), rank_table::kGranule);
    }
    const char* const base = heaps_[kShmem]->scratch(total);
    for (const auto& [index, offset] : offsets)
      binding_.parameters[index].bits = reinterpret_cast<uint64_t>(base + offset);
  }

  void provide_memory() {
    if (plan_.ranks > 0) provide_symmetric_scratch();
    for (const int index : plan_.results) {
      if (!binding_.parameters[index].passed) allocate(index);
    }
    memory_.reserve(plan_.parameters.size());
    for (size_t index = 0; index < plan_.parameters.size(); ++index) {
      const Parameter& parameter = plan_.parameters[index];
      if (parameter.role == Parameter::Role::Scratch && parameter.heaps == 0) allocate(static_cast<int>(index));
      const Binding::Value& value = binding_.parameters[index];
      if (value.bytes == 0) continue;
      if (parameter.host_mapped) map_from_host(index);
      memory_.push_back({parameter.name, value.address(), value.bytes});
      if (holds_nothing_yet(index)) device_->mark_uninitialized(memory_.back());
    }
  }

  /// Gives a multicast parameter the address that its kernels expect.
  void resolve_multicast(size_t index) {
    Binding::Value& value = binding_.parameters[index];
    const Parameter& parameter = plan_.parameters[index];
    const std::optional<MulticastRange> range = multicast_range_at(value.bits);
    if (!range || value.bits + value.bytes > range->base + range->bytes) {
      binder_.fail(
          "`{}` is used by a multimem call, so it must be a multicast tensor\n"
          "help: pass the first of the two tensors that `allocator.multicast_tensor` returns",
          parameter.name);
    }
    if (plan_.multimem_instructions && value.bits % kMultimemAlignment != 0)
      binder_.fail("`{}` must be aligned to {} bytes for multimem instructions", parameter.name, kMultimemAlignment);
    if (plan_.multimem_instructions && place_.kind != Place::Kind::Host) {
      if (range->is_switched) return;
      binder_.fail(
          "multimem instructions need an address that NVSwitch serves, and `{}` has none\n"
          "help: use `tileweave.distributed.multicast_tensor_at`, or drop the pass config "
          "`tw.multimem_instructions`",
          parameter.name);
    }
    value.bits += range->own_copy - range->base;
    if (parameter.heaps != 0 && !rank_.heaps[kPeer]->holds(value.address(), value.bytes)) {
      binder_.fail("the multicast tensor `{}` is not from the allocator that this rank has given the kernel",
                   parameter.name);
    }
  }

  void map_from_host(size_t index) {
    Binding::Value& value = binding_.parameters[index];
    void* const mapped = device_->mapped_address(value.address(), value.bytes);
    if (mapped == nullptr) {
      binder_.fail("`{}` is host-mapped, so its memory must be pinned\nhelp: make it with `pin_memory=True`",
                   plan_.parameters[index].name);
    }
    value.bits = reinterpret_cast<uint64_t>(mapped);
  }

  /// A peer may have written to a symmetric result already, and one that the caller passes may span other data.
  bool holds_nothing_yet(size_t index) const {
    const Binding::Value& value = binding_.parameters[index];
    const Parameter& parameter = plan_.parameters[index];
    if (parameter.role == Parameter::Role::Input || parameter.heaps != 0 || value.has_gaps) return false;
    return std::ranges::none_of(binding_.parameters, [&](const Binding::Value& other) {
      return &other != &value && spans_overlap(value, other);
    });
  }

  /// A call that is over when it returns has its own, so that it never sees what another has written, or half written.
  void provide_error_record() {
    if (loaded_->error_record() == nullptr) return;
    const bool is_synchronous = place_.kind == Place::Kind::Host && !is_simulated_rank_;
    error_record_ = is_synchronous ? &own_record_ : loaded_->error_record();
    memory_.push_back({"the error record", error_record_, sizeof(plan::ErrorRecord)});
  }

  void choose_heap_of_device_scales() {
    std::vector<uint64_t> tensors;
    for (size_t i = 0; i < plan_.parameters.size(); ++i) {
      const Binding::Value& value = binding_.parameters[i];
      if (plan_.parameters[i].heaps != 0 && value.bytes > 0) tensors.push_back(value.bits);
    }
    heaps_[kShmem] = heaps_[static_cast<int>(family_serving_shmem(plan_.ranks, tensors))];
  }

  std::unique_ptr<StreamMark> make_mark() const {
    // Graphs with event nodes do not run side by side in the partitions of one GPU.
    if (place_.kind != Place::Kind::Host) return make_gpu_mark(place_.index, !is_partition());
    return rank_.make_simulated_mark ? rank_.make_simulated_mark() : nullptr;
  }

  void check_heaps() const {
    for (int family = 0; family < rank_table::kFamilies; ++family) {
      if ((plan_.heaps >> family & 1) == 0) continue;
      const Heap* heap = heaps_[family];
      if (heap == nullptr) {
        binder_.fail("the kernel communicates, but has no symmetric heap; {}",
                     static_cast<rank_table::Family>(family) == rank_table::Family::Peer
                         ? "call kernel.initialize(allocator) first"
                         : "call it in tileweave.distributed.run, or after tileweave.distributed.init");
      }
      if (heap->table() == nullptr) binder_.fail("the symmetric heap has been closed");
      if (static_cast<rank_table::Family>(family) == rank_table::Family::Peer && heap->needs_shmem_library()) {
        binder_.fail("the peer family needs a heap of mapped ranks, such as world.allocator, not the SHMEM heap");
      }
      if (heap->place() != place_) binder_.fail("the heap is on {}, but the kernel runs on {}", heap->place(), place_);
      if ((plan_.updated_heaps >> family & 1) != 0 && !heap->has_atomics()) {
        binder_.fail(
            "the kernel updates other ranks' memory atomically, which the link between their GPUs cannot do; signal "
            "with stores, such as T.st, T.Amo.SIGNAL_SET and T.barrier_all, and not with additions or "
            "T.barrier_blocks");
      }
      if (family == kShmem && plan_.ranks > 0 && heap->ranks() != plan_.ranks)
        binder_.fail("the kernel is for device={}, but the heap has {} ranks", plan_.ranks, heap->ranks());
    }
  }

  void check_symmetric_tensors() const {
    for (int family = 0; family < rank_table::kFamilies; ++family) {
      if ((plan_.heaps >> family & 1) == 0) continue;
      const Heap* heap = heaps_[family];
      for (size_t i = 0; i < plan_.parameters.size(); ++i) {
        const Binding::Value& value = binding_.parameters[i];
        if ((plan_.parameters[i].heaps >> family & 1) == 0 || value.bytes == 0) continue;
        if (heap->holds(value.address(), value.bytes)) continue;
        binder_.fail("`{}` is accessed on other ranks, so it must be this rank's tensor in the symmetric heap",
                     plan_.parameters[i].name);
      }
    }
  }

  Heap* heap_behind_library() const {
    Heap* heap = plan_.shmem.any ? heaps_[kShmem] : nullptr;
    const bool needs_library = heap != nullptr && heap->needs_shmem_library();
    if (needs_library && !plan_.shmem.through_library) {
      binder_.fail("this variant of the kernel is not linked with NVSHMEM, which the heap needs");
    }
    return needs_library ? heap : nullptr;
  }

  /// A kernel that only waits takes its timeout from whichever heap there is.
  void* rank_table_of(int family) const {
    const Heap* heap = heaps_[heaps_[family] != nullptr ? family : 1 - family];
    return heap != nullptr && heap->place() == place_ ? heap->table() : nullptr;
  }

  TensorMapSpec spec_of(const plan::TensorMap& map) {
    TensorMapSpec spec{.base = binding_.parameters[map.parameter].address(),
                       .dtype = map.dtype,
                       .rank = static_cast<int>(map.dims.size()),
                       .swizzle_bytes = map.swizzle_bytes,
                       .pixel_step = map.pixel_step,
                       .first_pixel = map.first_pixel,
                       .last_pixel = map.last_pixel};
    TW_INVARIANT(map.dims.size() <= spec.dims.size());
    if (map.spans_heaps) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(spec.base) % rank_table::kPage;
      spec.base = reinterpret_cast<void*>(rank_table::kPage + offset);
    }
    const bool empty = std::ranges::count(binding_.left_out, map.parameter) > 0 ||
                       std::ranges::any_of(map.dims, [&](const plan::IntExpr& dim) { return value_of(dim) <= 0; });
    // No descriptor can be empty. One zero behaves alike: loads give zeros, and stores reach no tensor.
    const bool unpacks = map.dtype.is_unpacked();
    if (empty)
      spec.base = zeroed_scratch(plan_.parameters[map.parameter].name, unpacks ? kUnpackedRow : kTensorMapAlignment);
    const int64_t idle_stride = unpacks ? kUnpackedSourceAlignment : kTensorMapAlignment;
    for (size_t axis = 0; axis < map.dims.size(); ++axis) {
      spec.dims[axis] = !empty ? value_of(map.dims[axis]) : unpacks && axis == 0 ? kUnpackedRow : 1;
      spec.box[axis] = map.box[axis];
      if (axis == 0) continue;
      // The stride of an axis of one element is never used, but the driver checks it all the same.
      spec.byte_strides[axis - 1] = spec.dims[axis] == 1 ? idle_stride : value_of(map.byte_strides[axis - 1]);
    }
    return spec;
  }

  void encode_tensor_maps() {
    maps_.resize(plan_.tensor_maps.size());
    for (size_t i = 0; i < maps_.size(); ++i) device_->encode(spec_of(plan_.tensor_maps[i]), maps_[i]);
  }

  void* address_of(const KernelArgument& argument) {
    switch (argument.kind) {
      case KernelArgument::Kind::Parameter: return &binding_.parameters[argument.index].bits;
      case KernelArgument::Kind::Symbol: return &binding_.symbols[argument.index];
      case KernelArgument::Kind::TensorMap: return &maps_[argument.index];
      case KernelArgument::Kind::ErrorRecord: return &error_record_;
      case KernelArgument::Kind::GridBarrier:
        grid_barrier_ = zeroed_scratch("the grid barrier", sizeof(uint32_t));
        return &grid_barrier_;
      case KernelArgument::Kind::RankTable: return &(rank_tables_.at(argument.index) = rank_table_of(argument.index));
    }
    return nullptr;
  }

  void launch(const plan::Launch& launch, const Dim3& grid) {
    std::vector<void*> arguments;
    arguments.reserve(launch.arguments.size());
    for (const KernelArgument& argument : launch.arguments) arguments.push_back(address_of(argument));
    LaunchRequest request{.kernel = launch.kernel,
                          .grid = grid,
                          .block = to_dim3(launch.block),
                          .cluster = to_dim3(launch.cluster),
                          .shared_bytes = static_cast<uint32_t>(launch.shared_bytes + more_shared_bytes(launch)),
                          .cooperative = launch.cooperative,
                          .programmatic = launch.programmatic,
                          .arguments = arguments,
                          .memory = memory_,
                          .stream = stream_};
    if (launch.resident_together) request.resident_on = multiprocessors();
    if (!launch.l2_windows.empty()) {
      // The hardware has one window for each launch.
      const auto [parameter, hit_ratio] = launch.l2_windows.back();
      request.l2_window = {binding_.parameters[parameter].address(), binding_.parameters[parameter].bytes, hit_ratio};
    }
    const bool in_step = rank_.keep_in_step && std::ranges::count(launch.arguments, KernelArgument::Kind::RankTable,
                                                                  &KernelArgument::kind) > 0;
    if (in_step) rank_.keep_in_step();
    loaded_->module().launch(request);
    if (in_step) rank_.keep_in_step();
  }

  Launcher& launcher_;
  const plan::LaunchPlan& plan_;
  const Binder& binder_;
  Binding& binding_;
  Environment& environment_;
  const RankContext& rank_ = this_rank();
  std::array<Heap*, rank_table::kFamilies> heaps_{rank_.heaps[kPeer].get(), rank_.heaps[kShmem].get()};
  Place place_;
  bool is_simulated_rank_;
  std::shared_ptr<Device> device_;
  Stream stream_;

  std::shared_ptr<LoadedModule> loaded_;
  std::vector<MemorySpan> memory_;
  std::vector<EncodedTensorMap> maps_;
  std::vector<void*> own_scratch_;
  plan::ErrorRecord own_record_{};
  void* error_record_ = nullptr;
  void* grid_barrier_ = nullptr;
  std::array<void*, rank_table::kFamilies> rank_tables_{};
};

Launcher::Launcher(plan::ArtifactPtr artifact, Platform platform, VariantSource source)
    : artifact_(std::move(artifact)),
      platform_(std::move(platform)),
      binder_(artifact_->plan, platform_.memory),
      source_(std::move(source)) {}

void Launcher::call(std::span<const Argument> arguments, Environment& environment) {
  Binding binding = binder_.bind(arguments);
  run(binding, environment);
}

std::vector<Storage> Launcher::results(std::span<const Argument> inputs) const {
  const Binding binding = binder_.bind(inputs);
  std::vector<Storage> storages;
  for (const int index : artifact_->plan.results) storages.push_back(binder_.storage(index, binding));
  return storages;
}

void Launcher::run(Binding& binding, Environment& environment) {
  const std::optional<plan::Variant> wanted = variant_for(binding);
  if (!wanted) return Call(*this, binding, environment).run();
  // Some code has no form that assumes less.
  Launcher* const other = *wanted == artifact_->plan.variant ? nullptr : launcher_of(*wanted);
  if (other == nullptr) refuse(binding);
  other->binder_.check_left_out(binding);
  other->run(binding, environment);
}

std::optional<plan::Variant> Launcher::variant_for(const Binding& binding) const {
  const plan::LaunchPlan& plan = artifact_->plan;
  std::optional<plan::Variant> wanted;
  if (!is_aligned(plan.assumptions, binding)) wanted = {true, plan.variant.may_alias, plan.variant.multicast};
  for (const int index : unexpected_multicast(plan, binding)) {
    if (plan.parameters[index].read) {
      binder_.fail(
          "`{}` got a multicast tensor, but the kernel reads it as an ordinary one\n"
          "help: pass this rank's own copy, or read it with T.multimem_ld_reduce",
          plan.parameters[index].name);
    }
    if (!wanted) wanted = plan.variant;
    wanted->multicast.insert(index);
  }
  for (const plan::Assumptions::Disjoint& pair : plan.assumptions.disjoint) {
    if (!is_broken(pair, plan, binding)) continue;
    if (!wanted) wanted = plan.variant;
    wanted->may_alias.insert(pair.first);
  }
  return wanted;
}

Launcher* Launcher::launcher_of(const plan::Variant& wanted) {
  const auto known = [&]() -> Launcher* {
    const auto found = std::ranges::find_if(variants_, [&](const auto& entry) { return entry.first == wanted; });
    return found == variants_.end() ? nullptr : found->second.get();
  };
  if (const std::scoped_lock lock(mutex_); Launcher* const launcher = known()) return launcher;
  // Not under the lock: the source may take long, and take locks of its own.
  plan::ArtifactPtr artifact = source_ ? source_(wanted) : nullptr;
  if (!artifact) return nullptr;
  auto made = std::make_unique<Launcher>(std::move(artifact), platform_, source_);
  const std::scoped_lock lock(mutex_);
  if (known() == nullptr) variants_.emplace_back(wanted, std::move(made));
  return known();
}

void Launcher::refuse(const Binding& binding) const {
  const plan::LaunchPlan& plan = artifact_->plan;
  if (const std::set<int> multicast = unexpected_multicast(plan, binding); !multicast.empty()) {
    binder_.fail(
        "`{}` got a multicast tensor, and the kernel has no variant for that\n"
        "help: store to it with a T.multimem call, and export the kernel again",
        plan.parameters[*multicast.begin()].name);
  }
  for (const plan::Assumptions::Disjoint& pair : plan.assumptions.disjoint) {
    if (!is_broken(pair, plan, binding)) continue;
    binder_.fail(
        "`{}` overlaps `{}`, which is written, and the kernel has no variant that allows it\n"
        "help: pass a copy, or export the kernel again if an earlier tileweave did",
        plan.parameters[pair.first].name, plan.parameters[pair.second].name);
  }
  binder_.fail(
      "these arguments are less aligned, or larger, than this variant of the kernel assumes, and it has no other");
}

std::shared_ptr<LoadedModule> Launcher::loaded_on(const std::shared_ptr<Device>& device) {
  const std::scoped_lock lock(mutex_);
  for (const auto& loaded : loaded_) {
    if (loaded->device() == device) return loaded;
  }
  // GPUs stay, but simulators come and go with their settings.
  if (platform_.memory == Place::Kind::Host) loaded_.clear();
  return loaded_.emplace_back(std::make_shared<LoadedModule>(device, *artifact_));
}

}  // namespace tileweave::runtime
