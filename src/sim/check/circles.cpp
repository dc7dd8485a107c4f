#include "sim/check/circles.h"

#include <algorithm>
#include <utility>

#include "sim/machine.h"

namespace tileweave::sim {
namespace {

uint64_t mixed(uint64_t hash, uint64_t value) { return std::rotl((hash ^ value) * 0x9e3779b97f4a7c15, 29) + 1; }

}  // namespace

void mark_steering_instructions(Program& program) {
  std::vector<bool> steering(program.register_slots);
  bool changed = true;
  const auto mark = [&](const Operand& operand) {
    if (!operand.constant && !steering[operand.slot]) steering[operand.slot] = changed = true;
  };
  while (std::exchange(changed, false)) {
    for (auto next = program.code.rbegin(); next != program.code.rend(); ++next) {
      Instruction& instruction = *next;
      instruction.steers =
          std::ranges::any_of(instruction.outputs, [&](auto& output) { return steering[output.slot]; });
      if (instruction.guarded && (instruction.steers || !instruction.pure)) mark(instruction.guard);
      if (instruction.steers || !instruction.targets.empty()) std::ranges::for_each(instruction.inputs, mark);
    }
  }
}

void CircleWatch::note_results(const Warp& warp, const Instruction& instruction, Mask lanes) {
  iteration_ = mixed(iteration_, uint64_t{warp.pc} << 32 | lanes);
  for (const Operand& output : instruction.outputs) {
    for (const int lane : LanesOf{lanes}) iteration_ = mixed(iteration_, warp.get(output, lane));
  }
}

bool CircleWatch::jump_back(uint64_t executed) {
  if (++jumps_ >= deadline_) {
    watching_ = !watching_;
    deadline_ = jumps_ + (watching_ ? jumps_ / 8 : jumps_);
    repeats_ = false;
    iteration_ = 0;
    first_iteration_.reset();
    last_reading.reset();
    return false;
  }
  if (!watching_) return false;
  const uint64_t iteration = std::exchange(iteration_, 0);
  lap_ = mixed(lap_, iteration);
  if (!first_iteration_) first_iteration_ = iteration;
  if (iteration != *first_iteration_) return false;

  repeats_ = lap_ == last_lap_ && executed - lap_start_ == lap_length_;
  last_lap_ = std::exchange(lap_, 0);
  lap_length_ = executed - std::exchange(lap_start_, executed);
  if (repeats_) deadline_ = jumps_ + jumps_ / 8;
  return repeats_;
}

}  // namespace tileweave::sim
