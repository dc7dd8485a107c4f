#include "sim/check/local_arrays.h"

#include <algorithm>
#include <utility>

namespace tileweave::sim {
namespace {

constexpr uint32_t kNoArray = ~0U, kUnknownArray = ~1U;

uint64_t value_of(const Operand& constant, const Program& program) { return program.constants[constant.slot].lane[0]; }

}  // namespace

void LocalArrays::note(const ptx::Statement& statement, const Instruction& instruction, const Program& program,
                       uint64_t frame_end) {
  const std::string_view name = statement.name;
  const auto is_frame = [&](size_t i) { return statement.arguments[i].name == "%SPL"; };
  const bool adds = name == "add.u64" || name == "add.s64";
  Role role = adds || name == "or.b64" || instruction.is_move ? Role::Offset : Role::Other;
  if (instruction.is_move && is_frame(0) && instruction.inputs[0].constant) {
    frames_[instruction.outputs[0].slot] = {value_of(instruction.inputs[0], program), {frame_end}};
  } else if (adds && is_frame(1) && instruction.inputs[1].constant && frames_.contains(instruction.inputs[0].slot)) {
    Frame& frame = frames_.at(instruction.inputs[0].slot);
    frame.edges.insert(frame.base + value_of(instruction.inputs[1], program));
    role = Role::Start;
  }
  roles_.push_back(role);
}

std::vector<uint32_t> LocalArrays::trace_pointers(const Program& program) const {
  std::vector<uint32_t> arrays(program.register_slots, kNoArray);
  const auto result_of = [&](uint32_t pc) {
    const Instruction& instruction = program.code[pc];
    uint32_t array = roles_[pc] == Role::Start ? pc : kNoArray;
    for (const Operand& input : instruction.inputs) {
      if (!instruction.pure || input.constant || arrays[input.slot] == kNoArray) continue;
      array = roles_[pc] == Role::Offset && array == kNoArray ? arrays[input.slot] : kUnknownArray;
    }
    return array;
  };
  // First arrays spread to all that they may reach. Then registers that may also hold something else lose theirs.
  for (const bool is_strict : {false, true}) {
    for (bool changed = true; std::exchange(changed, false);) {
      for (uint32_t pc = 0; pc < program.code.size(); ++pc) {
        const uint32_t result = result_of(pc);
        for (const Operand& output : program.code[pc].outputs) {
          uint32_t& array = arrays[output.slot];
          if (array == result || array == kUnknownArray || (result == kNoArray && !is_strict)) continue;
          array = array == kNoArray ? result : kUnknownArray;
          changed = true;
        }
      }
    }
  }
  return arrays;
}

void LocalArrays::bound_accesses(Program& program) const {
  if (frames_.empty()) return;
  const std::vector<uint32_t> arrays = trace_pointers(program);
  for (Instruction& instruction : program.code) {
    if (instruction.space != Space::Local || instruction.inputs.empty() || instruction.inputs[0].constant) continue;
    const uint32_t array = arrays[instruction.inputs[0].slot];
    if (array >= kUnknownArray) continue;
    const std::vector<Operand>& sum = program.code[array].inputs;
    const Frame& frame = frames_.at(sum[0].slot);
    const uint64_t start = frame.base + value_of(sum[1], program);
    if (const auto end = frame.edges.upper_bound(start); end != frame.edges.end())
      instruction.local_array = {static_cast<uint32_t>(start), static_cast<uint32_t>(*end - start)};
  }
}

}  // namespace tileweave::sim
