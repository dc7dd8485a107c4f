#include <cstring>

#include "sim/check/report.h"
#include "sim/check/second_run.h"
#include "sim/ops/lanewise.h"
#include "sim/ops/matrix.h"

/// `ldmatrix`, `stmatrix` and `movmatrix`. Lane `l` holds elements `2 * (l % 4)` and the next of row `l / 4`, so an
/// 8 x 8 matrix in row-major order has just the bytes of a `Slot`.
namespace tileweave::sim {
namespace {

constexpr uint64_t kRowBytes = 16;

using Matrix = std::array<std::array<uint16_t, 8>, 8>;

Matrix oriented(const Matrix& matrix, const Instruction& instruction) {
  if (instruction.mode == 0) return matrix;
  Matrix transposed;
  for (size_t row = 0; row < 8; ++row) {
    for (size_t column = 0; column < 8; ++column) transposed[row][column] = matrix[column][row];
  }
  return transposed;
}

Place locate_row(Warp& warp, const Instruction& instruction, int lane, bool writes) {
  const Place place =
      locate(warp, lane, {instruction.space, warp.address(instruction.inputs[0], lane), kRowBytes, kRowBytes, writes});
  if (place.space != Space::Shared)
    fail_at(warp, lane_bit(lane), "out of bounds: a row of a matrix is not in shared memory");
  return place;
}

void load_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  AccessRecorder recorder(warp, lanes, false);
  std::array<Matrix, 4> own, second;
  for (int lane = 0; lane < static_cast<int>(8 * instruction.count); ++lane) {
    const Place place = locate_row(warp, instruction, lane, false);
    recorder.touch(place, kRowBytes, lane);
    auto &row = own[lane / 8][lane % 8], &second_row = second[lane / 8][lane % 8];
    std::memcpy(row.data(), place.data, kRowBytes);
    std::memcpy(second_row.data(), place.second_data, kRowBytes);
    if (row != second_row) note_uninitialized_read(warp, lane, place.address);
  }
  for (size_t i = 0; i < instruction.count; ++i) {
    const uint32_t slot = instruction.outputs[i].slot;
    warp.registers[slot] = std::bit_cast<Slot>(oriented(own[i], instruction));
    if (warp.second_run) warp.second_run->registers[slot] = std::bit_cast<Slot>(oriented(second[i], instruction));
  }
}

void store_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  AccessRecorder recorder(warp, lanes, true);
  for (int i = 0; i < static_cast<int>(instruction.count); ++i) {
    const auto matrix = [&] {
      return oriented(std::bit_cast<Matrix>(*warp.source(instruction.inputs[1 + i])), instruction);
    };
    const Matrix own = matrix();
    Matrix second = own;
    if (warp.second_run) in_second_run(warp, [&] { second = matrix(); });
    for (int row = 0; row < 8; ++row) {
      const int lane = 8 * i + row;
      const Place place = locate_row(warp, instruction, lane, true);
      if (own[row] != second[row]) {
        warp.cluster.passed_on[place.address] = {place.address + kRowBytes,
                                                 warp.second_run->origins[instruction.inputs[1 + i].slot]};
      }
      write_run(warp, recorder, {place, lane, 1, kRowBytes}, own[row].data(), second[row].data());
    }
  }
}

void transpose(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  const auto matrix = std::bit_cast<Matrix>(*warp.source(instruction.inputs[0]));
  *warp.destination(instruction.outputs[0]) = std::bit_cast<Slot>(oriented(matrix, instruction));
}

}  // namespace

bool decode_matrix_move(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode();
  if (opcode != "ldmatrix" && opcode != "stmatrix" && opcode != "movmatrix") return false;
  Instruction& instruction = decoder.instruction;
  decoder.require(decoder.take("sync") && decoder.take("aligned") && decoder.take("m8n8") && decoder.take("b16"));
  instruction.convergence = Convergence::WholeWarp;
  instruction.mode = decoder.take("trans") ? 1 : 0;
  if (opcode == "movmatrix") {
    decoder.compute(transpose, {kB32});
    return true;
  }
  instruction.count = 1U << decoder.take_one({"x1", "x2", "x4"});
  instruction.space = decoder.take_space();
  if (opcode == "ldmatrix") {
    instruction.run = load_matrices;
    decoder.outputs(instruction.count);
    decoder.address();
  } else {
    instruction.run = store_matrices;
    decoder.address();
    decoder.inputs(instruction.count, kB32);
    instruction.data_inputs = instruction.count;
  }
  return true;
}

}  // namespace tileweave::sim
