#include "sim/ops/mbarrier.h"

#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/decoder.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

// Flags in `Instruction::mode`.
constexpr uint32_t kExpectsBytes = 1, kDrops = 2, kByParity = 4, kMayBlock = 8, kCompletesBytes = 16;

Place locate_mbarrier(Warp& warp, int lane, Space space, uint64_t address) {
  const Place place = locate(warp, lane, {space, address, 8, 8, true});
  if (place.space != Space::Shared) fail_at(warp, lane_bit(lane), "invalid mbarrier: it is not in shared memory");
  return place;
}

void end_phase_if_complete(Launch& launch, Mbarrier& mbarrier) {
  ++launch.progress;
  if (mbarrier.pending != 0 || mbarrier.pending_bytes != 0) return;
  if (mbarrier.copies_in_flight > 0 && launch.options.check_races) {
    fail(launch, format("race on {}: phase {} completes while a copy that signals it is in flight{}\n"
                        "  the barrier expects fewer bytes than the copies bring",
                        mbarrier_text(launch, mbarrier.address, mbarrier.last_copy.pc), mbarrier.phase,
                        party_text(launch, mbarrier.last_copy)));
  }
  ++mbarrier.phase;
  mbarrier.pending = mbarrier.expected;
  mbarrier.arrivals.advance(mbarrier.party, mbarrier.time++);
  mbarrier.completed = mbarrier.arrivals;
  mbarrier.peers_completed = mbarrier.peers_arrivals;
}

void initialize(Warp& warp, const Instruction& instruction, Mask lanes) {
  AsyncQueue& inits = warp.mbarrier_inits.used_in(warp.cluster);
  warp.clock.advance(inits.party, ++inits.issued);
  auto recorder = AccessRecorder(warp, lanes, true, Scope::None, Unit::Mbarrier).by(inits.party, inits.issued);
  for (const int lane : LanesOf{lanes}) {
    const Place place = locate_mbarrier(warp, lane, instruction.space, warp.address(instruction.inputs[0], lane));
    const uint32_t count = warp.get32(instruction.inputs[1], lane);
    if (count == 0 || count > kMaxCount) {
      fail_at(warp, lane_bit(lane),
              format("invalid mbarrier: {} cannot expect {} arrivals",
                     mbarrier_text(warp.launch, place.address, warp.pc), count));
    }
    const auto [entry, is_new] = place.block->mbarriers.try_emplace(place.address & kSharedOffsetMask);
    Mbarrier& mbarrier = entry->second;
    const bool is_fresh = mbarrier.valid && mbarrier.phase == 0 && mbarrier.pending == mbarrier.expected;
    recorder.touch(place, 8, lane, is_fresh && mbarrier.expected == static_cast<int32_t>(count));
    if (is_new) mbarrier.party = warp.cluster.new_party();
    mbarrier.address = place.address;
    mbarrier.valid = true;
    mbarrier.expected = mbarrier.pending = static_cast<int32_t>(count);
    mbarrier.pending_bytes = 0;
    mbarrier.phase = 0;
  }
}

/// Calls `use(mbarrier, lane, is_new)` for the mbarrier that each lane names; it is new unless the lane before did too.
template <class Use>
void for_each_mbarrier(Warp& warp, const Instruction& instruction, Mask lanes, const Use& use) {
  AccessRecorder recorder = mbarrier_use(warp, lanes);
  Mbarrier* mbarrier = nullptr;
  uint64_t previous = 0;
  for (const int lane : LanesOf{lanes}) {
    const uint64_t address = warp.address(instruction.inputs[0], lane);
    const bool is_new = mbarrier == nullptr || address != previous;
    if (is_new) mbarrier = &mbarrier_at(warp, lane, instruction.space, address, recorder);
    previous = address;
    use(*mbarrier, lane, is_new);
  }
}

void invalidate(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_mbarrier(warp, instruction, lanes, [](Mbarrier& mbarrier, int, bool) { mbarrier.valid = false; });
}

void add_bytes(Warp& warp, int lane, Mbarrier& mbarrier, int64_t bytes) {
  mbarrier.pending_bytes += bytes;
  if (std::abs(mbarrier.pending_bytes) <= kMaxCount) return;
  fail_at(warp, lane_bit(lane),
          format("invalid mbarrier: {} cannot count {} bytes", mbarrier_text(warp.launch, mbarrier.address, warp.pc),
                 mbarrier.pending_bytes));
}

void count_bytes(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_mbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, int lane, bool) {
    const int64_t bytes = warp.get32(instruction.inputs[1], lane);
    add_bytes(warp, lane, mbarrier, (instruction.mode & kCompletesBytes) != 0 ? -bytes : bytes);
    end_phase_if_complete(warp.launch, mbarrier);
  });
}

void arrive_lanes(Warp& warp, const Instruction& instruction, Mask lanes) {
  for_each_mbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, int lane, bool is_new) {
    const uint32_t operand = warp.get32(instruction.inputs[1], lane);
    const bool expects_bytes = (instruction.mode & kExpectsBytes) != 0;
    const uint32_t count = expects_bytes ? 1 : operand;
    if (is_new) release_into(mbarrier, warp, instruction.scope, !instruction.release);
    if (expects_bytes) add_bytes(warp, lane, mbarrier, operand);
    if ((instruction.mode & kDrops) != 0) mbarrier.expected -= static_cast<int32_t>(count & kMaxCount);
    warp.set(instruction.outputs[0], lane, mbarrier.phase);
    arrive(warp, lane, mbarrier, count);
  });
}

void wait(Warp& warp, const Instruction& instruction, Mask lanes) {
  Mask failed = 0;
  const Mbarrier* awaited = nullptr;
  for_each_mbarrier(warp, instruction, lanes, [&](Mbarrier& mbarrier, int lane, bool) {
    if (mbarrier.address != in_block(warp.block.rank, mbarrier.address))
      fail_at(warp, lane_bit(lane), "invalid mbarrier: a thread can wait only for one of its own block");
    const uint32_t phase = warp.get32(instruction.inputs[1], lane);
    const bool ended =
        (instruction.mode & kByParity) != 0 ? ((mbarrier.phase ^ phase) & 1) != 0 : mbarrier.phase != phase;
    if (ended) return;
    awaited = &mbarrier;
    failed |= lane_bit(lane);
  });
  const bool blocks = (instruction.mode & kMayBlock) != 0 && (warp.timed_out & lanes) == 0;
  warp.timed_out &= ~lanes;
  const Mask answered = blocks ? lanes & ~failed : lanes;
  if (failed != lanes) {
    for_each_mbarrier(warp, instruction, lanes & ~failed, [&](Mbarrier& mbarrier, int, bool is_new) {
      if (is_new) order_after_wait(warp, instruction, mbarrier);
    });
    warp.synchronize_lanes();
  }
  for (const int lane : LanesOf{answered})
    warp.set(instruction.outputs[0], lane, (failed & lane_bit(lane)) == 0 ? 1 : 0);
  if (failed == 0) return;
  if (blocks) {
    Strand& strand = warp.suspend(failed, Wait::Mbarrier);
    strand.pc = warp.pc;
    strand.mbarrier = awaited;
    strand.phase = awaited->phase;
  } else if ((instruction.mode & kMayBlock) != 0) {
    warp.launch.polled_in_vain = true;
  } else if (Strand* polling = warp.poll(failed, awaited->address)) {
    polling->mbarrier = awaited;
  }
}

}  // namespace

Mbarrier& mbarrier_at(Warp& warp, int lane, Space space, uint64_t address, AccessRecorder& recorder) {
  const Place place = locate_mbarrier(warp, lane, space, address);
  recorder.touch(place, 8, lane);
  const auto found = place.block->mbarriers.find(place.address & kSharedOffsetMask);
  if (found == place.block->mbarriers.end() || !found->second.valid) {
    fail_at(warp, lane_bit(lane),
            format("race or missing initialisation: {} is used before mbarrier.init",
                   mbarrier_text(warp.launch, place.address, warp.pc)));
  }
  return found->second;
}

void begin_transaction(Warp& warp, Mbarrier& mbarrier, const Access& copy) {
  ++mbarrier.copies_in_flight;
  mbarrier.last_copy = copy;
  release_into(mbarrier, warp);
}

void complete_transaction(Launch& launch, Mbarrier& mbarrier, uint64_t bytes) {
  --mbarrier.copies_in_flight;
  mbarrier.pending_bytes -= static_cast<int64_t>(bytes);
  end_phase_if_complete(launch, mbarrier);
}

void arrive(Warp& warp, int lane, Mbarrier& mbarrier, uint32_t count) {
  arrive(warp.launch, access_by(warp, lane_bit(lane)), mbarrier, count);
}

void arrive(Launch& launch, const Access& cause, Mbarrier& mbarrier, uint32_t count) {
  if (count > static_cast<uint32_t>(mbarrier.pending)) {
    fail(launch, format("invalid mbarrier arrival: {} gets more than the {} that it expects in phase {}{}",
                        mbarrier_text(launch, mbarrier.address, cause.pc), mbarrier.expected, mbarrier.phase,
                        party_text(launch, "executed", cause)));
  }
  mbarrier.pending -= static_cast<int32_t>(count);
  end_phase_if_complete(launch, mbarrier);
}

bool decode_mbarrier(Decoder& decoder) {
  if (decoder.opcode() != "mbarrier") return false;
  enum Form : uint8_t { Init, Inval, ExpectTx, CompleteTx, Arrive, ArriveDrop, TestWait, TryWait };
  const uint32_t form =
      decoder.take_one({"init", "inval", "expect_tx", "complete_tx", "arrive", "arrive_drop", "test_wait", "try_wait"});
  constexpr std::array<Handler, 8> kHandlers{initialize,   invalidate,   count_bytes, count_bytes,
                                             arrive_lanes, arrive_lanes, wait,        wait};
  Instruction& instruction = decoder.instruction;
  instruction.run = kHandlers[form];
  instruction.space = decoder.take_space();
  instruction.acquire = instruction.release = true;
  decoder.take_memory_order();
  decoder.take("noComplete");
  decoder.require(decoder.take("b64"));
  instruction.mode = (decoder.take("expect_tx") ? kExpectsBytes : 0) | (decoder.take("parity") ? kByParity : 0) |
                     (form == ArriveDrop ? kDrops : 0) | (form == TryWait ? kMayBlock : 0) |
                     (form == CompleteTx ? kCompletesBytes : 0);

  if (form >= Arrive) decoder.output();
  decoder.address();
  const bool is_arrival = form == Arrive || form == ArriveDrop;
  if (form != Inval) is_arrival && !decoder.has_operand() ? decoder.input_constant(1) : decoder.input();
  if (form == TryWait && decoder.has_operand()) decoder.next();  // A hint of how long to wait.
  return true;
}

}  // namespace tileweave::sim
