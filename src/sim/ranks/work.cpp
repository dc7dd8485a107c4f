#include "sim/ranks/work.h"

#include <cstring>
#include <utility>

#include "sim/scheduler.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

/// The operations of each piece of work are numbered from its first cluster, shifted this far.
constexpr int kOperationBits = 36;

/// A launch with all that it points to. Reports need it long after it has run.
struct KeptLaunch {
  std::shared_ptr<const LoadedModule> module;
  std::deque<std::string> names;
  std::vector<runtime::MemorySpan> memory;
  std::optional<Launch> launch;
};

class KernelWork final : public Work {
 public:
  KernelWork(std::shared_ptr<KeptLaunch> kept, Launch::Output& output)
      : kept_(std::move(kept)), launch_(*kept_->launch), output_(output) {}

  void start(const WorkStart& start) override {
    const uint64_t clusters = volume(launch_.cluster_grid());
    launch_.first_cluster = start.common.begin(clusters, start.rank, start.stream, start.position);
    launch_.operations = uint64_t{launch_.first_cluster} << kOperationBits;
    launch_.membership = &membership_.emplace(Membership{start.common, start.rank, start.known, nullptr});
    if (launch_.options.check_races) {
      start.common.authors[launch_.first_cluster] = {.at_start = start.known, .launch = {kept_, &launch_}};
    }
    scheduler_.start(launch_.first_cluster, clusters);
  }

  Step step() override {
    const uint64_t progress = launch_.progress;
    const bool alive = scheduler_.step();
    output_.printed += std::exchange(launch_.output.printed, {});
    if (scheduler_.is_done()) {
      output_.warnings.merge(launch_.output.warnings);
      launch_.global_shadow = Shadow(Order::GlobalProxy);
      launch_.released.clear();
      launch_.membership = nullptr;
      return Step::Done;
    }
    if (launch_.progress != progress && !scheduler_.only_circles()) return Step::Changed;
    return !alive ? Step::Stuck : launch_.polled_in_vain ? Step::Waiting : Step::Busy;
  }

  void wake() override { scheduler_.wake(); }
  Knowledge learnt() const override { return membership_->learnt; }

  std::string complaint() const override {
    try {
      scheduler_.report_stall();
    } catch (const SimulationError& error) {
      const std::string report = error.what();
      return report.starts_with("deadlock") ? report.substr(report.find('\n')) : "\n  " + report;
    }
  }

 private:
  std::shared_ptr<KeptLaunch> kept_;
  Launch& launch_;
  Launch::Output& output_;
  std::optional<Membership> membership_;
  Scheduler scheduler_{launch_};
};

/// Work that a stream does by itself, with no kernel.
class EngineWork : public Work {
 public:
  EngineWork(std::string description, const Options& options)
      : description_(std::move(description)), options_(options) {}

  void start(const WorkStart& start) override {
    common_ = &start.common;
    rank_ = start.rank;
    cluster_ = common_->begin(1, start.rank, start.stream, start.position);
    if (options_.check_races) common_->authors[cluster_] = {start.known, description_};
    clock_.learn(start.known, cluster_);
    clock_.advance(0, 1);
  }

  Knowledge learnt() const override { return clock_.foreign(); }

 protected:
  void touch(const void* memory, size_t bytes, bool writes, Scope scope) {
    const auto address = reinterpret_cast<uintptr_t>(memory);
    if (!options_.check_races || bytes == 0 || !common_->holds(address)) return;
    const Shadow::Operation operation{.serial = (uint64_t{cluster_} << kOperationBits) + ++operations_,
                                      .access = {.cluster = cluster_, .time = 1, .writes = writes, .scope = scope},
                                      .clock = &clock_,
                                      .timeline = &common_->timeline};
    Conflict conflict{};
    const bool races = common_->touch(operation, {address, bytes, 0, Touch::kOneLane, false}, conflict);
    if (races && conflict.earlier.cluster != cluster_) common_->report_race(operation.access, conflict, options_.seed);
  }

  /// What has been released at `flag` for this GPU, and for all.
  std::array<Knowledge*, 2> released_at(const void* flag) const {
    const auto address = reinterpret_cast<uintptr_t>(flag);
    return {&common_->release_to_extend({address, Scope::Device, rank_}).known,
            &common_->release_to_extend({address, Scope::System, 0}).known};
  }

  std::string description_;
  const Options& options_;
  CommonMemory* common_ = nullptr;
  int rank_ = 0;
  uint32_t cluster_ = 0;
  uint64_t operations_ = 0;
  Clock clock_;
};

class CopyWork final : public EngineWork {
 public:
  CopyWork(void* to, const void* from, size_t bytes, const std::string& site, const Options& options)
      : EngineWork("the copy at " + site, options), to_(to), from_(from), bytes_(bytes) {}

  Step step() override {
    touch(from_, bytes_, false, Scope::None);
    touch(to_, bytes_, true, Scope::None);
    if (bytes_ > 0) std::memmove(to_, from_, bytes_);
    return Step::Done;
  }

 private:
  void* to_;
  const void* from_;
  size_t bytes_;
};

class FlagWork final : public EngineWork {
 public:
  FlagWork(FlagUse use, void* flag, int bytes, uint64_t value, const std::string& site, const Options& options)
      : EngineWork(format("the stream's {} at {}", use == FlagUse::Store ? "signal" : "wait", site), options),
        use_(use),
        flag_(flag),
        bytes_(bytes),
        value_(value) {}

  Step step() override {
    if (!can_go_on()) return Step::Stuck;
    const bool waits = use_ != FlagUse::Store;
    for (Knowledge* released : released_at(flag_)) {
      if (waits) {
        clock_.learn(*released, cluster_);
      } else {
        *released = common_->timeline.condensed(merged(*released, clock_.publish(cluster_)));
      }
    }
    touch(flag_, bytes_, !waits, Scope::System);
    if (!waits) std::memcpy(flag_, &value_, bytes_);
    return Step::Done;
  }

  std::string complaint() const override {
    const std::string_view relation = use_ == FlagUse::AwaitAtLeast ? "at least "
                                      : use_ == FlagUse::AwaitAnd   ? "a set bit that is also set in "
                                      : use_ == FlagUse::AwaitNor   ? "a clear bit that is also clear in "
                                                                    : "";
    return format("\n  {}\n    {} stays {}, and it awaits {}{}", description_,
                  common_->describe(reinterpret_cast<uintptr_t>(flag_)), current(), relation, value_);
  }

 private:
  bool can_go_on() const {
    const size_t unused_bits = 64 - 8 * bytes_;
    switch (use_) {
      case FlagUse::Store: break;
      case FlagUse::AwaitEqual: return current() == value_;
      case FlagUse::AwaitAtLeast: return static_cast<int64_t>((current() - value_) << unused_bits) >= 0;
      case FlagUse::AwaitAnd: return (current() & value_) != 0;
      case FlagUse::AwaitNor: return ~(current() | value_) << unused_bits != 0;
    }
    return true;
  }

  uint64_t current() const {
    uint64_t value = 0;
    std::memcpy(&value, flag_, bytes_);
    return value;
  }

  FlagUse use_;
  void* flag_;
  size_t bytes_;
  uint64_t value_;
};

}  // namespace

std::unique_ptr<Work> make_kernel_work(std::shared_ptr<const LoadedModule> module,
                                       const runtime::LaunchRequest& request, const Options& options,
                                       const CommonMemory& common, Launch::Output& output) {
  auto kept = std::make_shared<KeptLaunch>();
  kept->module = std::move(module);
  kept->memory.assign(request.memory.begin(), request.memory.end());
  for (const ModuleVariable& variable : kept->module->variables) {
    kept->memory.push_back({variable.name, variable.data, variable.bytes});
  }
  common.add_reachable(kept->memory, kept->names);
  kept->launch.emplace(kept->module->kernels.at(request.kernel), options, request, kept->memory);
  return std::make_unique<KernelWork>(std::move(kept), output);
}

std::unique_ptr<Work> make_copy_work(void* to, const void* from, size_t bytes, const std::string& site,
                                     const Options& options) {
  return std::make_unique<CopyWork>(to, from, bytes, site, options);
}

std::unique_ptr<Work> make_flag_work(FlagUse use, void* flag, int bytes, uint64_t value, const std::string& site,
                                     const Options& options) {
  return std::make_unique<FlagWork>(use, flag, bytes, value, site, options);
}

}  // namespace tileweave::sim
