#pragma once

#include <cstdint>
#include <optional>

#include "sim/program.h"

/// Finds loops that never end, whatever they read and write.
///
/// Only the values that reach a branch or a guard can end a loop. A loop that does end has one among them that moves
/// on, such as its counter, so a warp in which all of them repeat lap after lap goes in circles until something else
/// changes what it reads. Watching costs time, so it starts late, and is taken up ever more rarely.
namespace tileweave::sim {

/// Sets `Instruction::steers`. Each register must still have a slot to itself.
void mark_steering_instructions(Program& program);

/// A value that a thread read, and may be waiting to see change.
struct Reading {
  uint32_t pc = 0;
  Space space = Space::Generic;
  uint64_t address = 0, value = 0;
};

/// Watches one warp. `executed` is always the number of instructions that it has executed so far.
class CircleWatch {
 public:
  bool is_watching() const { return watching_; }
  /// To be called while watching, after each instruction that steers.
  void note_results(const Warp& warp, const Instruction& instruction, Mask lanes);
  /// Notes a jump backwards. Returns whether it ends a lap that was just like the one before.
  bool jump_back(uint64_t executed);

  bool circles(uint64_t executed) const { return repeats_ && executed - lap_start_ <= lap_length_; }
  uint64_t lap_length() const { return lap_length_; }

  std::optional<Reading> last_reading;  // Of those that steer.

 private:
  static constexpr uint64_t kFirstWatch = 4096;

  bool watching_ = false, repeats_ = false;
  uint64_t jumps_ = 0;
  uint64_t deadline_ = kFirstWatch;  // The jump at which watching starts, or stops.
  // Hashes. An iteration lasts from one jump to the next, and a lap until the first iteration recurs.
  uint64_t iteration_ = 0, lap_ = 0, last_lap_ = 0;
  std::optional<uint64_t> first_iteration_;
  uint64_t lap_start_ = 0, lap_length_ = 0;
};

}  // namespace tileweave::sim
