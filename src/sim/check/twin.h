#pragma once

#include "sim/machine.h"
#include "sim/simulator.h"

/// Finds the undefined values that matter.
///
/// Kernels read padding that nothing wrote and then discard it, by a select, a mask or a guarded store. Rules for how
/// each instruction spreads "undefined" would have to be pessimistic. Instead, shared memory has a twin that starts
/// with other bits and receives the same stores. A warp that reads a byte in which the two differ gets twin registers,
/// and from then on computes everything twice. If the two disagree on a branch, an address or a value that goes to
/// global memory, that really does depend on uninitialised memory. Registers that nothing wrote, and shuffles from a
/// lane that takes no part, differ in the twin too.
namespace tileweave::sim {

class UninitializedUse : public SimulationError {
 public:
  using SimulationError::SimulationError;
};

/// The read to blame when `lane` finds that the twins differ at `address`: its own, or one whose result was stored
/// there.
UninitializedRead origin_of(const Warp& warp, int lane, uint64_t address);

/// Gives `warp` its twin if it has none.
Twin& twin_of(Warp& warp);

/// Notes that `lane` reads uninitialised memory at `address`.
void note_uninitialized_read(Warp& warp, int lane, uint64_t address);

/// Executes an instruction for a warp that has a twin. `active` are the lanes before the guard is applied.
void execute_with_twin(Warp& warp, const Instruction& instruction, Mask active);

/// The twin's value of a register or constant.
uint64_t twin_value(const Warp& warp, const Operand& operand, int lane);

/// Calls `action` with the twin's registers in the place of the warp's own.
template <class Action>
void as_twin(Warp& warp, const Action& action) {
  Slot* const own = warp.registers;
  warp.registers = warp.twin->registers.data();
  action();
  warp.registers = own;
}

/// Throws `UninitializedUse`. `use` says what the value reaches, such as "a branch".
[[noreturn]] void report_uninitialized(const Warp& warp, int lane, const UninitializedRead& origin,
                                       std::string_view use);

}  // namespace tileweave::sim
