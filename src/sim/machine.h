#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/check/circles.h"
#include "sim/check/clock.h"
#include "sim/check/shadow.h"
#include "sim/program.h"
#include "sim/ranks/late_signals.h"
#include "sim/tensor_memory.h"

/// The state of running code: a `Cluster` of `Block`s of `Warp`s.
namespace tileweave::sim {

struct Block;
struct Cluster;
struct Launch;
struct Mbarrier;

/// Iterates over the lanes of a mask: `for (int lane : LanesOf{mask})`.
struct LanesOf {
  Mask rest;

  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  int operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const LanesOf&) const = default;
};

inline int first_lane(Mask lanes) { return std::countr_zero(lanes); }
inline Mask lane_bit(int lane) { return Mask{1} << lane; }

/// A seeded generator that gives the same numbers on every platform (splitmix64).
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t below(uint64_t bound) {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return (z ^ (z >> 31)) % bound;
  }

 private:
  uint64_t state_;
};

/// What fresh memory holds: NaN in every float format, and -1.
inline constexpr uint8_t kPoison = 0xff;
/// Fresh shared memory in the second run, by seed: a large number in every format, zero, or a large negative one.
/// No single value shows up in a maximum, a test for zero and a minimum. See check/second_run.h.
inline constexpr std::array<uint8_t, 3> kSecondPoisons{0x77, 0, 0xf7};

enum class Wait : uint8_t {
  None,
  Polling,
  Lanes,
  WarpBarrier,
  Barrier,
  ClusterBarrier,
  Mbarrier,
  Registers,
  TensorMemory
};

/// Lanes of a warp that are at the same instruction.
struct Strand {
  Mask lanes = 0;
  uint32_t pc = 0;  // Where it goes on.
  Wait wait = Wait::None;

  // What it waits for.
  uint32_t waiting_at = 0;
  Mask members = 0;
  int barrier = 0;
  const Mbarrier* mbarrier = nullptr;
  uint32_t phase = 0;
  uint32_t registers = 0;
  std::optional<Reading> reading;
};

/// Asynchronous operations that are committed in groups, and complete in order. Their numbers are the party's times.
struct AsyncQueue {
  static constexpr Party kUnused = ~Party{0};

  Party party = kUnused;
  uint32_t issued = 0, completed = 0;
  std::deque<uint32_t> groups;  // The last operation of each.
  std::deque<std::pair<uint32_t, std::function<void()>>> late_effects;

  /// Makes it a party, if it is none yet.
  AsyncQueue& used_in(Cluster& cluster);
  void commit() { groups.push_back(issued); }
  /// Completes all but the latest `pending` groups.
  void wait(size_t pending);
  void land_through(uint32_t operation);
};

/// A thread's asynchronous copies. A bulk store is done with its source before it is done with its destination.
struct CopyQueues {
  AsyncQueue copies, bulk_reads, bulk_writes;
  AsyncQueue tensor_core;  // `tcgen05.mma` and `tcgen05.cp`.
  Access last_bulk_read;
  uint64_t last_bulk_source = 0;
};

/// A warp's loads and stores of tensor memory, which are numbered in one sequence. See check/tensor_order.h.
struct TensorQueues {
  AsyncQueue loads, stores;
  AsyncQueue fenced;  // Its time is the last of them that a `tcgen05.fence::before_thread_sync` has followed.
  Clock at_fence;     // The warp's clock at its last `tcgen05.fence::after_thread_sync`.
  uint64_t commit_due = 0;
};

/// Where a thread has got a value that is not defined.
struct UninitializedRead {
  enum class Source : uint8_t { SharedMemory, Registers, AbsentLane, TensorMemory };
  Access access;
  uint64_t address = 0;  // In shared or tensor memory, or in `Cluster::unwritten_buffers`, or the lane.
  Source source = Source::SharedMemory;
};

/// A warp's registers in a second run, in which all that is undefined holds other bits. See check/second_run.h.
struct SecondRun {
  std::vector<Slot> registers;
  std::vector<uint8_t> local;
  std::vector<UninitializedRead> origins;               // Of each slot.
  std::map<uint64_t, UninitializedRead> local_origins;  // By the address of the store.
  UninitializedRead latest;
};

/// What a wgmma has to do with a register.
struct RegisterHold {
  uint32_t until = 0;  // The number of the wgmma that uses it.
  uint32_t pc = 0;     // Of that wgmma.
  bool accumulator = false;
  uint32_t needs_fence = 0;  // The number of the first `wgmma.fence` after an ordinary instruction last used it.
  uint32_t next_fence = 0;   // And that of the first after the wgmma.
};

struct ByScope {
  std::array<Knowledge, 4> known;

  Knowledge& operator[](Scope scope) { return known[static_cast<size_t>(scope) - 1]; }
};

class Warp {
 public:
  Warp(Block& block, int index);

  /// Executes about `budget` instructions. Returns false if no lane could run.
  bool run(int budget);
  bool circles() const { return circle_watch.circles(executed); }

  // Registers.
  const Slot* source(const Operand& operand) const {
    return (operand.constant ? constants_ : registers) + operand.slot;
  }
  Slot* destination(const Operand& operand) const { return registers + operand.slot; }
  uint32_t get32(const Operand& operand, int lane) const { return source(operand)->lane[lane]; }
  uint64_t get(const Operand& operand, int lane) const {
    const Slot* slot = source(operand);
    return slot[0].lane[lane] | (operand.wide ? uint64_t{slot[1].lane[lane]} << 32 : 0);
  }
  uint64_t address(const Operand& operand, int lane) const {
    const uint64_t sum = get(operand, lane) + operand.offset;
    return operand.wide ? sum : static_cast<uint32_t>(sum);
  }
  /// The lanes in which a predicate holds.
  Mask holds(const Operand& predicate) const;
  /// Writes the result of a pure instruction.
  void put(const Operand& operand, int lane, uint64_t value) const { put(registers, operand, lane, value); }
  /// Writes the result of any other instruction.
  void set(const Operand& operand, int lane, uint64_t value) const {
    put(registers, operand, lane, value);
    if (second_run) put(second_run->registers.data(), operand, lane, value);
  }
  static void put(Slot* file, const Operand& operand, int lane, uint64_t value) {
    file[operand.slot].lane[lane] = static_cast<uint32_t>(value);
    if (operand.wide) file[operand.slot + 1].lane[lane] = static_cast<uint32_t>(value >> 32);
  }

  // Control flow, for the lanes that execute the current instruction.
  void jump(Mask lanes, uint32_t target);
  void exit(Mask lanes);
  /// Stops the lanes until something clears the strand's `wait`. They go on with the next instruction.
  Strand& suspend(Mask lanes, Wait wait);
  /// Notes a look at memory that another thread may change. If nothing has since the last, the lanes give way.
  Strand* poll(Mask lanes, uint64_t address);
  /// Wakes the strands at a warp barrier whose members have all arrived.
  void release_warp_barriers();

  // Happens-before.
  /// Starts a new time, so that what the warp does next is not covered by what it has just released.
  void tick() { clock.advance(party, clock.time_of(party) + 1); }
  /// Notes that its lanes have synchronised with each other.
  void synchronize_lanes() {
    tick();
    synchronized_at = clock.time_of(party);
  }
  CopyQueues& copy_queues(int lane);

  Block& block;
  Cluster& cluster;
  Launch& launch;
  const int index;  // Within the block.
  const Party party;

  Slot* registers = nullptr;  // Those of the second run, while that executes.
  std::vector<uint8_t> local;
  std::unique_ptr<SecondRun> second_run;

  Mask live = 0;
  uint32_t pc = 0;
  std::vector<Strand> strands;  // All lanes but those that are executing.
  uint64_t executed = 0;
  uint64_t executed_at_last_wait = 0;
  CircleWatch circle_watch;
  SignalHold signal_hold;
  Mask timed_out = 0;  // Their next `try_wait` fails rather than waits.
  int register_limit;  // Of each thread, as `setmaxnreg` counts them.
  std::array<Mask, 16> at_barrier{};
  std::array<uint32_t, kWarpSize> cluster_phase{};  // The phase that each lane last arrived for, plus 1.

  Clock clock;
  uint32_t synchronized_at = 0;
  ByScope fenced;    // The clock at the last release fence, for relaxed writes to publish.
  ByScope observed;  // What relaxed reads have seen, for the next acquire fence to learn.

  AsyncQueue mbarrier_inits;  // A party of their own, since a fence can publish them and nothing else.
  AsyncQueue wgmmas;
  uint32_t wgmma_fences = 0;
  std::vector<RegisterHold> register_holds;
  std::array<std::unique_ptr<CopyQueues>, kWarpSize> copies;
  TensorQueues tensor_queues;
  bool has_seen_refusal = false;  // Of a `clusterlaunchcontrol.try_cancel`.

 private:
  bool select_strand();
  bool converge(const Instruction& instruction, Mask& lanes);
  void join_across_branches(const Instruction& instruction, Mask members);
  void step();

  std::vector<Slot> register_file_;
  const Slot* constants_;
  const Instruction* code_;
  Mask active_ = 0;
  uint32_t next_pc_ = 0;
  uint32_t rival_pc_ = 0;  // Of the first other strand that could run.
  std::vector<std::pair<uint32_t, uint64_t>> polls_;
  uint64_t polled_at_progress_ = 0;
};

struct NamedBarrier {
  uint32_t arrived = 0;
  uint32_t expected = 0;  // 0 stands for all threads that have not exited.
  uint32_t votes = 0, voters = 0;
  Access first_arrival;
  Mask warps = 0;  // Those that have arrived.
  Clock clock;
};

struct Mbarrier {
  uint64_t address = 0;  // With its block's rank.
  bool valid = false;
  int32_t expected = 0, pending = 0;
  int64_t pending_bytes = 0;
  uint32_t phase = 0;

  Party party = 0;
  uint32_t time = 1;  // Of the copies that complete in the current phase.
  int copies_in_flight = 0;
  Access last_copy;
  Clock arrivals, completed;
  /// What other blocks have released to the whole cluster. Only a wait of that scope acquires it.
  Knowledge peers_arrivals, peers_completed;
};

/// The values that threads must agree on, in the order in which each reaches them. See check/uniformity.h.
struct UniformValues {
  struct Entry {
    uint64_t value = 0;
    Access first;
    int awaited = 0;  // The threads that have yet to come.
  };
  std::deque<Entry> pending;
  uint64_t settled = 0;               // How many came before those.
  std::map<int, uint64_t> positions;  // Of each thread.
};

struct Block {
  Block(Cluster& cluster, int rank);

  Cluster& cluster;
  const int rank;
  std::array<uint32_t, 3> index{};
  std::vector<uint8_t> shared, second_shared;
  std::unique_ptr<TensorMemory> tensor_memory;
  std::deque<Warp> warps;
  int live_warps = 0;
  int spare_registers = 0;  // Summed over warps.
  std::array<NamedBarrier, 16> barriers;
  Clock exited;  // Of the warps that have. A barrier for the whole block takes an exit for an arrival.
  std::map<uint32_t, Mbarrier> mbarriers;
  std::map<int, UniformValues> uniform_values;
  /// The latest access of each other block's warp to this block's shared memory, and its address.
  std::map<Party, std::pair<Access, uint64_t>> visitors;
};

/// Data on its way to shared memory.
struct Transfer {
  uint64_t due;  // A round of the scheduler.
  std::function<void()> land;
};

/// Blocks that are resident together. Without a cluster launch, that is one block. A cancelled cluster has none.
struct Cluster {
  /// The party whose time 1 says that all the blocks have started.
  static constexpr Party kStart = 0;

  Cluster(Launch& launch, uint32_t number);

  /// Gives each warp a turn, in a random order. Returns whether any could run.
  bool run_round();
  bool take_turn(Warp& warp);
  /// Lands the transfers that are due, or with `all` every one. Returns whether there were any.
  bool land_transfers(bool all);
  void throw_postponed_error() const;
  Party new_party() { return parties++; }

  Launch& launch;
  const uint32_t number;
  Random random;
  Party parties = kStart + 1;
  std::deque<Block> blocks;
  std::vector<Warp*> warps;
  uint32_t live_threads = 0;
  bool was_refused = false;  // A `clusterlaunchcontrol.try_cancel` of it has failed.

  struct {
    uint32_t arrived = 0, phase = 0;
    Clock arrivals, completed;
  } barrier;

  uint64_t round = 0;
  std::vector<Transfer> transfers;
  Shadow shared_shadow{Order::SharedProxy};

  /// Stores to shared memory of what came from uninitialised reads, by their first byte: the end, and such a read.
  std::map<uint64_t, std::pair<uint64_t, UninitializedRead>> passed_on;
  std::vector<std::string> unwritten_buffers;  // The names of those in registers.
  /// A use of uninitialised memory, which is reported only if no race explains it better.
  std::string postponed_error;
  uint64_t postponed_until = 0;
};

/// Completes the barriers that only waited for lanes of `warp` that have now exited.
void release_barriers_after_exit(Warp& warp, Mask exited);

}  // namespace tileweave::sim
