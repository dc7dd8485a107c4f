#include "sim/memory.h"
#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

void move(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Operand &to = instruction.outputs[0], &from = instruction.inputs[0];
  copy_lanes(warp.destination(to)[0], warp.source(from)[0], lanes);
  if (to.wide) copy_lanes(warp.destination(to)[1], from.wide ? warp.source(from)[1] : Slot{}, lanes);
}

uint64_t pack(const Instruction& instruction, const InputBits& in) {
  const size_t count = instruction.inputs.size(), width = instruction.type.bits / count;
  uint64_t result = 0;
  for (size_t i = 0; i < count; ++i) result |= extend(in[i], static_cast<int>(width), false) << (i * width);
  return result;
}

void unpack(Warp& warp, const Instruction& instruction, Mask lanes) {
  const size_t count = instruction.outputs.size(), width = instruction.type.bits / count;
  for (const int lane : LanesOf{lanes}) {
    const uint64_t whole = warp.get(instruction.inputs[0], lane);
    for (size_t i = 0; i < count; ++i) warp.put(instruction.outputs[i], lane, whole >> (i * width));
  }
}

/// Time passes with a warp's own instructions, so that no time limit expires while it waits for its turn.
void read_clock(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) warp.set(instruction.outputs[0], lane, warp.executed >> instruction.count);
}

uint64_t to_generic(const Instruction& instruction, const InputBits& in) {
  return in[0] + window_of(instruction.space);
}
uint64_t from_generic(const Instruction& instruction, const InputBits& in) {
  return in[0] - window_of(instruction.space);
}
uint64_t is_in_space(const Instruction& instruction, const InputBits& in) {
  return space_of(in[0]) == instruction.space ? 1 : 0;
}

uint64_t map_to_block(const Instruction& instruction, const InputBits& in) {
  // A rank that no cluster has must give an address that is out of bounds, and not wrap around.
  const uint64_t address = in_block(static_cast<int>(std::min<uint32_t>(in[1], 255 - kRankBias)), in[0]);
  return instruction.space == Space::Generic ? address + window_of(Space::Shared) : address;
}

void rank_of_address(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    warp.put(instruction.outputs[0], lane, rank_named_by(warp.get32(instruction.inputs[0], lane), warp.block.rank));
  }
}

/// On the hardware, the address of a shared variable names its block. Pairs rely on that.
void address_of_shared(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (warp.launch.program.cta_group != 2) return move(warp, instruction, lanes);
  const uint64_t address = in_block(warp.block.rank, warp.get(instruction.inputs[0], 0));
  for (const int lane : LanesOf{lanes}) warp.put(instruction.outputs[0], lane, address);
}

void move_halves(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const std::array halves{warp.get(instruction.inputs[0], lane), warp.get(instruction.inputs[1], lane)};
    for (size_t i = 0; i < halves.size(); ++i) warp.put(instruction.outputs[i], lane, halves[i]);
  }
}

bool is_clock(std::string_view name) {
  return name == "%clock" || name == "%clock_hi" || name == "%clock64" || name.starts_with("%globaltimer");
}

size_t vector_length(Decoder& decoder) {
  const size_t count = decoder.peek().items.size();
  decoder.require((count == 2 || count == 4) && decoder.instruction.type.bits >= 8 * count);
  return count;
}

void decode_mov(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.pure = true;
  if (decoder.take("b128")) {
    instruction.run = move_halves;
    decoder.peek().items.empty() ? decoder.halves(instruction.outputs) : decoder.outputs(2);
    return decoder.peek().items.empty() ? decoder.halves(instruction.inputs) : decoder.inputs(2, kB64);
  }
  const Type type = instruction.type = decoder.take_type();
  if (decoder.peek().kind == ptx::Argument::Kind::Vector) {
    instruction.run = unpack;
    decoder.outputs(vector_length(decoder));
    return decoder.input(type);
  }
  decoder.output();
  if (decoder.peek().kind == ptx::Argument::Kind::Vector) {
    instruction.run = each_lane<pack>;
    decoder.inputs(vector_length(decoder), kB32);
  } else if (is_clock(decoder.peek().name)) {
    instruction.pure = false;
    instruction.run = read_clock;
    instruction.count = decoder.next().name.ends_with("_hi") ? 32 : 0;
  } else {
    instruction.run = decoder.next_is_in(Space::Shared) ? address_of_shared : move;
    instruction.is_move = true;
    decoder.input(type);
    decoder.require(!instruction.inputs[0].negated);
  }
}

}  // namespace

Instruction assignment(Operand to, Operand from) {
  return {.run = move, .outputs = {to}, .inputs = {from}, .pure = true};
}

bool decode_move(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  if (opcode == "mov") {
    decode_mov(decoder);
  } else if (opcode == "cvta") {
    instruction.space = decoder.take_space();
    decoder.require(instruction.space != Space::Generic && decoder.take("u64"));
    const Handler convert = decoder.take("to") ? each_lane<from_generic> : each_lane<to_generic>;
    decoder.compute(instruction.space == Space::Global ? move : convert, {kB64});
  } else if (opcode == "isspacep") {
    decoder.require(!decoder.take("const"));  // Constant memory is global memory here, so there is no telling.
    instruction.space = decoder.take_space();
    decoder.compute(each_lane<is_in_space>, {kB64});
  } else if (opcode == "mapa") {
    instruction.space = decoder.take_space();
    decoder.compute(each_lane<map_to_block>, {decoder.take_type(), kB32});
  } else if (opcode == "getctarank") {
    decoder.take_space();
    decoder.compute(rank_of_address, {decoder.take_type()});
  } else {
    return false;
  }
  return true;
}

}  // namespace tileweave::sim
