#include <cstring>

#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/memory.h"
#include "sim/ops/atomic.h"
#include "sim/ops/floats.h"
#include "sim/ranks/common_memory.h"

/// `multimem.ld_reduce`, `multimem.st` and `multimem.red`. There is no switch, so the address of any rank's copy in a
/// symmetric heap stands for all the copies.
namespace tileweave::sim {
namespace {

std::vector<Place> copies_at(Warp& warp, const Instruction& instruction, int lane, bool writes) {
  const uint64_t address = warp.address(instruction.inputs[0], lane);
  const uint64_t bytes = uint64_t{instruction.type.bytes()} * instruction.count;
  const Membership* const membership = warp.launch.membership;
  if (membership == nullptr || !membership->common.holds(address))
    fail_at(warp, lane_bit(lane), "invalid multimem address: it is not that of a multicast tensor");
  std::vector<Place> copies;
  while (const std::optional<uint64_t> copy = membership->common.on_rank(address, copies.size()))
    copies.push_back(locate(warp, lane, {Space::Global, *copy, bytes, bytes, writes}));
  return copies;
}

uint64_t word_at(const Place& place, Type type, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, place.data + index * type.bytes(), type.bytes());
  return word;
}

uint64_t fold(const std::vector<Place>& copies, const Instruction& instruction, size_t index) {
  const Type type = instruction.type;
  uint64_t folded = word_at(copies[0], type, index);
  for (size_t i = 1; i < copies.size(); ++i) {
    folded =
        reduce(static_cast<Reduction>(instruction.mode), type, folded, word_at(copies[i], type, index), Space::Generic);
  }
  return folded;
}

/// With `.acc::f32`, only the end result is rounded to 16 bits.
uint64_t sum_in_float32(const std::vector<Place>& copies, const Instruction& instruction, size_t index) {
  const Type type = instruction.type;
  uint64_t sums = 0;
  for (int element = 0; element < type.count; ++element) {
    float sum = 0;
    for (const Place& copy : copies) sum += static_cast<float>(read_float(type, word_at(copy, type, index), element));
    sums |= write_float(type, sum) << (element * type.element_bits());
  }
  return sums;
}

template <auto kFold>
void load_reduce(Warp& warp, const Instruction& instruction, Mask lanes) {
  AccessRecorder recorder(warp, lanes, false, instruction.scope);
  for (const int lane : LanesOf{lanes}) {
    const std::vector<Place> copies = copies_at(warp, instruction, lane, false);
    for (const Place& copy : copies) {
      recorder.touch(copy, uint64_t{instruction.type.bytes()} * instruction.count, lane);
      if (instruction.scope != Scope::None) order_after_read(warp, instruction, copy);
    }
    for (size_t index = 0; index < instruction.count; ++index) {
      const uint64_t value = kFold(copies, instruction, index);
      warp.put(instruction.outputs[index], lane, value);
      if (warp.second_run) Warp::put(warp.second_run->registers.data(), instruction.outputs[index], lane, value);
    }
  }
}

/// A store is the reduction `Exchange`.
void update(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Type type = instruction.type;
  AccessRecorder recorder(warp, lanes, true, instruction.scope);
  for (const int lane : LanesOf{lanes}) {
    for (const Place& copy : copies_at(warp, instruction, lane, true)) {
      recorder.touch(copy, uint64_t{type.bytes()} * instruction.count, lane);
      if (instruction.scope != Scope::None) order_before_write(warp, instruction, copy);
      for (size_t index = 0; index < instruction.count; ++index) {
        const Operand& input = instruction.inputs[1 + index];
        const uint64_t operand = warp.get(input, lane), old = word_at(copy, type, index);
        if (warp.second_run && second_value(warp, input, lane) != operand)
          report_uninitialized(warp, lane, warp.second_run->origins[input.slot], "a result");
        const uint64_t value = reduce(static_cast<Reduction>(instruction.mode), type, old, operand, Space::Global);
        std::memcpy(copy.data + index * type.bytes(), &value, type.bytes());
        if (value != old) ++warp.launch.progress;
      }
    }
  }
}

/// The forms that ptxas accepts.
bool exists(const Instruction& instruction, bool loads, bool stores) {
  const Type type = instruction.type;
  const uint32_t bits = type.bits * instruction.count;
  const auto reduction = static_cast<Reduction>(instruction.mode);
  if (bits < 32 || bits > 128 || (instruction.count > 1 && (!type.is_float() || type.bits > 32))) return false;
  if (stores) return true;
  if (!type.is_float()) return reduction <= Reduction::Xor;
  return reduction == Reduction::Add || (loads && reduction <= Reduction::Max && type.element_bits() == 16);
}

}  // namespace

bool decode_multimem(Decoder& decoder) {
  if (decoder.opcode() != "multimem") return false;
  Instruction& instruction = decoder.instruction;
  const uint32_t form = decoder.take_one({"ld_reduce", "st", "red"});
  const bool loads = form == 0, stores = form == 1;
  decoder.require(decoder.take_space() <= Space::Global);
  if (!loads && !stores) instruction.scope = Scope::System;
  decoder.take("weak");
  decoder.take_memory_order();
  const Reduction reduction = stores ? Reduction::Exchange : take_reduction(decoder);
  instruction.mode = static_cast<uint32_t>(reduction);
  const bool widens = loads && reduction == Reduction::Add && decoder.take("acc::f32");
  instruction.count = decoder.take_vector_length();
  instruction.type = decoder.take_type();
  decoder.require(exists(instruction, loads, stores) && (!widens || instruction.type.element_bits() == 16));
  instruction.run = widens ? load_reduce<sum_in_float32> : loads ? load_reduce<fold> : update;

  if (loads) decoder.outputs(instruction.count);
  decoder.address();
  if (!loads) decoder.inputs(instruction.count, instruction.type);
  instruction.data_inputs = instruction.inputs.size() - 1;
  decoder.program().blocks_communicate = true;
  return true;
}

}  // namespace tileweave::sim
