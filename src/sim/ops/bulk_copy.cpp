#include <algorithm>
#include <cstring>

#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/ops/atomic.h"
#include "sim/ops/mbarrier.h"
#include "sim/tensor_map.h"
#include "support/text.h"

/// The tensor memory accelerator: `cp.async.bulk` and `cp.reduce.async.bulk`, with and without a tensor map.
///
/// Inputs: the shared address; the other address, or the map's; the size, or the coordinates; for a load, the mbarrier
/// and the multicast mask (0 for none). With `.cta_group::2` the scope is the cluster.
namespace tileweave::sim {
namespace {

constexpr uint32_t kUnit = 16;
constexpr uint32_t kPlainCopy = ~0U;  // In `Instruction::mode`, which otherwise holds a `Reduction`,
constexpr uint32_t kIm2col = ~1U;     // or this for a load whose coordinates are followed by a tap,
constexpr uint32_t kFourRows = ~2U;   // or this if they are a column and four rows.

/// A copy, as rows. A row lies in one piece at the far end; in shared memory it is swizzled in units of 16 bytes.
struct Box {
  struct Row {
    Place far{};
    uint32_t begin = 0, end = 0;  // The bytes of the row that exist at the far end.
  };

  std::vector<Row> rows;
  uint32_t row_bytes = 0, pitch = 0, swizzle = kUnit, alignment = kUnit;
  Type element;
  uint32_t filled = kUnit;  // The bytes of each unit that a load writes. They lie together at the far end.

  uint32_t far_bytes(uint32_t shared_bytes) const { return shared_bytes * filled / kUnit; }
  uint64_t bytes() const { return uint64_t{far_bytes(row_bytes)} * rows.size(); }
  /// Swizzling keeps a unit within its row of the pattern.
  uint64_t footprint() const { return uint64_t{pitch} * rows.size(); }

  /// Calls `visit(shared offset, row, byte of the row)` for each unit.
  template <class Visit>
  void for_each_unit(const Place& shared, const Visit& visit) const {
    const uint32_t start = shared.address & kSharedOffsetMask;
    for (uint32_t row = 0; row < rows.size(); ++row) {
      for (uint32_t byte = 0; byte < row_bytes; byte += kUnit) {
        visit(swizzled(start + row * pitch + byte, swizzle) - start, rows[row], byte);
      }
    }
  }
};

uint32_t coordinates_of(const Instruction& instruction) {
  return instruction.mode == kFourRows ? 5 : instruction.count;
}

Box tensor_box(Warp& warp, const Instruction& instruction, int lane, bool stores) {
  const Place stored =
      locate(warp, lane, {Space::Generic, warp.address(instruction.inputs[1], lane), sizeof(TensorMap), 64, false});
  const auto map = decode_tensor_map(stored.data);
  const auto refuse = [&](const std::string& reason) {
    fail_at(warp, lane_bit(lane), "invalid tensor map: " + reason);
  };
  if (!map) refuse("these 128 bytes were not encoded as one");
  if (stored.space != Space::Param && stored.space != Space::Global)
    refuse("it must be a __grid_constant__ parameter or in global memory");
  if (map->rank != instruction.count)
    refuse(format("it has rank {}, and the copy has {} coordinates", map->rank, instruction.count));
  const bool unfolds = instruction.mode == kIm2col;
  if (unfolds != (map->pixel_step != 0)) refuse("of it and the copy, only one is in im2col mode");
  Box box{{}, map->box_row_bytes(), map->shared_pitch(), map->swizzle_width, 128, map->element};
  if (map->packed_unit != 0) box.filled = map->packed_unit;
  if (map->packed_unit != 0 && stores) refuse("the simulator does not support a store through a map that unpacks");
  if (uint64_t{map->box[1]} * map->box[2] * map->box[3] * map->box[4] * box.pitch > warp.block.shared.size()) {
    refuse("its box is larger than the block's shared memory");
  }

  const bool lists_rows = instruction.mode == kFourRows;
  if (lists_rows && map->box[1] != 1)
    refuse(format("its box has {} rows, and a gather or scatter needs 1", map->box[1]));

  std::array<int32_t, 5> corner{};
  for (uint32_t axis = 0; axis < coordinates_of(instruction); ++axis) {
    corner[axis] = static_cast<int32_t>(warp.get32(instruction.inputs[2 + axis], lane));
    if (stores && corner[axis] < 0)
      fail_at(warp, lane_bit(lane), format("out of bounds: a TMA store starts at coordinate {}", corner[axis]));
  }
  if (const uint32_t step = map->packed_unit == 0 ? kUnit : kUnpackedRow;
      int64_t{corner[0]} * map->element.bytes() % step != 0) {
    fail_at(
        warp, lane_bit(lane),
        format("misaligned TMA copy: its innermost coordinate, {}, is not at a multiple of {} bytes", corner[0], step));
  }
  box.rows.resize(lists_rows ? 4 : map->box_rows());
  for (uint32_t i = 0; i < box.rows.size(); ++i) {
    const auto tap = [&](size_t axis) { return warp.get32(instruction.inputs[6 + axis], lane) & 0xffff; };
    const std::optional<BoxRow> found = unfolds      ? pixel_row(*map, corner, {tap(0), tap(1)}, i)
                                        : lists_rows ? box_row(*map, {corner[0], corner[1 + i]}, 0)
                                                     : box_row(*map, corner, i);
    if (!found) refuse(format("pixel ({}, {}) is not one that it steps through", corner[1], corner[2]));
    const BoxRow row = found.value_or(BoxRow());
    if (row.begin == row.end) continue;
    box.rows[i] = {locate(warp, lane, {Space::Global, row.address, box.far_bytes(row.end - row.begin), 1, stores}),
                   row.begin, row.end};
  }
  return box;
}

Box box_of(Warp& warp, const Instruction& instruction, int lane, bool stores) {
  if (instruction.count > 0) return tensor_box(warp, instruction, lane, stores);
  const uint32_t bytes = warp.get32(instruction.inputs[2], lane);
  if (bytes % kUnit != 0)
    fail_at(warp, lane_bit(lane), format("misaligned bulk copy: {} bytes are not a multiple of 16", bytes));
  const Place far =
      locate(warp, lane, {instruction.space, warp.address(instruction.inputs[1], lane), bytes, kUnit, stores});
  return {{{far, 0, bytes}}, bytes, bytes, kUnit, kUnit, instruction.type};
}

void record(const Box& box, const Place& shared, int lane, AccessRecorder near, AccessRecorder far) {
  for (const Box::Row& row : box.rows) {
    if (row.begin != row.end) far.touch(row.far, box.far_bytes(row.end - row.begin), lane);
  }
  if (box.pitch == box.row_bytes) return near.touch(shared, box.footprint(), lane);
  box.for_each_unit(shared,
                    [&](uint32_t offset, const Box::Row&, uint32_t) { near.touch(shared + offset, kUnit, lane); });
}

/// How many bytes of the unit at `byte` exist at the far end. Rows begin at whole units.
uint32_t present_bytes(const Box::Row& row, uint32_t byte) {
  return byte < row.begin || byte >= row.end ? 0 : std::min(kUnit, row.end - byte);
}

/// A row is wholly inside the tensor or wholly outside, and the rest of each unit keeps what it had.
void land_unpacked(const Box& box, const Place& shared) {
  box.for_each_unit(shared, [&](uint32_t offset, const Box::Row& row, uint32_t byte) {
    std::array<uint8_t, kUnit> unit{};
    if (row.begin != row.end) std::memcpy(unit.data(), row.far.data + box.far_bytes(byte), box.filled);
    for (uint8_t* run : {shared.data, shared.second_data}) std::memcpy(run + offset, unit.data(), box.filled);
  });
}

void land_load(const Box& box, const Place& shared) {
  if (box.filled != kUnit) return land_unpacked(box, shared);
  box.for_each_unit(shared, [&](uint32_t offset, const Box::Row& row, uint32_t byte) {
    std::array<uint8_t, kUnit> unit{};
    const uint32_t present = present_bytes(row, byte);
    if (present == kUnit) {
      std::memcpy(unit.data(), row.far.data + (byte - row.begin), kUnit);
    } else if (present > 0) {
      std::memcpy(unit.data(), row.far.data + (byte - row.begin), present);
    }
    std::memcpy(shared.data + offset, unit.data(), kUnit);
    std::memcpy(shared.second_data + offset, row.far.second_data != nullptr ? row.far.second_data + byte : unit.data(),
                kUnit);
  });
}

void land_store(const Box& box, const Place& shared, uint32_t mode) {
  box.for_each_unit(shared, [&](uint32_t offset, const Box::Row& row, uint32_t byte) {
    const uint32_t present = present_bytes(row, byte), size = box.element.bytes();
    if (present == 0) return;
    uint8_t* far = row.far.data + (byte - row.begin);
    if (mode == kPlainCopy) std::memcpy(far, shared.data + offset, present);
    for (uint32_t i = 0; mode != kPlainCopy && i < present; i += size) {
      uint64_t old = 0, operand = 0;
      std::memcpy(&old, far + i, size);
      std::memcpy(&operand, shared.data + offset + i, size);
      const uint64_t result = reduce(static_cast<Reduction>(mode), box.element, old, operand, Space::Global);
      std::memcpy(far + i, &result, size);
    }
  });
}

void start_load(Warp& warp, int lane, const Box& box, uint64_t destination, uint64_t mbarrier_address, bool in_pair) {
  const Place shared = locate(warp, lane, {Space::Shared, destination, box.footprint(), box.alignment, true});
  AccessRecorder use = mbarrier_use(warp, lane_bit(lane));
  Mbarrier& mbarrier = mbarrier_at(warp, lane, Space::Shared, mbarrier_address, use);
  if ((mbarrier.address ^ shared.address) >> kRankShift > (in_pair ? 1 : 0)) {
    fail_at(warp, lane_bit(lane),
            format("invalid mbarrier: a copy must signal one in the {} that it writes to",
                   in_pair ? "pair of blocks" : "block"));
  }
  const auto recorder = [&](bool writes) {
    return AccessRecorder(warp, lane_bit(lane), writes, Scope::None, Unit::BulkLoad).by(mbarrier.party, mbarrier.time);
  };
  const AccessRecorder writer = recorder(true);
  record(box, shared, lane, writer, recorder(false));
  begin_transaction(warp, mbarrier, writer.access());

  Cluster& cluster = warp.cluster;
  const uint64_t delay = cluster.random.below(2) == 0 ? 0 : cluster.random.below(32);
  cluster.transfers.push_back({cluster.round + delay, [box, shared, &mbarrier, &launch = warp.launch] {
                                 land_load(box, shared);
                                 complete_transaction(launch, mbarrier, box.bytes());
                               }});
}

void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const size_t last = instruction.inputs.size() - 1;
  for (const int lane : LanesOf{lanes}) {
    const Box box = box_of(warp, instruction, lane, false);
    const uint64_t destination = warp.address(instruction.inputs[0], lane),
                   mbarrier = warp.address(instruction.inputs[last - 1], lane);
    const Mask ranks = warp.get32(instruction.inputs[last], lane) & 0xffff;
    const bool in_pair = instruction.scope == Scope::Cluster;
    if (ranks == 0) start_load(warp, lane, box, destination, mbarrier, in_pair);
    // Each pair is signalled in its even or its odd block, whichever the address names.
    const auto member = static_cast<int>(rank_named_by(mbarrier, warp.block.rank) % 2);
    for (const int rank : LanesOf{ranks})
      start_load(warp, lane, box, in_block(rank, destination),
                 in_block(in_pair ? rank / 2 * 2 + member : rank, mbarrier), in_pair);
  }
}

void require_initialized(Warp& warp, int lane, const Box& box, const Place& shared) {
  if (std::memcmp(shared.data, shared.second_data, box.footprint()) == 0) return;
  box.for_each_unit(shared, [&](uint32_t offset, const Box::Row& row, uint32_t byte) {
    if (std::memcmp(shared.data + offset, shared.second_data + offset, present_bytes(row, byte)) == 0) return;
    report_uninitialized(warp, lane, origin_of(warp, lane, shared.address + offset), "a result");
  });
}

void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const Box box = box_of(warp, instruction, lane, true);
    const Place shared = locate(
        warp, lane, {Space::Shared, warp.address(instruction.inputs[0], lane), box.footprint(), box.alignment, false});
    CopyQueues& queues = warp.copy_queues(lane);
    AsyncQueue &reads = queues.bulk_reads.used_in(warp.cluster), &writes = queues.bulk_writes.used_in(warp.cluster);
    const uint32_t mode = instruction.mode == kFourRows ? kPlainCopy : instruction.mode;
    const Scope scope = mode == kPlainCopy ? Scope::None : Scope::Device;
    const auto reader =
        AccessRecorder(warp, lane_bit(lane), false, Scope::None, Unit::BulkStore).by(reads.party, ++reads.issued);
    record(box, shared, lane, reader,
           AccessRecorder(warp, lane_bit(lane), true, scope, Unit::BulkStore).by(writes.party, ++writes.issued));
    queues.last_bulk_read = reader.access();
    queues.last_bulk_source = shared.address;
    require_initialized(warp, lane, box, shared);

    reads.late_effects.emplace_back(reads.issued, [box, shared, mode, &launch = warp.launch] {
      land_store(box, shared, mode);
      ++launch.progress;
    });
    if (warp.cluster.random.below(2) == 0) reads.land_through(reads.issued);
  }
}

void commit(Warp& warp, const Instruction& /*instruction*/, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    warp.copy_queues(lane).bulk_reads.commit();
    warp.copy_queues(lane).bulk_writes.commit();
  }
}

void wait(Warp& warp, const Instruction& instruction, Mask lanes) {
  const auto complete = [&](AsyncQueue& queue) {
    queue.wait(instruction.count);
    if (queue.completed > 0) warp.clock.advance(queue.party, queue.completed);
  };
  for (const int lane : LanesOf{lanes}) {
    complete(warp.copy_queues(lane).bulk_reads);
    if (instruction.mode == 0) complete(warp.copy_queues(lane).bulk_writes);
  }
}

/// `[address]`, or `[map, {x, y}]`.
void decode_far_end(Decoder& decoder, const ptx::Argument& argument) {
  const uint32_t rank = decoder.instruction.count;
  decoder.require(argument.kind == ptx::Argument::Kind::Address && argument.items.size() == (rank > 0 ? 2 : 1));
  decoder.address_of(argument.items[0]);
  if (rank == 0) return;
  decoder.require(argument.items[1].items.size() == coordinates_of(decoder.instruction));
  for (const ptx::Argument& coordinate : argument.items[1].items) decoder.input(coordinate, kB32);
}

/// The tap is written after the mbarrier, and stored before it.
void decode_tap(Decoder& decoder) {
  std::vector<Operand>& inputs = decoder.instruction.inputs;
  const ptx::Argument& tap = decoder.next();
  decoder.require(decoder.instruction.count == 4 && tap.items.size() == 2);
  for (const ptx::Argument& offset : tap.items) decoder.input(offset, kB32);
  std::rotate(inputs.end() - 3, inputs.end() - 2, inputs.end());
  decoder.instruction.mode = kIm2col;
}

void decode_copy(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const bool has_policy = decoder.take_cache_hints();
  const bool stores = decoder.take_space() == Space::Global;
  const Space source = decoder.take_space();
  instruction.space = stores ? Space::Global : source;
  instruction.mode = kPlainCopy;
  if (!stores && decoder.take_any({"cta_group::1", "cta_group::2"}) == 1U) instruction.scope = Scope::Cluster;
  if (instruction.count == 2 && decoder.take(stores ? "tile::scatter4" : "tile::gather4")) {
    instruction.mode = kFourRows;
  } else if (stores && decoder.take("reduce")) {
    instruction.mode = static_cast<uint32_t>(take_reduction(decoder));
    if (instruction.count == 0) instruction.type = decoder.take_type();
    decoder.require(instruction.type.bits >= 16);
    decoder.program().blocks_communicate = true;
  }
  decoder.require(decoder.take(stores ? "bulk_group" : "mbarrier::complete_tx::bytes"));
  instruction.run = stores ? store : load;

  const ptx::Argument* far = stores ? &decoder.next() : nullptr;
  decoder.address();
  decode_far_end(decoder, stores ? *far : decoder.next());
  if (instruction.count == 0) decoder.input();
  if (!stores) {
    decoder.address();
    if (decoder.take("im2col")) decode_tap(decoder);
    decoder.take("multicast::cluster") ? decoder.input() : decoder.input_constant(0);
  }
  if (has_policy) decoder.next();
}

}  // namespace

bool decode_bulk_copy(Decoder& decoder) {
  if (decoder.opcode() != "cp" || !decoder.take("bulk")) return false;
  Instruction& instruction = decoder.instruction;
  decoder.require(decoder.take("async"));
  if (decoder.take("tensor")) instruction.count = 1 + decoder.take_one({"1d", "2d", "3d", "4d", "5d"});
  decoder.take("tile");
  if (decoder.take("commit_group")) {
    instruction.run = commit;
  } else if (decoder.take("wait_group")) {
    instruction.run = wait;
    instruction.mode = decoder.take("read") ? 1 : 0;
    instruction.count = decoder.immediate();
  } else if (decoder.take("prefetch")) {
    instruction.run = do_nothing;
    decoder.require(decoder.take("L2") && decoder.take("global"));
    decoder.take_cache_hints();
    while (decoder.has_operand()) decoder.next();
  } else {
    decode_copy(decoder);
  }
  return true;
}

}  // namespace tileweave::sim
