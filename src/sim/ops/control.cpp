#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/decoder.h"

namespace tileweave::sim {
namespace {

void branch(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t target = instruction.targets[0];
  // This is what is left of a spin on a variable that is not volatile.
  if (Strand* spinning = target == warp.pc ? warp.poll(lanes, 0) : nullptr) {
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
  const std::string party = party_text(warp.launch, "executed", access_by(warp, lane_bit(first_lane(lanes))));
  throw Trap(signed_report(warp.launch, "trap: the kernel stopped itself" + party));
}

void memory_fence(Warp& warp, const Instruction& instruction, Mask /*lanes*/) { order_by_fence(warp, instruction); }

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
  instruction.acquire = instruction.release = true;
  if (decoder.take("gl")) instruction.scope = Scope::Device;
  decoder.take("mbarrier_init");
  decoder.take_memory_order();
  decoder.require(instruction.scope != Scope::None);
  instruction.run = memory_fence;
  if (!is_proxy_fence) return;
  // Tensor maps are read afresh by every copy, so no cached one needs to be dropped.
  decoder.require(decoder.take("tensormap::generic"));
  instruction.run = do_nothing;
  while (decoder.has_operand()) decoder.next();
}

/// What changes only how fast a kernel runs. Launches never overlap, so that includes `griddepcontrol`.
void decode_tuning(Decoder& decoder) {
  decoder.instruction.run = do_nothing;
  if (decoder.opcode() == "griddepcontrol") {
    decoder.take_one({"wait", "launch_dependents"});
    return;
  }
  decoder.require(decoder.take("u32"));
  if (decoder.opcode() == "nanosleep") return decoder.input();
  decoder.take_one({"inc", "dec"});
  decoder.require(decoder.take("sync") && decoder.take("aligned"));
  const int64_t registers = decoder.immediate();
  if (registers < 24 || registers > 256 || registers % 8 != 0)
    decoder.fail("setmaxnreg needs a multiple of 8 from 24 to 256");
}

}  // namespace

Instruction jump_to(uint32_t label) { return {.run = branch, .targets = {label}}; }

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
  } else if (opcode == "nanosleep" || opcode == "setmaxnreg" || opcode == "griddepcontrol") {
    decode_tuning(decoder);
  } else {
    return false;
  }
  return true;
}

}  // namespace tileweave::sim
