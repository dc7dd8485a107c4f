#include <algorithm>
#include <cstring>
#include <utility>

#include "sim/check/lifetime.h"
#include "sim/check/register_holds.h"
#include "sim/check/second_run.h"
#include "sim/launch.h"
#include "sim/machine.h"
#include "sim/ranks/common_memory.h"
#include "sim/special_registers.h"

namespace tileweave::sim {
namespace {

constexpr uint32_t kNowhere = ~0U;

Slot poisoned_slot() {
  Slot slot;
  std::memset(&slot, kPoison, sizeof slot);
  return slot;
}

bool must_hold_back(Warp& warp, const Instruction& release) {
  const Launch& launch = warp.launch;
  return release.scope == Scope::System && launch.membership != nullptr && holds_signals_back(launch.options.seed) &&
         warp.signal_hold.holds(launch.membership->common.signals);
}

}  // namespace

AsyncQueue& AsyncQueue::used_in(Cluster& cluster) {
  if (party == kUnused) party = cluster.new_party();
  return *this;
}

void AsyncQueue::wait(size_t pending) {
  for (; groups.size() > pending; groups.pop_front()) completed = groups.front();
  land_through(completed);
}

void AsyncQueue::land_through(uint32_t operation) {
  for (; !late_effects.empty() && late_effects.front().first <= operation; late_effects.pop_front()) {
    late_effects.front().second();
  }
}

Warp::Warp(Block& block, int index)
    : block(block),
      cluster(block.cluster),
      launch(cluster.launch),
      index(index),
      party(cluster.new_party()),
      local(size_t{launch.program.local_bytes} * kWarpSize, kPoison),
      register_limit(launch.initial_registers()),
      register_file_(launch.program.register_slots, poisoned_slot()),
      constants_(launch.program.constants.data()),
      code_(launch.program.code.data()) {
  registers = register_file_.data();
  const uint32_t threads = std::min<uint32_t>(kWarpSize, launch.threads_per_block() - index * kWarpSize);
  live = kAllLanes >> (kWarpSize - threads);
  strands.push_back({.lanes = live});
  for (const SpecialRegister& special : launch.program.special_registers) {
    for (int lane = 0; lane < kWarpSize; ++lane)
      registers[special.slot].lane[lane] = special_value(special, *this, lane);
  }
  if (launch.program.uses_wgmma) {
    wgmmas.used_in(cluster);
    register_holds.resize(launch.program.register_slots);
  }
  tick();
}

CopyQueues& Warp::copy_queues(int lane) {
  if (!copies[lane]) copies[lane] = std::make_unique<CopyQueues>();
  return *copies[lane];
}

Mask Warp::holds(const Operand& predicate) const {
  static constexpr auto kBits = [] {
    std::array<Mask, kWarpSize> bits{};
    for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = Mask{1} << lane;
    return bits;
  }();
  const Slot& slot = *source(predicate);
  Mask lanes = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) lanes |= (0 - (slot.lane[lane] & 1)) & kBits[lane];
  return predicate.negated ? ~lanes : lanes;
}

bool Warp::run(int budget) {
  for (Strand& strand : strands) {
    const bool phase_ended = strand.wait == Wait::Mbarrier && strand.mbarrier->phase != strand.phase;
    if (strand.wait == Wait::Polling || phase_ended) strand.wait = Wait::None;
  }
  const uint64_t start = executed, end = start + budget;
  while (executed < end && select_strand()) {
    do {
      step();
    } while (active_ != 0 && pc < rival_pc_ && executed < end);
    if (active_ != 0) strands.push_back({.lanes = active_, .pc = pc});
  }
  return executed != start;
}

/// Running the strand that is furthest behind lets the lanes reconverge where their paths join.
bool Warp::select_strand() {
  active_ = 0;
  pc = rival_pc_ = kNowhere;
  for (const Strand& strand : strands) {
    if (strand.wait == Wait::None) pc = std::min(pc, strand.pc);
  }
  std::erase_if(strands, [&](const Strand& strand) {
    if (strand.wait != Wait::None) return false;
    if (strand.pc != pc) rival_pc_ = std::min(rival_pc_, strand.pc);
    if (strand.pc == pc) active_ |= strand.lanes;
    return strand.pc == pc;
  });
  return active_ != 0;
}

inline void Warp::step() {
  const Instruction& instruction = code_[pc];
  next_pc_ = pc + 1;
  ++executed;
  Mask lanes = instruction.guarded ? active_ & holds(instruction.guard) : active_;
  if (instruction.release && lanes != 0 && must_hold_back(*this, instruction)) {
    launch.polled_in_vain = true;
    suspend(active_, Wait::Polling).pc = pc;
    return;
  }
  if (instruction.convergence != Convergence::None && lanes != 0 && !converge(instruction, lanes)) return;
  if (instruction.watched && lanes != 0) check_register_holds(*this, instruction, lanes);
  if (second_run) {
    execute_twice(*this, instruction, active_);
  } else if (lanes != 0) {
    instruction.run(*this, instruction, lanes);
  }
  if (circle_watch.is_watching() && instruction.steers) circle_watch.note_results(*this, instruction, lanes);
  pc = next_pc_;
}

bool Warp::converge(const Instruction& instruction, Mask& lanes) {
  if (active_ == live) return true;
  std::erase_if(strands, [&](const Strand& strand) {
    const bool is_here = strand.wait == Wait::Lanes && strand.pc == pc;
    if (is_here) active_ |= strand.lanes;
    return is_here;
  });
  lanes = instruction.guarded ? active_ & holds(instruction.guard) : active_;
  Mask members = instruction.convergence == Convergence::WholeWarp ? kAllLanes : 0;
  if (instruction.convergence == Convergence::Members) {
    for (const int lane : LanesOf{lanes}) members |= get32(instruction.inputs.back(), lane);
  }
  if ((members & live & ~active_) == 0) return true;
  Strand& waiting = suspend(active_, Wait::Lanes);
  waiting.pc = pc;
  waiting.members = members;
  if (instruction.pure && instruction.convergence == Convergence::Members) join_across_branches(instruction, members);
  return false;
}

/// Shuffles, votes and their kin pair up with like ones elsewhere in the code, if the masks are the same.
void Warp::join_across_branches(const Instruction& instruction, Mask members) {
  std::vector<Strand*> parts;
  Mask arrived = 0;
  for (Strand& strand : strands) {
    if (strand.wait != Wait::Lanes || strand.members != members) continue;
    const Instruction& other = code_[strand.pc];
    if (other.guarded || other.run != instruction.run || other.mode != instruction.mode ||
        other.type.kind != instruction.type.kind || other.type.bits != instruction.type.bits)
      continue;
    parts.push_back(&strand);
    arrived |= strand.lanes;
  }
  if ((members & live & ~arrived) != 0) return;

  // Each part has operands of its own, so they are gathered into a small register file.
  Instruction joint = instruction;
  uint32_t slots = 0;
  for (Operand& operand : joint.inputs) operand = {.slot = std::exchange(slots, slots + 2), .wide = true};
  for (Operand& operand : joint.outputs) operand = {.slot = std::exchange(slots, slots + 2), .wide = true};
  const auto copy = [&](Slot* from_file, const Operand& from, Slot* to_file, const Operand& to, Mask lanes) {
    Slot* const own = std::exchange(registers, from_file);
    for (const int lane : LanesOf{lanes}) put(to_file, to, lane, get(from, lane) ^ (from.negated ? 1 : 0));
    registers = own;
  };
  const auto execute = [&] {
    std::vector<Slot> gathered(slots);
    for (const Strand* part : parts) {
      for (size_t i = 0; i < joint.inputs.size(); ++i)
        copy(registers, code_[part->pc].inputs[i], gathered.data(), joint.inputs[i], part->lanes);
    }
    Slot* const own = std::exchange(registers, gathered.data());
    joint.run(*this, joint, arrived);
    registers = own;
    for (const Strand* part : parts) {
      for (size_t i = 0; i < joint.outputs.size(); ++i)
        copy(gathered.data(), joint.outputs[i], registers, code_[part->pc].outputs[i], part->lanes);
    }
  };
  if (second_run) in_second_run(*this, execute);
  execute();
  for (Strand* part : parts) {
    for (const Operand& output : code_[part->pc].outputs) {
      if (second_run) second_run->origins[output.slot] = second_run->latest;
    }
    part->wait = Wait::None;
    ++part->pc;
  }
}

void Warp::jump(Mask lanes, uint32_t target) {
  if (lanes == active_) {
    next_pc_ = target;
    return;
  }
  active_ &= ~lanes;
  strands.push_back({.lanes = lanes, .pc = target});
  rival_pc_ = std::min(rival_pc_, target);
}

Strand& Warp::suspend(Mask lanes, Wait wait) {
  active_ &= ~lanes;
  rival_pc_ = 0;  // The instruction may wake other strands.
  if (wait != Wait::Lanes && wait != Wait::WarpBarrier) executed_at_last_wait = executed;
  return strands.emplace_back(Strand{.lanes = lanes, .pc = pc + 1, .wait = wait, .waiting_at = pc});
}

Strand* Warp::poll(Mask lanes, uint64_t address) {
  if (polled_at_progress_ != launch.progress) polls_.clear();
  polled_at_progress_ = launch.progress;
  if (std::ranges::find(polls_, std::pair{pc, address}) == polls_.end()) {
    constexpr size_t kRemembered = 256;
    if (polls_.size() == kRemembered) polls_.clear();
    polls_.emplace_back(pc, address);
    return nullptr;
  }
  launch.polled_in_vain = true;
  return &suspend(lanes, Wait::Polling);
}

void Warp::release_warp_barriers() {
  Mask arrived = 0;
  for (const Strand& strand : strands) arrived |= strand.wait == Wait::WarpBarrier ? strand.lanes : 0;
  for (Strand& strand : strands) {
    if (strand.wait != Wait::WarpBarrier || (strand.members & live & ~arrived) != 0) continue;
    strand.wait = Wait::None;
    synchronize_lanes();
  }
}

void Warp::exit(Mask lanes) {
  active_ &= ~lanes;
  live &= ~lanes;
  rival_pc_ = 0;
  ++launch.progress;
  cluster.live_threads -= std::popcount(lanes);
  if (live == 0) --block.live_warps;
  for (Strand& strand : strands) {
    if (strand.wait == Wait::Lanes) strand.wait = Wait::None;
  }
  release_warp_barriers();
  release_barriers_after_exit(*this, lanes);
  if (block.live_warps == 0) finish_block(block);
}

}  // namespace tileweave::sim
