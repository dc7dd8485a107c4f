#include <algorithm>
#include <cstring>

#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/ops/matrix.h"
#include "sim/ops/tcgen05.h"
#include "support/text.h"

/// `tcgen05.ld` and `tcgen05.st`, between tensor memory and registers, and `tcgen05.cp`, from shared memory.
///
/// The inputs of a load or store are the address, the columns between the halves of `16x32bx2`, and what is stored.
/// `mode` is the shape, `count` the registers, and `type` has 16 bits if each register stands for two cells.
namespace tileweave::sim {
namespace {

enum class Shape : uint8_t { Lanes32, Lanes16Twice, Bits64, Bits128, Bits256 };

/// Where register `j` of thread `t` lies, from the instruction's address, but for the offset between two halves.
TensorAddress cell_of(Shape shape, uint32_t t, uint32_t j) {
  switch (shape) {
    case Shape::Lanes32: return {t, j};
    case Shape::Lanes16Twice: return {t % 16, j};
    case Shape::Bits64: return {t / 4 + 8 * (t % 2), t / 2 % 2 + 2 * j};
    case Shape::Bits128: return {t / 4 + 8 * (j % 2), t % 4 + 4 * (j / 2)};
    case Shape::Bits256: return {t / 4 + 8 * (j / 2 % 2), 2 * (t % 4) + j % 2 + 8 * (j / 4)};
  }
  return {};
}

/// Checks and records the access, then calls `visit(thread, register, cell)`.
template <class Visit>
void for_each_cell(Warp& warp, const Instruction& instruction, Mask lanes, bool stores, const Visit& visit) {
  require_whole_warp(warp, lanes);
  const uint64_t address = warp.address(instruction.inputs[0], 0);
  for (const int lane : LanesOf{lanes}) {
    if (warp.address(instruction.inputs[0], lane) != address)
      fail_at(warp, lane_bit(lane), "invalid address: a warp's threads name different places in tensor memory");
  }
  const auto shape = static_cast<Shape>(instruction.mode);
  TensorAddress base = TensorAddress::of(address);
  const uint32_t height = shape == Shape::Lanes32 ? 32 : 16, own = warp.index % 4 * kWarpSize;
  // TileLang counts lanes from the warp's own first one, which the hardware must therefore allow.
  if (base.lane < kWarpSize) base.lane += own;
  if (base.lane - own >= kWarpSize || base.lane % height != 0) {
    fail_at(warp, lanes,
            format("out of bounds: warp {} reaches lanes {} to {} of tensor memory, in groups of {}, and names lane {}",
                   warp.index, own, own + kWarpSize - 1, height, base.lane));
  }
  const uint32_t step = 32 / instruction.type.bits, gap = warp.get32(instruction.inputs[1], 0);
  const uint32_t columns = instruction.count * step * (shape > Shape::Lanes16Twice ? 2 : 1);
  TensorRecorder recorder(warp, lanes, stores ? TensorUse::Kind::Store : TensorUse::Kind::Load);
  recorder.touch(warp.block, base, height, columns, stores);
  if (gap != 0) recorder.touch(warp.block, {base.lane, base.column + gap}, height, columns, stores);
  for (uint32_t j = 0; j < instruction.count; ++j) {
    for (int thread = 0; thread < kWarpSize; ++thread) {
      const TensorAddress cell = cell_of(shape, thread, j);
      visit(thread, j, TensorAddress{base.lane + cell.lane, base.column + cell.column * step + thread / 16 * gap});
    }
  }
}

void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  const TensorMemory& memory = tensor_memory_of(warp.block);
  const auto read = [&](const TensorMemory::Cells& cells, TensorAddress at) {
    const uint32_t* cell = &cells[at.lane][at.column];
    return instruction.type.bits == 16 ? (cell[0] & 0xffff) | cell[1] << 16 : cell[0];
  };
  for_each_cell(warp, instruction, lanes, false, [&](int thread, uint32_t j, TensorAddress at) {
    const Operand& output = instruction.outputs[j];
    const uint32_t value = read(memory.cells, at), second = read(memory.second_cells, at);
    warp.set(output, thread, value);
    if (value == second) return;
    SecondRun& run = second_run_of(warp);
    Warp::put(run.registers.data(), output, thread, second);
    run.origins[output.slot] = run.latest = {access_by(warp, lane_bit(thread)), at.lane << 16 | at.column,
                                             UninitializedRead::Source::TensorMemory};
  });
}

void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  TensorMemory& memory = tensor_memory_of(warp.block);
  const auto write = [&](TensorMemory::Cells& cells, TensorAddress at, uint32_t value) {
    uint32_t* cell = &cells[at.lane][at.column];
    cell[0] = instruction.type.bits == 16 ? value & 0xffff : value;
    if (instruction.type.bits == 16) cell[1] = value >> 16;
  };
  for_each_cell(warp, instruction, lanes, true, [&](int thread, uint32_t j, TensorAddress at) {
    write(memory.cells, at, warp.get32(instruction.inputs[2 + j], thread));
    write(memory.second_cells, at, second_value(warp, instruction.inputs[2 + j], thread));
  });
}

/// Which row of the source each lane gets.
enum class Spread : uint8_t { FourWarps, AlternateWarps, AdjacentWarps, None };

uint32_t source_row(Spread spread, uint32_t lane) {
  switch (spread) {
    case Spread::FourWarps: return lane % 32;
    case Spread::AlternateWarps: return lane % 64;
    case Spread::AdjacentWarps: return lane / 64 * 32 + lane % 32;
    case Spread::None: break;
  }
  return lane;
}

/// Inputs: the address and the descriptor. `mode` is the spread, and `count` the columns.
void copy(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int thread : LanesOf{lanes}) {
    const TensorAddress to = TensorAddress::of(warp.address(instruction.inputs[0], thread));
    const MatrixDescriptor from = tensor_descriptor(warp, thread, warp.get(instruction.inputs[1], thread));
    TensorRecorder recorder(warp, lane_bit(thread), TensorUse::Kind::Copy);
    SharedReader reader(warp, thread, recorder.access());
    for (uint32_t member = 0; member < warp.launch.program.cta_group; ++member) {
      Block& block = member_of_group(warp, thread, member);
      recorder.touch(block, to, kTensorLanes, instruction.count, true);
      TensorMemory& memory = tensor_memory_of(block);
      for (uint32_t lane = 0; lane < kTensorLanes; ++lane) {
        const uint32_t row = source_row(static_cast<Spread>(instruction.mode), lane);
        for (uint32_t column = 0; column < instruction.count; column += 4) {
          const Place unit = reader.unit(block, from.along_depth(row, 4 * column));
          std::memcpy(&memory.cells[lane][to.column + column], unit.data, MatrixDescriptor::kUnit);
          std::memcpy(&memory.second_cells[lane][to.column + column], unit.second_data, MatrixDescriptor::kUnit);
        }
      }
    }
  }
}

}  // namespace

void decode_tensor_load_or_store(Decoder& decoder, bool stores) {
  Instruction& instruction = decoder.instruction;
  instruction.run = stores ? store : load;
  instruction.mode = decoder.take_one({"32x32b", "16x32bx2", "16x64b", "16x128b", "16x256b"});
  const auto shape = static_cast<Shape>(instruction.mode);
  const uint32_t repeats = 1U << decoder.take_one({"x1", "x2", "x4", "x8", "x16", "x32", "x64", "x128"});
  instruction.count = repeats * (shape == Shape::Bits256 ? 4 : shape == Shape::Bits128 ? 2 : 1);
  if (decoder.take(stores ? "unpack::16b" : "pack::16b")) instruction.type.bits = 16;
  decoder.require(decoder.take("b32") && instruction.convergence == Convergence::WholeWarp);
  if (!stores) decoder.outputs(instruction.count);
  decoder.address();
  decoder.input_constant(shape == Shape::Lanes16Twice ? static_cast<uint16_t>(decoder.immediate()) : 0);
  if (!stores) return;
  decoder.inputs(instruction.count, kB32);
  instruction.data_inputs = instruction.count;
}

void decode_tensor_copy(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.run = copy;
  instruction.count = decoder.take("128x256b") ? 8 : 4;
  Spread spread = Spread::None;
  if (decoder.take("32x128b")) {
    decoder.require(decoder.take("warpx4"));
    spread = Spread::FourWarps;
  } else if (decoder.take("64x128b")) {
    spread = decoder.take_one({"warpx2::02_13", "warpx2::01_23"}) == 0 ? Spread::AlternateWarps : Spread::AdjacentWarps;
  } else if (instruction.count == 4) {
    decoder.require(decoder.take("128x128b"));
  }
  instruction.mode = static_cast<uint32_t>(spread);
  decoder.address();
  decoder.input(kB64);
}

}  // namespace tileweave::sim
