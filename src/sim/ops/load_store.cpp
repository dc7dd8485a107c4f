#include <cstring>

#include "sim/check/ordering.h"
#include "sim/check/twin.h"
#include "sim/decoder.h"
#include "sim/memory.h"

namespace tileweave::sim {
namespace {

static_assert(std::endian::native == std::endian::little, "GPU memory is little-endian, and is used in place");

constexpr size_t kMaxAccessBytes = 64;

template <class Element>
void unpack(Slot* registers, const Instruction& instruction, int lane, const uint8_t* data) {
  for (const Operand& output : instruction.outputs) {
    Element element;
    std::memcpy(&element, data, sizeof element);
    Warp::put(registers, output, lane, static_cast<uint64_t>(element));
    data += sizeof element;
  }
}

template <class Element>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint64_t bytes = sizeof(Element) * instruction.outputs.size();
  AccessRecorder recorder(warp, lanes, false, instruction.scope);
  Place place{};
  for (const int lane : LanesOf{lanes}) {
    const uint64_t previous = place.address;
    place = locate(warp, lane, {instruction.space, warp.address(instruction.inputs[0], lane), bytes, bytes, false});
    recorder.touch(place, bytes, lane);
    if (place.space == Space::Shared && std::memcmp(place.data, place.twin, bytes) != 0) {
      note_uninitialized_read(warp, lane, place.address);
    }
    unpack<Element>(warp.registers, instruction, lane, place.data);
    if (warp.twin)
      unpack<Element>(warp.twin->registers.data(), instruction, lane, place.twin ? place.twin : place.data);
    if (instruction.scope != Scope::None && place.address != previous) order_after_read(warp, instruction, place);
  }
  if (instruction.scope != Scope::None) note_poll(warp, lanes, place, sizeof(Element));
}

template <class Element>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  const size_t count = instruction.data_inputs, bytes = sizeof(Element) * count;
  AccessRecorder recorder(warp, lanes, true, instruction.scope);
  for (const int lane : LanesOf{lanes}) {
    const Place place =
        locate(warp, lane, {instruction.space, warp.address(instruction.inputs[0], lane), bytes, bytes, true});
    std::array<Element, kMaxAccessBytes / sizeof(Element)> value, other;
    for (size_t i = 0; i < count; ++i) {
      const Operand& input = instruction.inputs[1 + i];
      value[i] = static_cast<Element>(warp.get(input, lane));
      other[i] = warp.twin ? static_cast<Element>(twin_value(warp, input, lane)) : value[i];
      if (other[i] != value[i] && place.space == Space::Global) {
        report_uninitialized(warp, lane, warp.twin->origins[input.slot], "a result");
      }
    }
    if (instruction.scope != Scope::None) order_before_write(warp, instruction, place);
    write_bytes(warp, recorder, lane, place, value.data(), other.data(), bytes);
  }
}

template <class Choose>
Handler by_element(Type type, const Choose& choose) {
  switch (type.bits) {
    case 8: return type.is_signed() ? choose(int8_t{}) : choose(uint8_t{});
    case 16: return type.is_signed() ? choose(int16_t{}) : choose(uint16_t{});
    case 32: return type.is_signed() ? choose(int32_t{}) : choose(uint32_t{});
    case 64: return choose(uint64_t{});
    default: return nullptr;
  }
}

void decode_access(Decoder& decoder, bool is_store) {
  Instruction& instruction = decoder.instruction;
  instruction.space = decoder.take_space();
  decoder.take_memory_order();
  if (decoder.take("volatile")) instruction.scope = Scope::System;
  decoder.take_any({"weak", "nc", "mmio"});
  const bool has_policy = decoder.take_cache_hints();
  const uint32_t count = decoder.take_vector_length();
  Type type = decoder.take_type();

  if (!is_store) decoder.outputs(count);
  const std::optional<Space> variable = decoder.address();
  // The parameters of functions live in local memory.
  if (instruction.space == Space::Param || instruction.space == Space::Generic) {
    instruction.space = variable.value_or(instruction.space);
  }
  if (is_store) {
    decoder.inputs(count, type);
    instruction.data_inputs = count;
    type.kind = Type::Kind::Bits;
  }
  if (has_policy) decoder.next();
  instruction.run =
      by_element(type, [&]<class T>(T) -> Handler { return is_store ? store<std::make_unsigned_t<T>> : load<T>; });
  if (instruction.scope != Scope::None && instruction.space <= Space::Global)
    decoder.program().blocks_communicate = true;
}

void clear_output(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) warp.put(instruction.outputs[0], lane, 0);
}

}  // namespace

bool decode_memory(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode();
  if (opcode == "ld" || opcode == "ldu" || opcode == "st") {
    decode_access(decoder, opcode == "st");
    return true;
  }
  // There is no cache, so what only concerns the cache does nothing.
  if (opcode == "createpolicy") {
    decoder.compute(clear_output, {});
    decoder.take_any({"fractional", "range", "cvt"});
    decoder.take_any({"L2"});
    decoder.take("b64");
  } else if (opcode == "prefetch" || opcode == "prefetchu" || opcode == "applypriority") {
    decoder.instruction.run = do_nothing;
    decoder.take_any({"tensormap", "L1", "L2"});
  } else {
    return false;
  }
  decoder.take_space();
  decoder.take_cache_hints();
  while (decoder.has_operand()) decoder.next();
  return true;
}

}  // namespace tileweave::sim
