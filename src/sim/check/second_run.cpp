#include "sim/check/second_run.h"

#include "sim/check/report.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

Mask disagreeing_lanes(const Warp& warp, const Operand& operand) {
  if (operand.constant) return 0;
  Mask lanes = 0;
  for (uint32_t slot = operand.slot; slot <= operand.slot + (operand.wide ? 1 : 0); ++slot) {
    const auto &own = warp.registers[slot].lane, &other = warp.second_run->registers[slot].lane;
    if (own == other) continue;
    for (int lane = 0; lane < kWarpSize; ++lane) lanes |= own[lane] != other[lane] ? lane_bit(lane) : 0;
  }
  return lanes;
}

void require_agreement(const Warp& warp, const Operand& operand, Mask lanes, std::string_view use) {
  const Mask disagreeing = disagreeing_lanes(warp, operand) & lanes;
  if (disagreeing != 0)
    report_uninitialized(warp, first_lane(disagreeing), warp.second_run->origins[operand.slot], use);
}

void pass_on_origin(Warp& warp, const Instruction& instruction) {
  for (const Operand& input : instruction.inputs) {
    if (disagreeing_lanes(warp, input) == 0) continue;
    for (const Operand& output : instruction.outputs)
      warp.second_run->origins[output.slot] = warp.second_run->origins[input.slot];
    return;
  }
}

}  // namespace

UninitializedRead origin_of(const Warp& warp, int lane, uint64_t address) {
  if (auto store = warp.cluster.passed_on.upper_bound(address); store != warp.cluster.passed_on.begin()) {
    const auto& [end, origin] = (--store)->second;
    if (address < end) return origin;
  }
  return {access_by(warp, lane_bit(lane)), address};
}

SecondRun& second_run_of(Warp& warp) {
  const Program& program = warp.launch.program;
  if (!warp.second_run) {
    warp.second_run = std::make_unique<SecondRun>();
    warp.second_run->registers.assign(warp.registers, warp.registers + program.register_slots);
    warp.second_run->local = warp.local;
    warp.second_run->origins.resize(program.register_slots);
  }
  return *warp.second_run;
}

void note_uninitialized_read(Warp& warp, int lane, uint64_t address) {
  second_run_of(warp).latest = origin_of(warp, lane, address);
  for (const Operand& output : warp.launch.program.code[warp.pc].outputs)
    warp.second_run->origins[output.slot] = warp.second_run->latest;
}

uint64_t second_value(const Warp& warp, const Operand& operand, int lane) {
  if (!warp.second_run || operand.constant) return warp.get(operand, lane);
  const Slot* slot = &warp.second_run->registers[operand.slot];
  return slot[0].lane[lane] | (operand.wide ? uint64_t{slot[1].lane[lane]} << 32 : 0);
}

void execute_twice(Warp& warp, const Instruction& instruction, Mask active) {
  const auto execute = [&] {
    const Mask lanes = instruction.guarded ? active & warp.holds(instruction.guard) : active;
    if (lanes != 0) instruction.run(warp, instruction, lanes);
  };
  if (instruction.pure) {
    pass_on_origin(warp, instruction);
    in_second_run(warp, execute);
  } else {
    if (instruction.guarded) require_agreement(warp, instruction.guard, active, "a branch");
    const Mask lanes = instruction.guarded ? active & warp.holds(instruction.guard) : active;
    for (size_t i = 0; i + instruction.data_inputs < instruction.inputs.size(); ++i) {
      require_agreement(warp, instruction.inputs[i], lanes,
                        instruction.targets.empty() ? "an address or a count" : "a branch");
    }
    if (instruction.data_inputs > 0) pass_on_origin(warp, instruction);
  }
  execute();
}

void report_uninitialized(const Warp& warp, int lane, const UninitializedRead& origin, std::string_view use) {
  const Launch& launch = warp.launch;
  const Access& read = origin.access;
  std::string report;
  switch (origin.source) {
    case UninitializedRead::Source::SharedMemory:
      report = format("uninitialised shared memory reaches {}: nothing had written {}{}", use,
                      memory_text(launch, Space::Shared, origin.address, read.pc), party_text(launch, "read", read));
      break;
    case UninitializedRead::Source::Registers:
      report =
          format("an uninitialised register reaches {}: nothing had written that element of `{}`\n  allocated at {}",
                 use, warp.cluster.unwritten_buffers.at(origin.address), site_text(launch, read.pc));
      break;
    case UninitializedRead::Source::TensorMemory:
      report = format(
          "uninitialised tensor memory reaches {}: lane {}, column {} was never written, or was computed from memory "
          "that was not{}",
          use, origin.address >> 16, origin.address & 0xffff, party_text(launch, "read", read));
      break;
    case UninitializedRead::Source::AbsentLane:
      report = format("an undefined value reaches {}: a shuffle has read lane {}, which took no part in it{}", use,
                      origin.address, party_text(launch, "shuffled", read));
      break;
  }
  throw UninitializedUse(signed_report(launch, report + party_text(launch, "used", access_by(warp, lane_bit(lane)))));
}

}  // namespace tileweave::sim
