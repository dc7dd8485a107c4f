#include "sim/register_slots.h"

#include <algorithm>

namespace tileweave::sim {
namespace {

template <class InstructionType, class Visit>
void for_each_register(InstructionType& instruction, const Visit& visit) {
  if (instruction.guarded) visit(instruction.guard, false);
  for (auto& input : instruction.inputs) {
    if (!input.constant) visit(input, false);
  }
  for (auto& output : instruction.outputs) visit(output, true);
}

/// The accumulators and A fragments of every wgmma, and the registers that they are copied to or from.
std::vector<bool> watch_wgmma_registers(Program& program) {
  std::vector<bool> held(program.register_slots);
  for (const Instruction& instruction : program.code) {
    if (!instruction.is_wgmma) continue;
    for (const Operand& output : instruction.outputs) held[output.slot] = true;
    for (size_t i = instruction.inputs.size() - instruction.data_inputs; i < instruction.inputs.size(); ++i) {
      if (!instruction.inputs[i].constant) held[instruction.inputs[i].slot] = true;
    }
  }
  const auto is_held = [&](const Operand& operand) { return !operand.constant && held[operand.slot]; };
  for (bool changed = program.uses_wgmma; changed;) {
    changed = false;
    for (const Instruction& instruction : program.code) {
      if (!instruction.is_move || instruction.inputs[0].constant) continue;
      const uint32_t from = instruction.inputs[0].slot, to = instruction.outputs[0].slot;
      if (held[from] != held[to]) changed = held[from] = held[to] = true;
    }
  }
  for (Instruction& instruction : program.code) {
    instruction.watched = !instruction.is_wgmma && (std::ranges::any_of(instruction.inputs, is_held) ||
                                                    std::ranges::any_of(instruction.outputs, is_held));
  }
  return held;
}

struct Lifetime {
  static constexpr uint32_t kUnseen = ~0U;

  uint32_t stretch = kUnseen;
  uint32_t last_use = 0;
  bool temporary = false;  // Written before it is read, and used within one stretch of straight code.
  uint32_t slot = kUnseen;
};

std::vector<Lifetime> find_lifetimes(const Program& program, const std::vector<bool>& held) {
  std::vector<bool> is_target(program.code.size());
  for (const Instruction& instruction : program.code) {
    for (const uint32_t target : instruction.targets) is_target[target] = true;
  }
  std::vector<Lifetime> lifetimes(program.register_slots);
  uint32_t stretch = 0;
  for (uint32_t pc = 0; pc < program.code.size(); ++pc) {
    const Instruction& instruction = program.code[pc];
    if (is_target[pc]) ++stretch;
    for_each_register(instruction, [&](const Operand& operand, bool is_output) {
      Lifetime& life = lifetimes[operand.slot];
      if (life.stretch == Lifetime::kUnseen) {
        life.stretch = stretch;
        life.temporary = is_output && !instruction.guarded && !held[operand.slot];
      }
      life.temporary = life.temporary && life.stretch == stretch;
      life.last_use = pc;
    });
  }
  for (const SpecialRegister& special : program.special_registers) lifetimes[special.slot].temporary = false;
  return lifetimes;
}

}  // namespace

void assign_register_slots(Program& program) {
  std::vector<Lifetime> lifetimes = find_lifetimes(program, watch_wgmma_registers(program));
  std::array<std::vector<uint32_t>, 2> free_slots;  // Narrow and wide.
  uint32_t slots = 0;
  for (uint32_t pc = 0; pc < program.code.size(); ++pc) {
    std::vector<Operand> dead;
    for_each_register(program.code[pc], [&](Operand& operand, bool) {
      Lifetime& life = lifetimes[operand.slot];
      std::vector<uint32_t>& free = free_slots[operand.wide ? 1 : 0];
      if (life.slot == Lifetime::kUnseen && life.temporary && !free.empty()) {
        life.slot = free.back();
        free.pop_back();
      } else if (life.slot == Lifetime::kUnseen) {
        life.slot = slots;
        slots += operand.wide ? 2 : 1;
      }
      operand.slot = life.slot;
      if (life.temporary && life.last_use == pc) {
        life.temporary = false;
        dead.push_back(operand);
      }
    });
    for (const Operand& operand : dead) free_slots[operand.wide ? 1 : 0].push_back(operand.slot);
  }
  for (SpecialRegister& special : program.special_registers) {
    const uint32_t slot = lifetimes[special.slot].slot;
    special.slot = slot == Lifetime::kUnseen ? slots++ : slot;
  }
  // One to spare: ill-typed PTX may use a narrow register as a wide one.
  program.register_slots = slots + 1;
}

}  // namespace tileweave::sim
