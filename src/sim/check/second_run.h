#pragma once

#include "sim/machine.h"
#include "sim/simulator.h"

/// Finds the undefined values that matter.
///
/// Kernels read padding that nothing wrote and then discard it, by a select, a mask or a guarded store. Rules for how
/// each instruction spreads "undefined" would have to be pessimistic. Instead, a second run goes on beside the first.
/// It has its own copy of shared memory, which starts with other bits and receives the same stores. A warp that reads a
/// byte in which the copies differ gets a second set of registers, and from then on computes everything twice. If the
/// runs disagree on a branch, an address or a value that goes to global memory, that really does depend on
/// uninitialised memory. Registers that nothing wrote, and shuffles from a lane that takes no part, differ between the
/// runs too.
namespace tileweave::sim {

class UninitializedUse : public SimulationError {
 public:
  using SimulationError::SimulationError;
};

/// The read to blame when `lane` finds that the runs differ at `address`: its own, or one whose result was stored
/// there.
UninitializedRead origin_of(const Warp& warp, int lane, uint64_t address);

/// Starts the second run of `warp` if it has none.
SecondRun& second_run_of(Warp& warp);

/// Notes that `lane` reads uninitialised memory at `address`.
void note_uninitialized_read(Warp& warp, int lane, uint64_t address);

/// Executes an instruction for a warp that has a second run. `active` are the lanes before the guard is applied.
void execute_twice(Warp& warp, const Instruction& instruction, Mask active);

/// The value of a register or constant in the second run.
uint64_t second_value(const Warp& warp, const Operand& operand, int lane);

/// Calls `action` with the second run's registers in the place of the warp's own.
template <class Action>
void in_second_run(Warp& warp, const Action& action) {
  Slot* const own = warp.registers;
  warp.registers = warp.second_run->registers.data();
  action();
  warp.registers = own;
}

/// Throws `UninitializedUse`. `use` says what the value reaches, such as "a branch".
[[noreturn]] void report_uninitialized(const Warp& warp, int lane, const UninitializedRead& origin,
                                       std::string_view use);

}  // namespace tileweave::sim
