#include "sim/ops/atomic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "sim/check/ordering.h"
#include "sim/check/second_run.h"
#include "sim/memory.h"
#include "sim/ops/floats.h"

namespace tileweave::sim {
namespace {

uint64_t combine_floats(Reduction reduction, Type type, uint64_t old, uint64_t operand, bool flush) {
  uint64_t result = 0;
  for (int element = 0; element < type.count; ++element) {
    const double a = read_float(type, old, element, flush), b = read_float(type, operand, element, flush);
    const double value = reduction == Reduction::Add   ? a + b
                         : reduction == Reduction::Min ? std::fmin(a, b)
                                                       : std::fmax(a, b);
    result |= write_float(type, value, {.flush = flush}) << (element * type.element_bits());
  }
  return result;
}

uint64_t read_bits(const uint8_t* data, size_t bytes) {
  uint64_t value = 0;
  std::memcpy(&value, data, bytes);
  return value;
}

/// Updates one element, and returns whether that changed it.
bool update(Warp& warp, const Instruction& instruction, int lane, const Place& place, size_t element) {
  const auto reduction = static_cast<Reduction>(instruction.mode);
  const size_t bytes = instruction.type.bytes(), offset = element * bytes;
  const Operand &first = instruction.inputs[1 + element], &last = instruction.inputs.back();
  const auto apply = [&](uint64_t old, uint64_t a, uint64_t b) {
    const int bits = instruction.type.bits;
    if (reduction == Reduction::CompareAndSwap) return old == extend(a, bits, false) ? extend(b, bits, false) : old;
    return reduce(reduction, instruction.type, old, a, place.space);
  };
  const uint64_t old = read_bits(place.data + offset, bytes);
  const uint64_t second_old = place.second_data != nullptr ? read_bits(place.second_data + offset, bytes) : old;
  if (second_old != old && place.space == Space::Shared) note_uninitialized_read(warp, lane, place.address);
  const uint64_t value = apply(old, warp.get(first, lane), warp.get(last, lane));
  const uint64_t second =
      warp.second_run ? apply(second_old, second_value(warp, first, lane), second_value(warp, last, lane)) : value;
  if (second != value && place.space == Space::Global)
    report_uninitialized(warp, lane, warp.second_run->origins[(first.constant ? last : first).slot], "a result");

  std::memcpy(place.data + offset, &value, bytes);
  if (place.second_data != nullptr) std::memcpy(place.second_data + offset, &second, bytes);
  if (!instruction.outputs.empty()) {
    warp.put(instruction.outputs[element], lane, old);
    if (warp.second_run) Warp::put(warp.second_run->registers.data(), instruction.outputs[element], lane, second_old);
  }
  return value != old;
}

void atomic(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint64_t bytes = uint64_t{instruction.type.bytes()} * instruction.count;
  const bool returns = !instruction.outputs.empty();
  AccessRecorder recorder(warp, lanes, true, instruction.scope);
  bool changed = false;
  Place place{};
  for (const int lane : LanesOf{lanes}) {
    place = locate(warp, lane, {instruction.space, warp.address(instruction.inputs[0], lane), bytes, bytes, true});
    if (returns) order_after_read(warp, instruction, place);
    recorder.touch(place, bytes, lane);
    order_before_write(warp, instruction, place);
    for (size_t element = 0; element < instruction.count; ++element) {
      changed = update(warp, instruction, lane, place, element) || changed;
    }
  }
  if (changed) {
    ++warp.launch.progress;
  } else if (returns) {
    note_read(warp, lanes, place, instruction.type.bytes(), true);
  }
}

/// A relaxed `red.and` or `red.or` is how parts of a byte are stored, so it touches only the bytes that it can change.
void reduce_bytes(Warp& warp, const Instruction& instruction, Mask lanes) {
  const bool clears = static_cast<Reduction>(instruction.mode) == Reduction::And;
  const auto apply = [clears](uint8_t& byte, uint8_t mask) { byte = clears ? byte & mask : byte | mask; };
  const uint8_t neutral = clears ? 0xFF : 0;
  const uint64_t bytes = instruction.type.bytes();
  const Operand& operand = instruction.inputs[1];
  AccessRecorder recorder(warp, lanes, true, instruction.scope);
  for (const int lane : LanesOf{lanes}) {
    const uint64_t address = warp.address(instruction.inputs[0], lane), masks = warp.get(operand, lane);
    const uint64_t second_masks = warp.second_run ? second_value(warp, operand, lane) : masks;
    if (address % bytes != 0) locate(warp, lane, {instruction.space, address, bytes, bytes, true});
    for (uint64_t i = 0; i < bytes; ++i) {
      const auto mask = static_cast<uint8_t>(masks >> 8 * i), second_mask = static_cast<uint8_t>(second_masks >> 8 * i);
      if (mask == neutral && second_mask == neutral) continue;
      const Place place = locate(warp, lane, {instruction.space, address + i, 1, 1, true});
      if (second_mask != mask && place.space == Space::Global)
        report_uninitialized(warp, lane, warp.second_run->origins[operand.slot], "a result");
      recorder.touch(place, 1, lane);
      order_before_write(warp, instruction, place);
      const uint8_t old = *place.data;
      apply(*place.data, mask);
      if (place.second_data != nullptr) apply(*place.second_data, second_mask);
      if (*place.data != old) ++warp.launch.progress;
    }
  }
}

}  // namespace

Reduction take_reduction(Decoder& decoder) {
  decoder.take("noftz");
  return static_cast<Reduction>(
      decoder.take_one({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
}

uint64_t reduce(Reduction reduction, Type type, uint64_t old, uint64_t operand, Space space) {
  if (type.is_float() && reduction <= Reduction::Max) {
    return combine_floats(reduction, type, old, operand, type.is(Scalar::Float32) && space == Space::Global);
  }
  const uint64_t a = extend(old, type.bits, false), b = extend(operand, type.bits, false);
  const uint64_t bias = type.is_signed() ? uint64_t{1} << (type.bits - 1) : 0;
  switch (reduction) {
    case Reduction::Add: return extend(a + b, type.bits, false);
    case Reduction::Min: return (a ^ bias) < (b ^ bias) ? a : b;
    case Reduction::Max: return (a ^ bias) > (b ^ bias) ? a : b;
    case Reduction::And: return a & b;
    case Reduction::Or: return a | b;
    case Reduction::Xor: return a ^ b;
    case Reduction::Increment: return a >= b ? 0 : a + 1;
    case Reduction::Decrement: return a == 0 || a > b ? b : a - 1;
    default: return b;
  }
}

void mark_compare_and_swap_guesses(Program& program) {
  std::vector<Scope> compared(program.register_slots);  // The scope of the swap that a register's value is offered to.
  bool changed = false;
  const auto mark = [&](const Operand& operand, Scope scope) {
    if (operand.constant || compared[operand.slot] >= scope) return;
    compared[operand.slot] = scope;
    changed = true;
  };
  for (const Instruction& instruction : program.code) {
    if (instruction.run == atomic && static_cast<Reduction>(instruction.mode) == Reduction::CompareAndSwap)
      mark(instruction.inputs[1], instruction.scope);
  }
  while (std::exchange(changed, false)) {
    for (Instruction& instruction : program.code) {
      if (instruction.outputs.empty()) continue;
      const Scope scope = compared[instruction.outputs[0].slot];
      if (instruction.is_move) mark(instruction.inputs[0], scope);
      if (instruction.is_load && instruction.space <= Space::Shared)
        instruction.scope = std::max(instruction.scope, scope);
    }
  }
}

bool decode_atomic(Decoder& decoder) {
  if (decoder.opcode() != "atom" && decoder.opcode() != "red") return false;
  Instruction& instruction = decoder.instruction;
  instruction.run = atomic;
  instruction.space = decoder.take_space();
  instruction.scope = Scope::Device;
  decoder.take_memory_order();
  const Reduction reduction = take_reduction(decoder);
  instruction.mode = static_cast<uint32_t>(reduction);
  const bool is_masking = reduction == Reduction::And || reduction == Reduction::Or;
  if (is_masking && decoder.opcode() == "red" && !instruction.release) instruction.run = reduce_bytes;
  const bool has_policy = decoder.take_cache_hints();
  instruction.count = decoder.take_vector_length();
  instruction.type = decoder.take_type();
  decoder.require(instruction.type.bits >= 16);

  if (decoder.opcode() == "atom") decoder.outputs(instruction.count);
  const std::optional<Space> variable = decoder.address();
  if (instruction.space == Space::Generic) instruction.space = variable.value_or(Space::Generic);
  decoder.inputs(instruction.count, instruction.type);
  if (reduction == Reduction::CompareAndSwap) decoder.input(instruction.type);
  instruction.data_inputs = instruction.inputs.size() - 1;
  if (has_policy) decoder.next();
  if (instruction.space <= Space::Global) decoder.program().blocks_communicate = true;
  return true;
}

}  // namespace tileweave::sim
