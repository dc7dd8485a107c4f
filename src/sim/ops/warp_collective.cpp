#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/ops/atomic.h"
#include "sim/ops/lanewise.h"

/// Instructions by which a warp's lanes exchange registers. The mask of members is always the last input.
namespace tileweave::sim {
namespace {

enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };
enum class Vote : uint8_t { All, Any, Uniform, Ballot };

Mask members_of(const Warp& warp, const Instruction& instruction, Mask lanes, int lane) {
  const Mask members = warp.get32(instruction.inputs.back(), lane);
  if ((members & lane_bit(lane)) == 0)
    fail_at(warp, lane_bit(lane), "invalid mask: a thread takes part in a warp operation whose mask leaves it out");
  return members & lanes;
}

/// What `readers` have got from a lane that is not there differs in the second run.
void mark_undefined(Warp& warp, const Instruction& instruction, Mask readers, int source) {
  // The second run executes an instruction ahead of the first, and lanes joined across branches use other registers.
  const bool is_second = warp.second_run && warp.registers == warp.second_run->registers.data();
  if (is_second || &instruction != &warp.launch.program.code[warp.pc]) return;
  SecondRun& second = second_run_of(warp);
  const Operand& result = instruction.outputs[0];
  second.origins[result.slot] = {access_by(warp, readers), static_cast<uint64_t>(source),
                                 UninitializedRead::Source::AbsentLane};
  for (const int lane : LanesOf{readers})
    Warp::put(second.registers.data(), result, lane, kSecondPoisons[0] * 0x01010101U);
}

void shuffle(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Slot values = *warp.source(instruction.inputs[0]);
  const auto mode = static_cast<Shuffle>(instruction.mode);
  Mask unanswered = 0;
  int absent = 0;
  for (const int lane : LanesOf{lanes}) {
    const int b = static_cast<int>(warp.get32(instruction.inputs[1], lane) & 31);
    const uint32_t c = warp.get32(instruction.inputs[2], lane);
    const int segment = static_cast<int>(c >> 8 & 31), start = lane & segment;
    const int limit = start | (static_cast<int>(c & 31) & ~segment);
    const std::array sources{lane - b, lane + b, lane ^ b, start | (b & ~segment)};
    const bool in_range = mode == Shuffle::Up ? sources[0] >= limit : sources[instruction.mode] <= limit;
    const int source = in_range ? sources[instruction.mode] : lane;
    const bool takes_part = (members_of(warp, instruction, lanes, lane) & lane_bit(source)) != 0;
    warp.put(instruction.outputs[0], lane, takes_part ? values.lane[source] : ~uint32_t{0});
    warp.put(instruction.outputs[1], lane, in_range ? 1 : 0);
    if (!takes_part && unanswered == 0) absent = source;
    if (!takes_part) unanswered |= lane_bit(lane);
  }
  if (unanswered != 0) mark_undefined(warp, instruction, unanswered, absent);
}

void vote(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Mask holding = warp.holds(instruction.inputs[0]);
  for (const int lane : LanesOf{lanes}) {
    const Mask members = members_of(warp, instruction, lanes, lane), ayes = holding & members;
    const std::array answers{ayes == members, ayes != 0, ayes == members || ayes == 0};
    const bool is_ballot = static_cast<Vote>(instruction.mode) == Vote::Ballot;
    warp.put(instruction.outputs[0], lane, is_ballot ? ayes : answers[instruction.mode] ? 1 : 0);
  }
}

std::array<uint64_t, kWarpSize> values_of(const Warp& warp, const Instruction& instruction) {
  std::array<uint64_t, kWarpSize> values;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    values[lane] = extend(warp.get(instruction.inputs[0], lane), instruction.type.bits, false);
  }
  return values;
}

void match(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto values = values_of(warp, instruction);
  for (const int lane : LanesOf{lanes}) {
    const Mask members = members_of(warp, instruction, lanes, lane);
    Mask equal = 0;
    for (const int other : LanesOf{members}) equal |= values[other] == values[lane] ? lane_bit(other) : 0;
    warp.put(instruction.outputs[0], lane, instruction.mode == 0 || equal == members ? equal : 0);
    warp.put(instruction.outputs[1], lane, equal == members ? 1 : 0);
  }
}

void reduce_across_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto values = values_of(warp, instruction);
  Mask reduced = 0;
  uint64_t result = 0;
  for (const int lane : LanesOf{lanes}) {
    const Mask members = members_of(warp, instruction, lanes, lane);
    if (members != reduced) {
      reduced = members;
      result = values[first_lane(members)];
      for (const int other : LanesOf{members & (members - 1)}) {
        result =
            reduce(static_cast<Reduction>(instruction.mode), instruction.type, result, values[other], Space::Register);
      }
    }
    warp.put(instruction.outputs[0], lane, result);
  }
}

void elect(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const int leader = first_lane(members_of(warp, instruction, lanes, lane));
    warp.put(instruction.outputs[0], lane, leader);
    warp.put(instruction.outputs[1], lane, lane == leader ? 1 : 0);
  }
}

void active_mask(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) warp.put(instruction.outputs[0], lane, lanes);
}

}  // namespace

bool decode_warp_collective(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  int inputs = 2;
  if (opcode == "activemask") {
    decoder.take_type();
    decoder.compute(active_mask, {});
    return true;
  }
  if (opcode == "shfl") {
    instruction.run = shuffle;
    instruction.mode = decoder.take_one({"up", "down", "bfly", "idx"});
    inputs = 4;
  } else if (opcode == "vote") {
    instruction.run = vote;
    instruction.mode = decoder.take_one({"all", "any", "uni", "ballot"});
  } else if (opcode == "match") {
    instruction.run = match;
    instruction.mode = decoder.take_one({"any", "all"});
  } else if (opcode == "redux") {
    instruction.run = reduce_across_lanes;
    instruction.mode = static_cast<uint32_t>(take_reduction(decoder));
  } else if (opcode == "elect") {
    instruction.run = elect;
    inputs = 1;
  } else {
    return false;
  }
  decoder.require(decoder.take("sync"));
  if (opcode != "elect") instruction.type = decoder.take_type();
  instruction.pure = true;
  instruction.convergence = Convergence::Members;
  decoder.output_pair();
  for (int i = 0; i < inputs; ++i) decoder.input();
  return true;
}

}  // namespace tileweave::sim
