#include <algorithm>
#include <cstring>

#include "sim/check/ordering.h"
#include "sim/check/second_run.h"
#include "sim/decoder.h"
#include "sim/memory.h"

namespace tileweave::sim {
namespace {

static_assert(std::endian::native == std::endian::little, "GPU memory is little-endian, and is used in place");

constexpr size_t kMaxAccessBytes = 64;

template <class Element>
void unpack(Slot* registers, const Instruction& instruction, const Run& run, const uint8_t* data) {
  for (const Operand output : instruction.outputs) {
    for (int i = 0; i < run.lanes; ++i) {
      Element element;
      std::memcpy(&element, data + i * run.step, sizeof element);
      Warp::put(registers, output, run.lane + i, static_cast<uint64_t>(element));
    }
    data += sizeof(Element);
  }
}

void note_if_uninitialized(Warp& warp, const Run& run, uint64_t bytes) {
  const uint8_t *end = run.place.data + bytes + (run.lanes - 1) * run.step, *start = run.place.data;
  if (run.place.second_data == nullptr || std::memcmp(start, run.place.second_data, end - start) == 0) return;
  const uint64_t offset = std::mismatch(start, end, run.place.second_data).first - start;
  if (run.place.space == Space::Shared)
    return note_uninitialized_read(warp, run.lane + static_cast<int>(offset / bytes), run.place.address + offset);
  auto store = warp.second_run->local_origins.upper_bound(run.place.address + offset);
  if (store != warp.second_run->local_origins.begin()) warp.second_run->latest = (--store)->second;
  for (const Operand& output : warp.launch.program.code[warp.pc].outputs)
    warp.second_run->origins[output.slot] = warp.second_run->latest;
}

template <class Element>
void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint64_t bytes = sizeof(Element) * instruction.outputs.size();
  AccessRecorder recorder(warp, lanes, false, instruction.scope);
  for (Mask rest = lanes; rest != 0;) {
    const Run run = locate_run(warp, instruction, rest, bytes, false);
    const Place& place = run.place;
    const uint64_t extent = bytes + (run.lanes - 1) * run.step;
    recorder.touch(place, {place.address, extent, run.lane, std::countr_zero(bytes)});
    note_if_uninitialized(warp, run, bytes);
    unpack<Element>(warp.registers, instruction, run, place.data);
    if (warp.second_run)
      unpack<Element>(warp.second_run->registers.data(), instruction, run,
                      place.second_data ? place.second_data : place.data);
    const bool is_strong = instruction.scope != Scope::None;
    for (uint64_t offset = 0; is_strong && offset < extent; offset += bytes)
      order_after_read(warp, instruction, place + offset);
    if (rest == 0 && (is_strong || instruction.steers)) note_read(warp, lanes, place, sizeof(Element), is_strong);
  }
}

/// NVRTC widens neighbouring loads to a vector, and marks the bytes that it adds in `mode`. Those may be out of bounds,
/// uninitialised or another thread's.
template <class Element>
void load_used_bytes(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int bytes = static_cast<int>(sizeof(Element) * instruction.outputs.size());
  AccessRecorder recorder(warp, lanes, false, instruction.scope);
  for (const int lane : LanesOf{lanes}) {
    const uint64_t address = warp.address(instruction.inputs[0], lane);
    if (address % bytes != 0) locate(warp, lane, {instruction.space, address, 1, static_cast<uint64_t>(bytes), false});
    std::array<uint8_t, kMaxAccessBytes> value{}, second{};
    for (int first = 0, end = 0; first < bytes; first = end + 1) {
      const uint64_t unused = uint64_t{instruction.mode} >> first;
      end = std::min(first + std::countr_zero(unused), bytes);
      if (end == first) continue;
      const uint64_t size = end - first;
      const Place place = locate(warp, lane, {instruction.space, address + first, size, 1, false});
      recorder.touch(place, size, lane);
      note_if_uninitialized(warp, {place, lane, 1, size}, size);
      std::memcpy(&value[first], place.data, size);
      std::memcpy(&second[first], place.second_data != nullptr ? place.second_data : place.data, size);
      if (instruction.steers) note_read(warp, lanes, place, std::min(size, sizeof(Element)), false);
    }
    const Run own{.place = {}, .lane = lane, .lanes = 1, .step = 0};
    unpack<Element>(warp.registers, instruction, own, value.data());
    if (warp.second_run) unpack<Element>(warp.second_run->registers.data(), instruction, own, second.data());
  }
}

/// What the lanes of a run store, as it will lie in memory.
using RunBytes = std::array<uint8_t, kMaxAccessBytes * kWarpSize>;

template <class Element>
void pack(const Warp& warp, const Instruction& instruction, const Run& run, RunBytes& packed) {
  for (size_t index = 0; index < instruction.data_inputs; ++index) {
    const Operand input = instruction.inputs[1 + index];
    for (int i = 0; i < run.lanes; ++i) {
      const auto element = static_cast<Element>(warp.get(input, run.lane + i));
      std::memcpy(&packed[i * run.step + index * sizeof element], &element, sizeof element);
    }
  }
}

/// What comes from uninitialised memory must not reach global memory. Elsewhere it keeps its origin.
void follow_uninitialized(Warp& warp, const Instruction& instruction, const Run& run, const RunBytes& value,
                          const RunBytes& second) {
  const size_t extent = run.lanes * run.step;
  const size_t byte = std::mismatch(value.begin(), value.begin() + extent, second.begin()).first - value.begin();
  if (byte == extent) return;
  const Operand& input = instruction.inputs[1 + byte % run.step * instruction.data_inputs / run.step];
  const UninitializedRead& origin = warp.second_run->origins[input.slot];
  if (run.place.space == Space::Global)
    report_uninitialized(warp, run.lane + static_cast<int>(byte / run.step), origin, "a result");
  if (run.place.space == Space::Local) {
    warp.second_run->local_origins[run.place.address] = origin;
  } else {
    warp.cluster.passed_on[run.place.address] = {run.place.address + extent, origin};
  }
}

template <class Element>
void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  AccessRecorder recorder(warp, lanes, true, instruction.scope);
  for (Mask rest = lanes; rest != 0;) {
    const Run run = locate_run(warp, instruction, rest, sizeof(Element) * instruction.data_inputs, true);
    RunBytes value, second;
    pack<Element>(warp, instruction, run, value);
    if (warp.second_run) in_second_run(warp, [&] { pack<Element>(warp, instruction, run, second); });
    if (warp.second_run) follow_uninitialized(warp, instruction, run, value, second);
    for (int i = 0; i < run.lanes && instruction.scope != Scope::None; ++i) {
      order_before_write(warp, instruction, run.place + i * run.step);
    }
    write_run(warp, recorder, run, value.data(), warp.second_run ? second.data() : value.data());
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
  const bool has_halves = decoder.take("b128");
  const uint32_t count = has_halves ? 2 : decoder.take_vector_length();
  Type type = has_halves ? kB64 : decoder.take_type();

  instruction.is_load = !is_store;
  if (!is_store) has_halves ? decoder.halves(instruction.outputs) : decoder.outputs(count);
  const std::optional<Space> variable = decoder.address();
  // The parameters of functions live in local memory.
  if (instruction.space == Space::Param || instruction.space == Space::Generic) {
    instruction.space = variable.value_or(instruction.space);
  }
  if (is_store) {
    has_halves ? decoder.halves(instruction.inputs) : decoder.inputs(count, type);
    instruction.data_inputs = count;
    type.kind = Type::Kind::Bits;
  }
  if (has_policy) decoder.next();
  if (!is_store && instruction.scope == Scope::None) instruction.mode = static_cast<uint32_t>(decoder.unused_bytes());
  instruction.run = by_element(type, [&]<class T>(T) -> Handler {
    if (is_store) return store<std::make_unsigned_t<T>>;
    return instruction.mode != 0 ? load_used_bytes<T> : load<T>;
  });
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
