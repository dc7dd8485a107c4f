#include "sim/ranks/rank_simulator.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include <map>
#include "sim/grid.h"
#include "sim/ranks/replica.h"
#include "sim/ranks/streams.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using Lock = std::unique_lock<std::mutex>;
using Seconds = std::chrono::duration<double>;
using runtime::Stream;

/// A rank's thread.
struct Host {
  std::function<bool()> can_go_on;  // Set while it waits.
  bool at_barrier = false, has_left = false;
  Knowledge known;
  Launch::Output output;

  bool is_running() const { return !can_go_on && !has_left; }
};

/// The barriers of one set of ranks.
struct Barriers {
  uint64_t arrivals = 0;
  Knowledge known;
};

SimulatedStream& stream_at(Stream stream) { return *static_cast<SimulatedStream*>(stream); }

class Ranks final : public RankSimulator, public std::enable_shared_from_this<Ranks> {
 public:
  Ranks(Options options, const RankSetup& setup)
      : setup_(setup),
        callbacks_(options),
        options_(std::move(options)),
        memory_(make_simulator(options_)),
        hosts_(setup.ranks),
        streams_(setup.first_rank, setup.ranks, options_.seed) {
    options_.interrupted = nullptr;
    if (setup.processes > 1) {
      replica_.emplace(common_, setup.journal_path, setup.first_rank, setup.processes, options_.check_races);
    }
  }

  int multiprocessor_count() const override { return options_.multiprocessors; }
  std::unique_ptr<runtime::Module> load(const plan::ModuleImage& image) override;
  void encode(const runtime::TensorMapSpec& spec, runtime::EncodedTensorMap& map) override {
    memory_->encode(spec, map);
  }

  void* allocate(size_t bytes) override { return memory_->allocate(bytes); }
  // Queued work may still use it.
  void release(void* memory) override {
    const std::scoped_lock lock(small_mutex_);
    released_.push_back(memory);
  }
  // The launcher fills only memory that it has just allocated, so this need not wait its turn.
  void fill(void* memory, uint8_t byte, size_t bytes, Stream /*stream*/) override {
    memory_->fill(memory, byte, bytes, nullptr);
  }
  void mark_uninitialized(const runtime::MemorySpan& span) override { memory_->mark_uninitialized(span); }

  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    copy_at(to, from, bytes, stream, "an unknown line");
  }
  void copy_at(void* to, const void* from, size_t bytes, Stream stream, const std::string& site) override {
    submit(stream, [&](Host&) { return SimulatedStream::Item{make_copy_work(to, from, bytes, site, options_)}; });
  }
  void use_flag(FlagUse use, void* flag, int bytes, uint64_t value, Stream stream, const std::string& site) override {
    submit(stream,
           [&](Host&) { return SimulatedStream::Item{make_flag_work(use, flag, bytes, value, site, options_)}; });
  }
  void follow(Stream stream, Stream other) override {
    submit(stream, [&](Host&) {
      return SimulatedStream::Item{.other = &stream_at(other), .other_position = stream_at(other).queued};
    });
  }
  std::unique_ptr<runtime::StreamMark> make_mark() override { return std::make_unique<Mark>(shared_from_this()); }
  void launch(const std::shared_ptr<const LoadedModule>& module, const runtime::LaunchRequest& request) {
    submit(request.stream, [&](Host& host) {
      return SimulatedStream::Item{make_kernel_work(module, request, options_, common_, host.output)};
    });
  }

  Stream stream_of(int rank, bool side) override { return &streams_.of(rank, side); }

  void synchronize(Stream handle) override {
    SimulatedStream& stream = stream_at(handle);
    Lock lock(mutex_);
    Host& host = host_of(stream.rank);
    const auto print = [&] {
      const Launch::Output output = std::exchange(host.output, {});
      lock.unlock();
      output.print(callbacks_);
      return output;
    };
    try {
      wait(lock, stream.rank, [&] { return stream.items.empty(); });
    } catch (const Interrupted&) {
      throw;
    } catch (const std::exception&) {
      print();  // What a kernel printed before it failed is most wanted.
      throw;
    }
    learn(host.known, stream.known);
    print().warn(callbacks_);
  }

  void add_heap(uint64_t id, std::vector<void*> bases, size_t bytes, std::vector<int> ranks) override {
    const Lock lock(mutex_);
    common_.add_heap(id, std::move(bases), bytes, std::move(ranks));
  }
  void remove_heap(const void* base) override {
    const Lock lock(mutex_);
    common_.remove_heap(base);
  }

  void host_release(int rank, const std::string& topic) override {
    with_history(rank, [&](Knowledge& known) { common_.release_under(topic, known); });
  }
  void host_acquire(int rank, const std::string& topic) override {
    with_history(rank, [&](Knowledge& known) { learn(known, common_.released_under(topic)); });
  }
  void host_release(int rank, const void* flags, size_t count, size_t bytes) override {
    if (!is_in_heap(flags)) return;
    with_history(rank, [&](Knowledge& known) {
      for (size_t i = 0; i < count; ++i) common_.release_at(reinterpret_cast<uintptr_t>(flags) + i * bytes, known);
    });
  }
  void host_acquire(int rank, const void* flags, size_t count, size_t bytes) override {
    if (!is_in_heap(flags)) return;
    with_history(rank, [&](Knowledge& known) {
      learn(known, common_.released_within(reinterpret_cast<uintptr_t>(flags), count * bytes));
    });
  }

  void barrier(int rank, const std::vector<int>& members) override {
    for (const bool side : {false, true}) synchronize(stream_of(rank, side));
    Lock lock(mutex_);
    Host& host = host_of(rank);
    Barriers& barriers = barriers_[members];
    learn(barriers.known, host.known);
    const uint64_t complete = (barriers.arrivals++ / members.size() + 1) * members.size();
    host.at_barrier = true;
    wait(lock, rank, [&] { return barriers.arrivals >= complete; });
    host.at_barrier = false;
    host.known = barriers.known;
  }

  void leave(int rank) override {
    const Lock lock(mutex_);
    host_of(rank).has_left = true;
    changed_.notify_all();
  }

  void abandon(const std::string& reason) override {
    abandoned_ = true;  // Makes whoever is running the kernels give up the lock.
    const Lock lock(mutex_);
    fail(-1, nullptr, reason);
  }

  int failed_rank() override {
    const Lock lock(mutex_);
    return failed_rank_;
  }

 private:
  class Mark final : public runtime::StreamMark {
   public:
    explicit Mark(std::shared_ptr<Ranks> ranks) : ranks_(std::move(ranks)) {}

    void set(Stream stream) override {
      const Lock lock(ranks_->mutex_);
      stream_ = &stream_at(stream);
      position_ = stream_->queued;
    }
    void hold_back(Stream stream) override {
      if (stream_ == nullptr || stream_ == stream) return;
      ranks_->submit(stream,
                     [&](Host&) { return SimulatedStream::Item{.other = stream_, .other_position = position_}; });
    }

   private:
    std::shared_ptr<Ranks> ranks_;
    const SimulatedStream* stream_ = nullptr;
    uint32_t position_ = 0;
  };

  Host& host_of(int rank) { return hosts_.at(rank - setup_.first_rank); }

  void learn(Knowledge& known, const Knowledge& more) const { known = common_.timeline.condensed(merged(known, more)); }

  bool is_in_heap(const void* address) {
    const Lock lock(mutex_);
    return common_.holds(reinterpret_cast<uintptr_t>(address));
  }

  /// Calls `action` with what the rank's host knows, while `common_` is up to date.
  void with_history(int rank, const std::function<void(Knowledge&)>& action) {
    if (!options_.check_races) return;
    const Lock lock(mutex_);
    if (!replica_) return action(host_of(rank).known);
    replica_->take_turn([&] {
      action(host_of(rank).known);
      return false;
    });
  }

  template <class MakeItem>
  void submit(Stream handle, const MakeItem& make_item) {
    SimulatedStream& stream = stream_at(handle);
    {
      const Lock lock(mutex_);
      throw_if_failed(stream.rank);
      Host& host = host_of(stream.rank);
      stream.items.emplace_back(make_item(host)).known = host.known;
      ++stream.queued;
    }
    if (!stream.is_side) synchronize(handle);
  }

  void fail(int rank, std::exception_ptr error, const std::string& for_others) {
    if (!failure_for_others_.empty()) return;
    failed_rank_ = rank;
    failure_ = std::move(error);
    failure_for_others_ = for_others;
    streams_.clear();
    changed_.notify_all();
  }

  void throw_if_failed(int rank) const {
    if (rank == failed_rank_) std::rethrow_exception(failure_);
    if (!failure_for_others_.empty()) throw runtime::PeerFailure(failure_for_others_);
  }

  /// The last thread to come here runs the kernels for all, until some thread can go on.
  void wait(Lock& lock, int rank, std::function<bool()> can_go_on) {
    throw_if_failed(rank);
    Host& host = host_of(rank);
    host.can_go_on = std::move(can_go_on);
    ++activity_;
    release_hosts();
    while (host.can_go_on && failure_for_others_.empty()) {
      const uint64_t activity = activity_;
      if (!abandoned_ && std::ranges::none_of(hosts_, &Host::is_running)) {
        run_kernels(lock, rank);
      } else if (changed_.wait_for(lock, Seconds(setup_.timeout)) == std::cv_status::timeout && activity == activity_) {
        fail(-1, nullptr, absence_report());
      }
    }
    host.can_go_on = nullptr;
    throw_if_failed(rank);
  }

  bool release_hosts() {
    bool any = false;
    for (Host& host : hosts_) {
      if (!host.can_go_on || !host.can_go_on()) continue;
      host.can_go_on = nullptr;
      any = true;
    }
    if (any) changed_.notify_all();
    return any;
  }

  void run_kernels(Lock& lock, int rank) {
    const DefaultFloatingPoint environment;
    bool has_waited = false;
    auto last_life = std::chrono::steady_clock::now();
    try {
      while (!abandoned_ && !release_hosts()) {
        if (!replica_) {
          if (streams_.run_round(common_) == Work::Step::Stuck) return report_stall("deadlock: every rank is waiting");
          continue;
        }
        bool is_idle = false;
        const bool any_got_further = replica_->take_turn([&] {
          const Work::Step step = streams_.run_round(common_);
          const bool had_waited = std::exchange(has_waited, step >= Work::Step::Waiting);
          is_idle = has_waited;
          // A spinning wait is busy now and then, as it looks at its clock.
          return step == Work::Step::Changed || (!is_idle && !had_waited);
        });
        if (any_got_further) last_life = std::chrono::steady_clock::now();
        if (std::chrono::steady_clock::now() - last_life > Seconds(setup_.timeout)) {
          return report_stall(format("timed out after {} s of waiting for the other processes", setup_.timeout));
        }
        give_way(lock, is_idle);
      }
    } catch (const Interrupted&) {
      fail(-1, nullptr, format("rank {} was interrupted", rank));
      host_of(rank).can_go_on = nullptr;
      throw;
    } catch (const std::exception&) {
      const int owner = streams_.current_rank();
      fail(owner, std::current_exception(), format("a kernel of rank {} failed", owner));
    }
    ++activity_;
    free_released_memory();
  }

  void give_way(Lock& lock, bool idle) const {
    if (idle) std::this_thread::sleep_for(std::chrono::microseconds(200));
    lock.unlock();
    const bool interrupted = callbacks_.interrupted && callbacks_.interrupted();
    lock.lock();
    if (interrupted) throw Interrupted();
  }

  void report_stall(std::string report) {
    report += streams_.complaints();
    int first = -1;
    for (int rank = setup_.first_rank; rank < setup_.first_rank + setup_.ranks; ++rank) {
      const Host& host = host_of(rank);
      if (host.has_left) report += format("\nrank {} has returned", rank);
      if (host.at_barrier) report += format("\nrank {} waits at a host barrier", rank);
      if (first < 0 && !host.has_left) first = rank;
    }
    fail(first, std::make_exception_ptr(SimulationError(report)), report);
  }

  std::string absence_report() {
    std::vector<int> absent;
    for (int rank = setup_.first_rank; rank < setup_.first_rank + setup_.ranks; ++rank) {
      if (host_of(rank).is_running()) absent.push_back(rank);
    }
    return format("timed out after {} s of waiting for rank {}", setup_.timeout, join(absent, " and rank "));
  }

  void free_released_memory() {
    if (!streams_.are_empty()) return;
    const std::scoped_lock lock(small_mutex_);
    for (void* memory : std::exchange(released_, {})) memory_->release(memory);
  }

  const RankSetup setup_;
  const Options callbacks_;
  Options options_;
  std::shared_ptr<Simulator> memory_;
  std::atomic<bool> abandoned_ = false;

  std::mutex small_mutex_;  // Never held for long, so destructors may take it. Guards the one below.
  std::vector<void*> released_;

  std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  std::deque<Host> hosts_;
  CommonMemory common_;
  std::optional<Replica> replica_;  // If other processes simulate the other ranks.
  Streams streams_;
  std::map<std::vector<int>, Barriers> barriers_;
  uint64_t activity_ = 0;
  int failed_rank_ = -1;
  std::exception_ptr failure_;
  std::string failure_for_others_;
};

class RanksModule final : public runtime::Module {
 public:
  RanksModule(std::shared_ptr<Ranks> ranks, const plan::ModuleImage& image)
      : ranks_(std::move(ranks)), module_(std::make_shared<const LoadedModule>(load_module(image))) {}

  void launch(const runtime::LaunchRequest& request) override { ranks_->launch(module_, request); }

 private:
  std::shared_ptr<Ranks> ranks_;
  std::shared_ptr<const LoadedModule> module_;
};

std::unique_ptr<runtime::Module> Ranks::load(const plan::ModuleImage& image) {
  return std::make_unique<RanksModule>(shared_from_this(), image);
}

}  // namespace

std::shared_ptr<RankSimulator> make_rank_simulator(Options options, const RankSetup& setup) {
  return std::make_shared<Ranks>(std::move(options), setup);
}

}  // namespace tileweave::sim
