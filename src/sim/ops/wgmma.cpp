#include <cstring>

#include "sim/check/register_holds.h"
#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/ops/lanewise.h"
#include "sim/ops/matrix.h"
#include "sim/ops/matrix_descriptor.h"
#include "support/text.h"

/// `wgmma`. Each warp computes its own 16 rows, when it issues the instruction. That the result comes later shows in
/// the holds on its registers and on the shared memory that it reads.
///
/// Inputs: the descriptors of A (0 if it is in registers) and B, whether to accumulate, the metadata if A is
/// sparse, then A's registers.
namespace tileweave::sim {
namespace {

// Flags in `Instruction::mode`.
constexpr uint32_t kTransposesA = 1, kTransposesB = 2, kNegates = 4, kAInRegisters = 8, kSparse = 16,
                   kSelectsUpperLanes = 32;

constexpr uint32_t kDepthBytes = 32, kMaxDepthBytes = 2 * kDepthBytes, kUnit = MatrixDescriptor::kUnit;

/// The addresses of an operand's 16-byte units, in the order of its rows along K or, if transposed, of its steps.
struct SharedOperand {
  std::array<uint32_t, size_t{kMaxDepthBytes} / kUnit * kMaxMatrixColumns> units;
  uint32_t rows = 0, depth_bytes = kDepthBytes;
  bool transposed = false;

  std::span<const uint32_t> addresses() const { return std::span(units).first(size_t{rows} * depth_bytes / kUnit); }
};

uint64_t uniform_descriptor(const Warp& warp, const Operand& operand) {
  const uint64_t bits = warp.get(operand, 0);
  for (int lane = 1; lane < kWarpSize; ++lane) {
    if (warp.get(operand, lane) != bits)
      fail_at(warp, lane_bit(lane), "invalid descriptor: a warp's threads give a wgmma different ones");
  }
  return bits;
}

void locate_operand(const MatrixDescriptor& descriptor, uint32_t first_row, SharedOperand& operand) {
  uint32_t* unit = operand.units.data();
  if (operand.transposed) {
    for (uint32_t k = 0; k < operand.depth_bytes / 2; ++k) {
      for (uint32_t row = first_row; row < first_row + operand.rows; row += 8)
        *unit++ = descriptor.across_depth(k, 2 * row);
    }
  } else {
    for (uint32_t row = first_row; row < first_row + operand.rows; ++row) {
      for (uint32_t byte = 0; byte < operand.depth_bytes; byte += kUnit) *unit++ = descriptor.along_depth(row, byte);
    }
  }
}

void check_reads(Warp& warp, const SharedOperand& operand, AccessRecorder& recorder) {
  Block& block = warp.block;
  for (const uint32_t address : operand.addresses()) {
    if (address < kSharedStart || address + kUnit > block.shared.size()) {
      report_out_of_bounds(warp, 0, {Space::Shared, address, kUnit, kUnit, false});
    }
    recorder.touch({Space::Shared, in_block(block.rank, address), nullptr, nullptr, &block}, kUnit, 0);
    if (std::memcmp(&block.shared[address], &block.second_shared[address], kUnit) != 0)
      note_uninitialized_read(warp, 0, address);
  }
}

/// Decodes the operand as rows along K or, with `by_step`, as steps along M or N.
void read_operand(const uint8_t* shared, const SharedOperand& operand, Type type, bool by_step, float* values) {
  const uint32_t depth = operand.depth_bytes / type.bytes(), rows = operand.rows;
  std::array<uint8_t, size_t{kMaxDepthBytes} * kMaxMatrixColumns> packed;
  for (size_t i = 0; const uint32_t address : operand.addresses())
    std::memcpy(&packed[i++ * kUnit], shared + address, kUnit);
  if (operand.transposed == by_step)
    return decode_elements(type, packed.data(), values, static_cast<int>(rows * depth));

  std::array<float, size_t{kMaxDepthBytes} * kMaxMatrixColumns> stored;
  decode_elements(type, packed.data(), stored.data(), static_cast<int>(rows * depth));
  const uint32_t outer = by_step ? depth : rows, inner = by_step ? rows : depth;
  for (uint32_t j = 0; j < inner; j += 4) {
    for (uint32_t i = 0; i < outer; ++i) {
      for (uint32_t step = j; step < j + 4; ++step) values[i * inner + step] = stored[step * outer + i];
    }
  }
}

void compute(Warp& warp, const Instruction& instruction, const uint8_t* shared, const SharedOperand& a,
             const SharedOperand& b) {
  MatrixProduct product;
  product.columns = static_cast<int>(instruction.count);
  product.depth = static_cast<int>(kDepthBytes / instruction.source_type.bytes());
  if (a.rows == 0) {
    read_a_fragment(warp, instruction.source_type, std::span(instruction.inputs).last(4), product);
  } else {
    read_operand(shared, a, instruction.source_type, false, product.a.data());
  }
  if ((instruction.mode & kSparse) != 0) {
    const Sparsity sparsity{.selector = (instruction.mode & kSelectsUpperLanes) != 0 ? 1U : 0U};
    read_metadata(warp, instruction.source_type, instruction.inputs[3], sparsity, product);
  }
  if ((instruction.mode & kNegates) != 0) {
    for (int i = 0; i < kMatrixRows * product.depth; ++i) product.a[i] = -product.a[i];
  }
  read_operand(shared, b, instruction.second_type, true, product.b.data());
  const bool accumulates = (warp.holds(instruction.inputs[2]) & 1) != 0;
  multiply_accumulate(warp, instruction, product,
                      std::span(instruction.outputs).first(accumulates ? instruction.outputs.size() : 0));
}

void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  if (static_cast<uint32_t>(warp.index | 3) >= warp.launch.warps_per_block()) {
    fail_at(warp, lanes, "invalid matrix instruction: wgmma needs a whole warpgroup of 128 threads");
  }
  AccessRecorder recorder(warp, lanes, false, Scope::None, Unit::Wgmma);
  recorder.by(warp.wgmmas.party, ++warp.wgmmas.issued);
  SharedOperand a, b;
  if ((instruction.mode & kAInRegisters) == 0) {
    const MatrixDescriptor descriptor(uniform_descriptor(warp, instruction.inputs[0]));
    a.transposed = (instruction.mode & kTransposesA) != 0;
    // The instruction is the warpgroup's, and nothing promises that a warp reads only the rows that it computes.
    a.rows = 4 * kMatrixRows;
    locate_operand(descriptor, 0, a);
    check_reads(warp, a, recorder);
    a.rows = kMatrixRows;
    locate_operand(descriptor, warp.index % 4 * kMatrixRows, a);
  }
  b.rows = instruction.count;
  b.transposed = (instruction.mode & kTransposesB) != 0;
  if ((instruction.mode & kSparse) != 0) b.depth_bytes = kMaxDepthBytes;
  const MatrixDescriptor descriptor(uniform_descriptor(warp, instruction.inputs[1]));
  if (!b.transposed && descriptor.width != kUnit && descriptor.width < b.depth_bytes)
    fail_at(warp, lanes,
            "invalid descriptor: a sparse wgmma takes 64 bytes of each row of B, but its swizzle is narrower");
  locate_operand(descriptor, 0, b);
  check_reads(warp, b, recorder);
  hold_registers(warp, instruction);

  compute(warp, instruction, warp.block.shared.data(), a, b);
  if (warp.second_run) in_second_run(warp, [&] { compute(warp, instruction, warp.block.second_shared.data(), a, b); });
}

void fence(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) { ++warp.wgmma_fences; }
void commit(Warp& warp, const Instruction& /*instruction*/, Mask /*lanes*/) { warp.wgmmas.commit(); }

void wait(Warp& warp, const Instruction& instruction, Mask /*lanes*/) {
  warp.wgmmas.wait(instruction.count);
  warp.clock.advance(warp.wgmmas.party, warp.wgmmas.completed);
}

void decode_multiply(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const bool sparse = decoder.take("sp");
  const auto [rows, columns, depth] = decoder.take_shape();
  instruction.saturate = decoder.take("satfinite");
  const Type result = instruction.type = decoder.take_type();
  const Type a = instruction.source_type = decoder.take_type(), b = instruction.second_type = decoder.take_type();
  decoder.require(is_matrix_input(a) && is_matrix_input(b) && is_accumulator_for(result, a) && a.bits == b.bits &&
                  a.bits >= 8);
  decoder.require(rows == 64 && columns % 8 == 0 && columns <= kMaxMatrixColumns &&
                  depth == (sparse ? kMaxDepthBytes : kDepthBytes) / a.bytes());
  instruction.run = multiply;
  instruction.is_wgmma = true;
  instruction.count = columns;

  decoder.outputs(columns / (result.bits == 16 ? 4 : 2));
  const ptx::Argument& first = decoder.next();
  const bool a_in_registers = first.kind == ptx::Argument::Kind::Vector;
  decoder.input(a_in_registers ? ptx::Argument{} : first, kB64);
  decoder.input(kB64);
  const ptx::Argument* metadata = sparse ? &decoder.next() : nullptr;
  const int64_t selector = sparse ? decoder.immediate() : 0;
  decoder.input(*parse_type("pred"));
  if (sparse) {
    decoder.require(selector >= 0 && selector < 4 / metadata_lanes(a, kDepthBytes));
    decoder.input(*metadata, kB32);
    instruction.mode |= kSparse | (selector == 1 ? kSelectsUpperLanes : 0);
    ++instruction.data_inputs;
  }
  if (a_in_registers) {
    decoder.require(first.items.size() == 4);
    for (const ptx::Argument& item : first.items) decoder.input(item, kB32);
    instruction.mode |= kAInRegisters;
    instruction.data_inputs += 4;
  }
  if (!a.is_float()) return;
  for (int scale = 0; scale < 2; ++scale) instruction.mode ^= decoder.immediate() < 0 ? kNegates : 0;
  if (a.bits != 16) return;
  if (!a_in_registers && decoder.immediate() != 0) instruction.mode |= kTransposesA;
  if (decoder.immediate() != 0) instruction.mode |= kTransposesB;
}

}  // namespace

bool decode_wgmma(Decoder& decoder) {
  if (decoder.opcode() != "wgmma") return false;
  Instruction& instruction = decoder.instruction;
  decoder.require(decoder.take("sync") && decoder.take("aligned"));
  decoder.program().uses_wgmma = true;
  instruction.convergence = Convergence::WholeWarp;
  if (decoder.take("fence")) {
    instruction.run = fence;
  } else if (decoder.take("commit_group")) {
    instruction.run = commit;
  } else if (decoder.take("wait_group")) {
    instruction.run = wait;
    instruction.count = decoder.immediate();
  } else {
    decoder.require(decoder.take("mma_async"));
    decode_multiply(decoder);
  }
  return true;
}

}  // namespace tileweave::sim
