#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "sim/program.h"
#include "sim/ptx/syntax.h"

namespace tileweave::sim {

/// Finds out which local array each access is meant for.
///
/// The CUDA compiler packs a function's arrays into one variable, so running off one of them lands in the next. It does
/// take each array's address by adding to `%SPL`, though. A pointer that comes from just one such sum, by copies and
/// offsets, has to stay below the next.
class LocalArrays {
 public:
  /// To be called for each instruction in turn. The local variables that are in scope end at `frame_end`.
  void note(const ptx::Statement& statement, const Instruction& instruction, const Program& program,
            uint64_t frame_end);
  /// Sets `Instruction::local_array`. Each register must still have a slot to itself.
  void bound_accesses(Program& program) const;

 private:
  enum class Role : uint8_t { Other, Start, Offset };

  struct Frame {
    uint64_t base = 0;
    std::set<uint64_t> edges;
  };

  /// For each register, the instruction that starts its array.
  std::vector<uint32_t> trace_pointers(const Program& program) const;

  std::vector<Role> roles_;           // Of each instruction.
  std::map<uint32_t, Frame> frames_;  // By the slot of their `%SPL`.
};

}  // namespace tileweave::sim
