#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/decoder.h"

namespace tileweave::sim {
namespace {

/// The strand of lanes that give way to others instead of jumping back at once.
Strand* pause_before_jump(Warp& warp, Mask lanes, uint32_t target) {
  // This is what is left of a spin on a variable that is not volatile.
  if (target == warp.pc) return warp.poll(lanes, 0);
  const bool repeats = target < warp.pc && warp.circle_watch.jump_back(warp.executed);
  const bool has_waited = warp.executed - warp.executed_at_last_wait < warp.circle_watch.lap_length();
  return repeats && !has_waited ? &warp.suspend(lanes, Wait::Polling) : nullptr;
}

void branch(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t target = instruction.targets[0];
  if (Strand* spinning = pause_before_jump(warp, lanes, target)) {
    spinning->pc = target;
  } else {
    warp.jump(lanes, target);
  }
}

void branch_by_index(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const uint32_t index = warp.get32(instruction.inputs[0], lane);
    if (index >= instruction.targets.size())
      fail_at(warp, lane_bit(lane), "out of bounds: an index into a table of branches");
    warp.jump(lane_bit(lane), instruction.targets[index]);
  }
}

void exit(Warp& warp, const Instruction& /*instruction*/, Mask lanes) { warp.exit(lanes); }

void trap(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  fail_at(warp, lane_bit(first_lane(lanes)), "trap: the kernel stopped itself");
}

void memory_fence(Warp& warp, const Instruction& instruction, Mask /*lanes*/) { order_by_fence(warp, instruction); }

void initialization_fence(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) {
  publish_mbarrier_inits(warp);
}

void proxy_fence(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  if (instruction.space != Space::Global) warp.clock.fence(Order::SharedProxy);
  if (instruction.space != Space::Shared) warp.clock.fence(Order::GlobalProxy);
  warp.tick();
}

void decode_fence(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const bool is_proxy_fence = decoder.take("proxy");
  if (is_proxy_fence && decoder.take("async")) {
    instruction.space = decoder.take_space();
    instruction.run = proxy_fence;
    return;
  }
  // Simulated multimem instructions take the addresses of the copies, so no place has two.
  if (is_proxy_fence && decoder.take("alias")) {
    instruction.run = do_nothing;
    return;
  }
  instruction.acquire = instruction.release = true;
  if (decoder.take("gl")) instruction.scope = Scope::Device;
  decoder.take_memory_order();
  decoder.require(instruction.scope != Scope::None);
  instruction.run = decoder.take("mbarrier_init") ? initialization_fence : memory_fence;
  if (!is_proxy_fence) return;
  // Tensor maps are read afresh by every copy, so no cached one needs to be dropped.
  decoder.require(decoder.take("tensormap::generic"));
  instruction.run = do_nothing;
  while (decoder.has_operand()) decoder.next();
}

void set_register_limit(Warp& warp, const Instruction& instruction, Mask lanes) {
  Block& block = warp.block;
  const int more = static_cast<int>(instruction.count) - warp.register_limit;
  if (more > block.spare_registers) {
    Strand& strand = warp.suspend(lanes, Wait::Registers);
    strand.pc = warp.pc;
    strand.registers = instruction.count;
    return;
  }
  block.spare_registers -= more;
  warp.register_limit += more;
  for (Warp& other : block.warps) {
    for (Strand& strand : other.strands) {
      if (strand.wait == Wait::Registers) strand.wait = Wait::None;
    }
  }
}

void decode_register_limit(Decoder& decoder) {
  decoder.take_one({"inc", "dec"});
  decoder.require(decoder.take("sync") && decoder.take("aligned") && decoder.take("u32"));
  const int64_t registers = decoder.immediate();
  if (registers < 24 || registers > 256 || registers % 8 != 0) {
    decoder.fail("setmaxnreg needs a multiple of 8 from 24 to 256");
  }
  decoder.instruction.run = set_register_limit;
  decoder.instruction.convergence = Convergence::WholeWarp;
  decoder.instruction.count = registers;
}

}  // namespace

Instruction jump_to(uint32_t label) { return {.run = branch, .targets = {label}}; }

Instruction jump_by_index(Operand index, std::vector<uint32_t> labels) {
  return {.run = branch_by_index, .inputs = {index}, .targets = std::move(labels)};
}

bool decode_control(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  if (opcode == "bra" || (opcode == "brx" && decoder.take("idx"))) {
    decoder.take("uni");
    instruction.run = opcode == "bra" ? branch : branch_by_index;
    if (opcode == "brx") decoder.input();
    decoder.targets();
  } else if (opcode == "exit") {
    instruction.run = exit;
  } else if (opcode == "trap" || opcode == "brkpt") {
    instruction.run = trap;
  } else if (opcode == "fence" || opcode == "membar") {
    decode_fence(decoder);
  } else if (opcode == "setmaxnreg") {
    decode_register_limit(decoder);
  } else if (opcode == "nanosleep" && decoder.take("u32")) {
    instruction.run = do_nothing;
    decoder.input();
  } else if (opcode == "pmevent") {
    instruction.run = do_nothing;
    decoder.take("mask");
    decoder.immediate();
  } else if (opcode == "griddepcontrol" && decoder.take_any({"wait", "launch_dependents"})) {
    instruction.run = do_nothing;  // Launches never overlap.
  } else {
    return false;
  }
  return true;
}

}  // namespace tileweave::sim
