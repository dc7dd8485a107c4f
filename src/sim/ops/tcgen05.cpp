#include "sim/ops/tcgen05.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "sim/check/ordering.h"
#include "sim/check/report.h"
#include "sim/ops/matrix.h"
#include "sim/ops/mbarrier.h"
#include "support/text.h"

/// The `tcgen05` instructions that allocate and synchronise.
namespace tileweave::sim {
namespace {

constexpr uint32_t kLeastColumns = 32;

/// A seeded choice, so that no kernel can rely on column 0. Both blocks of a pair make the same one.
std::optional<uint32_t> find_room(const Warp& warp, const TensorMemory& memory, uint32_t columns) {
  const uint64_t start = Random(warp.launch.options.seed + warp.cluster.number).below(kTensorColumns / columns);
  for (uint32_t step = 0; step < kTensorColumns; step += columns) {
    const uint32_t first = (start * columns + step) % kTensorColumns;
    if (std::ranges::count(std::span(memory.allocated).subspan(first, columns), true) == 0) return first;
  }
  return std::nullopt;
}

void allocate(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  TensorMemory& memory = tensor_memory_of(member_of_group(warp, 0, warp.block.rank % 2));
  const uint32_t columns = warp.get32(instruction.inputs[1], 0);
  const auto refuse = [&](const std::string& reason) {
    fail_at(warp, lanes, format("invalid allocation of {} columns of tensor memory: {}", columns, reason));
  };
  if (!std::has_single_bit(columns) || columns < kLeastColumns || columns > kTensorColumns)
    refuse("it must be a power of two from 32 to 512");
  if (!memory.may_allocate) refuse("the block has given up its permit to allocate");
  if (columns > memory.latest_request) refuse(format("it is larger than an earlier one, of {}", memory.latest_request));
  const std::optional<uint32_t> room = find_room(warp, memory, columns);
  if (!room) {
    warp.suspend(lanes, Wait::TensorMemory).pc = warp.pc;
    return;
  }
  const uint32_t first = *room;
  memory.latest_request = columns;
  memory.allocations[first] = {columns, access_by(warp, lanes)};
  std::fill_n(&memory.allocated[first], columns, true);
  for (auto& band : memory.histories) std::fill_n(&band[first], columns, TensorMemory::History{});
  for (uint32_t lane = 0; lane < kTensorLanes; ++lane) {
    std::memset(&memory.cells[lane][first], kPoison, columns * sizeof(uint32_t));
    std::memset(&memory.second_cells[lane][first], kSecondPoisons[warp.launch.options.seed % kSecondPoisons.size()],
                columns * sizeof(uint32_t));
  }
  const Place place = locate(warp, 0, {instruction.space, warp.address(instruction.inputs[0], 0), 4, 4, true});
  AccessRecorder recorder(warp, lanes, true, Scope::None, Unit::Allocation);
  write_run(warp, recorder, {place, 0, 1, sizeof first}, &first, &first);
  warp.synchronize_lanes();
}

void deallocate(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  TensorMemory& memory = tensor_memory_of(warp.block);
  const uint32_t first = warp.get32(instruction.inputs[0], 0), columns = warp.get32(instruction.inputs[1], 0);
  const auto found = memory.allocations.find(first);
  if (found == memory.allocations.end() || found->second.columns != columns) {
    fail_at(warp, lanes,
            format("invalid tcgen05.dealloc: the block has no allocation of {} columns at address {}", columns, first));
  }
  TensorRecorder(warp, lanes, TensorUse::Kind::Free).touch(warp.block, {0, first}, kTensorLanes, columns, true);
  memory.allocations.erase(found);
  std::fill_n(&memory.allocated[first], columns, false);
  ++warp.launch.progress;
  for (Warp& other : warp.block.warps) {
    for (Strand& strand : other.strands) {
      if (strand.wait == Wait::TensorMemory) strand.wait = Wait::None;
    }
  }
}

void relinquish(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) {
  tensor_memory_of(warp.block).may_allocate = false;
}

void arrive_when_complete(Warp& warp, int lane, Space space, uint64_t address, uint64_t due) {
  AccessRecorder use = mbarrier_use(warp, lane_bit(lane));
  Mbarrier& mbarrier = mbarrier_at(warp, lane, space, address, use);
  release_into(mbarrier, warp);
  const AsyncQueue& queue = warp.copy_queues(lane).tensor_core.used_in(warp.cluster);
  warp.cluster.transfers.push_back(
      {due, [&mbarrier, &launch = warp.launch, party = queue.party, time = queue.issued, commit = use.access()] {
         mbarrier.arrivals.advance(party, time);
         arrive(launch, commit, mbarrier, 1);
       }});
}

/// Inputs: the mbarrier, and the multicast mask (0 for none).
void commit(Warp& warp, const Instruction& instruction, Mask lanes) {
  Cluster& cluster = warp.cluster;
  for (const int lane : LanesOf{lanes}) {
    // Commits arrive in order.
    uint64_t& due = warp.tensor_queues.commit_due;
    due = std::max(due, cluster.round + (cluster.random.below(2) == 0 ? 0 : cluster.random.below(32)));
    const uint64_t address = warp.address(instruction.inputs[0], lane);
    const Mask ranks = warp.get32(instruction.inputs[1], lane) & 0xffff;
    if (ranks == 0) arrive_when_complete(warp, lane, instruction.space, address, due);
    for (const int rank : LanesOf{ranks}) arrive_when_complete(warp, lane, Space::Shared, in_block(rank, address), due);
  }
}

void wait(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  const AsyncQueue& queue = instruction.mode == 0 ? warp.tensor_queues.loads : warp.tensor_queues.stores;
  if (queue.issued > 0) warp.clock.advance(queue.party, queue.issued);
}

void fence(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  instruction.mode == 0 ? fence_before_sync(warp) : fence_after_sync(warp);
}

void take_group(Decoder& decoder) {
  const uint32_t group = 1 + decoder.take_one({"cta_group::1", "cta_group::2"});
  uint32_t& of_kernel = decoder.program().cta_group;
  if (of_kernel != 0 && of_kernel != group) decoder.fail("it uses both .cta_group::1 and .cta_group::2");
  of_kernel = group;
}

void decode_commit(Decoder& decoder) {
  decoder.require(decoder.take("mbarrier::arrive::one") && decoder.take("b64"));
  decoder.instruction.run = commit;
  decoder.instruction.space = decoder.take_space();
  decoder.address();
  decoder.take("multicast::cluster") ? decoder.input() : decoder.input_constant(0);
}

void decode_allocation(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const uint32_t form = decoder.take_one({"alloc", "dealloc", "relinquish_alloc_permit"});
  instruction.run = std::array<Handler, 3>{allocate, deallocate, relinquish}[form];
  if (instruction.run == relinquish) return;
  decoder.require(decoder.take("b32"));
  if (instruction.run == allocate) {
    instruction.space = decoder.take_space();
    decoder.address();
  } else {
    decoder.input();
  }
  decoder.input();
}

}  // namespace

MatrixDescriptor tensor_descriptor(const Warp& warp, int lane, uint64_t bits) {
  const auto refuse = [&](const std::string& reason) {
    fail_at(warp, lane_bit(lane), "invalid descriptor: " + reason);
  };
  const uint64_t swizzle = bits >> 61;
  if ((bits >> 46 & 7) != 1) refuse("for tcgen05, bits 46 to 48 must hold 1");
  if ((bits >> 52 & 1) != 0) refuse("the simulator does not support a leading address, which bit 52 asks for");
  if (swizzle % 2 == 1 && swizzle != 1) refuse(format("there is no swizzle mode {}", swizzle));
  MatrixDescriptor descriptor(bits);
  descriptor.wide_atoms = swizzle == 1;
  if (descriptor.wide_atoms) descriptor.width = 128;
  return descriptor;
}

SharedReader::SharedReader(Warp& warp, int lane, const Access& instruction)
    : warp_(warp), lane_(lane), recorder_(warp, lane_bit(lane), false, Scope::None, Unit::TensorCore) {
  recorder_.by(instruction.party, instruction.time);
}

Place SharedReader::unit(Block& block, uint32_t address) {
  constexpr uint32_t kUnit = MatrixDescriptor::kUnit;
  const Place place = locate(warp_, lane_, {Space::Shared, in_block(block.rank, address), kUnit, kUnit, false});
  recorder_.touch(place, kUnit, lane_);
  return place;
}

bool decode_tcgen05(Decoder& decoder) {
  if (decoder.opcode() != "tcgen05") return false;
  Instruction& instruction = decoder.instruction;
  if (decoder.take("sync") && decoder.take("aligned")) instruction.convergence = Convergence::WholeWarp;
  if (const auto side = decoder.take_any({"fence::before_thread_sync", "fence::after_thread_sync"})) {
    instruction.run = fence;
    instruction.mode = *side;
  } else if (const auto awaited = decoder.take_any({"wait::ld", "wait::st"})) {
    instruction.run = wait;
    instruction.mode = *awaited;
  } else if (const auto direction = decoder.take_any({"ld", "st"})) {
    decode_tensor_load_or_store(decoder, *direction == 1);
  } else {
    take_group(decoder);
    if (decoder.take("mma")) {
      decode_tensor_product(decoder);
    } else if (decoder.take("cp")) {
      decode_tensor_copy(decoder);
    } else if (decoder.take("commit")) {
      decode_commit(decoder);
    } else {
      decode_allocation(decoder);
    }
  }
  return true;
}

}  // namespace tileweave::sim
