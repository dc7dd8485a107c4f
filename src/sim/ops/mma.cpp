#include <cmath>
#include <cstring>

#include "sim/ops/lanewise.h"
#include "sim/ops/matrix.h"

/// `mma.sync` and `mma.sp`. The inputs are the registers of A, of B and of C; `count` is the depth of what A holds and
/// `mode` the rows. A sparse one also has its metadata and its selector.
namespace tileweave::sim {
namespace {

enum class Form : uint8_t { Dense, Sparse, SparseInOrder };

template <Form kForm>
void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  std::span<const Operand> inputs = instruction.inputs;
  const size_t row_bytes = instruction.count * instruction.source_type.bits / 8;
  const size_t a_registers = row_bytes / 8, b_registers = row_bytes / (kForm == Form::Dense ? 16 : 8);
  MatrixProduct product;
  product.columns = 8;
  product.depth = static_cast<int>(instruction.count);
  read_a_fragment(warp, instruction.source_type, inputs.first(a_registers), product);
  if constexpr (kForm != Form::Dense) {
    const Sparsity sparsity{static_cast<uint32_t>(warp.get(inputs.back(), 0)), kForm == Form::SparseInOrder};
    read_metadata(warp, instruction.source_type, inputs[inputs.size() - 2], sparsity, product);
    inputs = inputs.first(inputs.size() - 2);
  }

  // Four lanes hold 16 bytes of a column of B.
  const int per_column = 128 / instruction.second_type.bits;
  std::array<float, size_t{8} * kWarpSize> values;
  for (size_t i = 0; i < b_registers; ++i) {
    const auto* packed = reinterpret_cast<const uint8_t*>(warp.source(inputs[a_registers + i]));
    decode_elements(instruction.second_type, packed, values.data(), 8 * per_column);
    for (int column = 0; column < 8; ++column) {
      for (int k = 0; k < per_column; ++k)
        product.b[(i * per_column + k) * 8 + column] = values[column * per_column + k];
    }
  }
  multiply_accumulate(warp, instruction, product, inputs.subspan(a_registers + b_registers));
}

/// m8n8k16 and m8n8k32 are the upper half of a product with 16 rows.
void widen_to_sixteen_rows(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  instruction.inputs.insert(instruction.inputs.begin(), instruction.inputs[0]);
  for (int i = 0; i < 2; ++i) {
    decoder.output(ptx::Argument{.name = "_"});
    decoder.input_constant(0);
  }
}

void multiply_doubles(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  const size_t halves = instruction.mode / 8, steps = instruction.count / 4;
  const auto value = [&](size_t input, size_t lane) {
    return std::bit_cast<double>(warp.get(instruction.inputs[input], static_cast<int>(lane)));
  };
  std::array<std::array<double, kWarpSize>, 4> results{};
  for (size_t i = 0; i < 2 * halves; ++i) {
    for (size_t lane = 0; lane < kWarpSize; ++lane) {
      const size_t row = lane / 4, column = lane % 4 * 2 + i % 2;
      double sum = value((halves + 1) * steps + i, lane);
      for (size_t k = 0; k < instruction.count; ++k) {
        sum = std::fma(value(k / 4 * halves + i / 2, 4 * row + k % 4),
                       value(halves * steps + k / 4, 4 * column + k % 4), sum);
      }
      results[i][lane] = sum;
    }
  }
  for (size_t i = 0; i < 2 * halves; ++i) {
    for (const int lane : LanesOf{lanes})
      warp.put(instruction.outputs[i], lane, std::bit_cast<uint64_t>(results[i][lane]));
  }
}

void decode_metadata(Decoder& decoder, Form form) {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.source_type;
  decoder.require(instruction.mode == 16 && type.bits >= 8 && type.bits <= 32);
  instruction.run = form == Form::Sparse ? multiply<Form::Sparse> : multiply<Form::SparseInOrder>;
  decoder.input(kB32);
  const int64_t selector = decoder.immediate();
  decoder.require(selector >= 0 && selector < 4 / metadata_lanes(type, instruction.count * type.bytes()));
  decoder.input_constant(selector);
}

}  // namespace

bool decode_mma(Decoder& decoder) {
  if (decoder.opcode() != "mma") return false;
  Instruction& instruction = decoder.instruction;
  decoder.require(decoder.take("sync") && decoder.take("aligned") && decoder.take("row") && decoder.take("col"));
  const Form form = decoder.take("sp")                     ? Form::Sparse
                    : decoder.take("sp::ordered_metadata") ? Form::SparseInOrder
                                                           : Form::Dense;
  const auto [rows, columns, b_depth] = decoder.take_shape();
  const uint32_t depth = form == Form::Dense ? b_depth : b_depth / 2;
  instruction.saturate = decoder.take("satfinite");
  decoder.take("rn");
  const Type result = instruction.type = decoder.take_type();
  const Type a = instruction.source_type = decoder.take_type(), b = instruction.second_type = decoder.take_type();
  decoder.require(decoder.take_type().bits == result.bits && a.bits == b.bits && a.count == 1 && b.count == 1);
  decoder.require((rows == 8 || rows == 16) && columns == 8 && b_depth <= kMaxMatrixDepth);
  const uint32_t row_bits = depth * a.bits, register_bits = a.bits == 64 ? 64 : 32;
  if (a.bits == 64) {
    decoder.require(depth == 4 || depth == 8 || depth == 16);
  } else {
    decoder.require(is_matrix_input(a) && is_matrix_input(b) && is_accumulator_for(result, a));
    decoder.require(rows == 16 ? row_bits == 128 || row_bits == 256 : row_bits == 128 && !a.is_float());
  }
  instruction.run = a.bits == 64 ? multiply_doubles : multiply<Form::Dense>;
  instruction.pure = true;
  instruction.convergence = Convergence::WholeWarp;
  instruction.count = depth;
  instruction.mode = rows;

  const uint32_t accumulators = rows / (result.bits == 16 ? 8 : 4);
  decoder.outputs(accumulators);
  decoder.inputs(rows * row_bits / kWarpSize / register_bits, kB32);
  decoder.inputs(columns * b_depth * b.bits / kWarpSize / register_bits, kB32);
  decoder.inputs(accumulators, result);
  if (form != Form::Dense) decode_metadata(decoder, form);
  if (rows == 8 && a.bits != 64) widen_to_sixteen_rows(decoder);
  return true;
}

}  // namespace tileweave::sim
