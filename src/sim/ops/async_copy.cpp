#include <cstring>

#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/decoder.h"
#include "sim/ops/mbarrier.h"
#include "support/text.h"

/// `cp.async`, by which a thread copies up to 16 bytes from global to shared memory.
namespace tileweave::sim {
namespace {

AsyncQueue& queue_of(Warp& warp, int lane) { return warp.copy_queues(lane).copies.used_in(warp.cluster); }

void copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  const uint32_t bytes = instruction.count;
  for (const int lane : LanesOf{lanes}) {
    const uint32_t operand = warp.get32(instruction.inputs[2], lane);
    const bool ignores_source = ((operand & 1) != 0) != instruction.inputs[2].negated;
    const uint32_t present = instruction.mode == 0 ? operand : ignores_source ? 0 : bytes;
    if (present > bytes)
      fail_at(warp, lane_bit(lane), format("invalid cp.async: it copies {} bytes of {}", present, bytes));
    AsyncQueue& queue = queue_of(warp, lane);
    const auto recorder = [&](bool writes) {
      return AccessRecorder(warp, lane_bit(lane), writes, Scope::None, Unit::AsyncCopy).by(queue.party, queue.issued);
    };
    ++queue.issued;

    std::array<uint8_t, 16> value{};
    if (present > 0) {
      const Place from =
          locate(warp, lane, {Space::Global, warp.address(instruction.inputs[1], lane), present, bytes, false});
      recorder(false).touch(from, present, lane);
      std::memcpy(value.data(), from.data, present);
    }
    const Place to = locate(warp, lane, {Space::Shared, warp.address(instruction.inputs[0], lane), bytes, bytes, true});
    // With checks on, a missing wait is found whenever the data lands; landing now lets equal copies be seen as such.
    if (warp.launch.options.check_races || warp.cluster.random.below(2) == 0) {
      AccessRecorder writer = recorder(true);
      write_run(warp, writer, {to, lane, 1, bytes}, value.data(), value.data());
    } else {
      queue.late_effects.emplace_back(queue.issued, [to, value, bytes] {
        std::memcpy(to.data, value.data(), bytes);
        std::memcpy(to.second_data, value.data(), bytes);
      });
    }
  }
}

void commit(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  for (const int lane : LanesOf{lanes}) queue_of(warp, lane).commit();
}

void wait(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    AsyncQueue& queue = queue_of(warp, lane);
    if (instruction.mode != 0) queue.commit();
    queue.wait(instruction.count);
    warp.clock.advance(queue.party, queue.completed);
  }
}

void arrive_when_copied(Warp& warp, const Instruction& instruction, Mask lanes) {
  AccessRecorder recorder = mbarrier_use(warp, lanes);
  for (const int lane : LanesOf{lanes}) {
    Mbarrier& mbarrier =
        mbarrier_at(warp, lane, instruction.space, warp.address(instruction.inputs[0], lane), recorder);
    AsyncQueue& queue = queue_of(warp, lane);
    queue.land_through(queue.issued);
    mbarrier.arrivals.advance(queue.party, queue.issued);
    release_into(mbarrier, warp);
    // Without `.noinc` it raises the pending count by as much as it lowers it.
    if (instruction.mode != 0) arrive(warp, lane, mbarrier, 1);
  }
}

void decode_copy(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.run = copy;
  const bool has_policy = decoder.take_cache_hints();
  decoder.require(decoder.take_space() == Space::Shared && decoder.take_space() == Space::Global);
  decoder.address();
  decoder.address();
  instruction.count = decoder.immediate();
  decoder.require(instruction.count == 4 || instruction.count == 8 || instruction.count == 16);
  if (decoder.operands_left() > (has_policy ? 1 : 0)) {
    instruction.mode = decoder.next_is_predicate() ? 1 : 0;
    decoder.input();
  } else {
    decoder.input_constant(instruction.count);
  }
  if (has_policy) decoder.next();
}

}  // namespace

bool decode_async_copy(Decoder& decoder) {
  if (decoder.opcode() != "cp" || !decoder.take("async")) return false;
  Instruction& instruction = decoder.instruction;
  if (decoder.take("commit_group")) {
    instruction.run = commit;
  } else if (decoder.take("wait_group")) {
    instruction.run = wait;
    instruction.count = decoder.immediate();
  } else if (decoder.take("wait_all")) {
    instruction.run = wait;
    instruction.mode = 1;
  } else if (decoder.take("mbarrier")) {
    decoder.require(decoder.take("arrive") && decoder.take("b64"));
    instruction.run = arrive_when_copied;
    instruction.mode = decoder.take("noinc") ? 1 : 0;
    instruction.space = decoder.take_space();
    decoder.address();
  } else {
    decode_copy(decoder);
  }
  return true;
}

}  // namespace tileweave::sim
