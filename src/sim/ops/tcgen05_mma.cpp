#include <algorithm>
#include <cstring>

#include "sim/check/report.h"
#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"
#include "sim/ops/matrix.h"
#include "sim/ops/tcgen05.h"
#include "sim/ops/tcgen05_form.h"
#include "support/text.h"

/// `tcgen05.mma`. One thread computes the whole product when it issues the instruction, for both blocks of a pair.
/// Sums round as in matrix.h. `mode` holds the modifiers.
namespace tileweave::sim {
namespace {

/// The inputs. `ZeroColumns` is the mask of `.ws`; the old D is divided by 2 to the power of `Shift`.
enum Input : uint8_t {
  D,
  A,
  B,
  Descriptor,
  FactorsOfA,
  FactorsOfB,
  DisabledLanes,
  Accumulates = DisabledLanes + 8,
  Shift,
  ZeroColumns
};

constexpr uint32_t kUnit = MatrixDescriptor::kUnit, kDepthBytes = 32, kDepthCells = kDepthBytes / 4;

/// An operand's bytes, in the two runs of check/second_run.h.
struct OperandBytes {
  std::array<std::vector<uint8_t>, 2> runs;

  void append(const void* own, const void* second, size_t bytes) {
    runs[0].insert(runs[0].end(), static_cast<const uint8_t*>(own), static_cast<const uint8_t*>(own) + bytes);
    runs[1].insert(runs[1].end(), static_cast<const uint8_t*>(second), static_cast<const uint8_t*>(second) + bytes);
  }
};

/// An operand's elements, step by step along K, in the same two runs.
struct Matrix {
  uint32_t rows = 0;
  std::array<std::vector<float>, 2> runs;  // The second is empty if it would equal the first.

  const float* values(size_t run) const { return runs[runs[1].empty() ? 0 : run].data(); }
};

/// `sums[n]` becomes the dot product of a row of A and column `n` of B, over `depth` steps.
TW_SIM_MULTIVERSION void multiply_row(const float* a, size_t a_step, const float* b, size_t b_step, uint32_t depth,
                                      uint32_t columns, float* __restrict sums) {
  std::fill_n(sums, columns, 0.0F);
  for (uint32_t k = 0; k < depth; k += 4, a += 4 * a_step, b += 4 * b_step) {
    for (size_t first = 0; first < columns; first += 8) {
      for (size_t n = first; n < first + 8; ++n) {
        sums[n] += a[0] * b[n] + a[a_step] * b[b_step + n] + a[2 * a_step] * b[2 * b_step + n] +
                   a[3 * a_step] * b[3 * b_step + n];
      }
    }
  }
}

class Product {
 public:
  Product(Warp& warp, const Instruction& instruction, int thread)
      : warp_(warp),
        instruction_(instruction),
        thread_(thread),
        modifiers_(std::bit_cast<ProductModifiers>(instruction.mode)),
        form_(product_form(warp, thread, modifiers_, input(Descriptor))),
        width_(form_.columns / form_.folds),
        accumulates_((warp.holds(instruction.inputs[Accumulates]) & lane_bit(thread)) != 0),
        recorder_(warp, lane_bit(thread), TensorUse::Kind::Product, input(D) << 32 | form_.rows << 16 | form_.columns),
        reader_(warp, thread, recorder_.access()) {}

  void run() {
    const uint32_t group = warp_.launch.program.cta_group;
    if (input(ZeroColumns) != 0) refuse("the simulator does not support a mask of zero columns");
    const bool is_spread = form_.rows * form_.folds < kTensorLanes;
    const uint32_t offset = address(D).lane;
    if (offset != 0 && !(is_spread && offset == kBandLanes)) refuse(format("D cannot start at lane {}", offset));
    if (modifiers_.a_in_tensor_memory && address(A).lane != offset)
      refuse(format("A starts at lane {}, and D at lane {}", address(A).lane, offset));

    const Matrix b = read_shared(B, form_.b, form_.columns / group, 0, group);
    for (uint32_t member = 0; member < group; ++member) {
      Block& block = member_of_group(warp_, thread_, member);
      Matrix a = modifiers_.a_in_tensor_memory ? Matrix() : read_shared(A, form_.a, form_.rows, member, 1);
      for (uint32_t lane = offset; lane < kTensorLanes; lane += is_spread ? 2 * kBandLanes : kBandLanes) {
        const uint32_t position = is_spread ? lane / 32 * kBandLanes : lane;
        if (modifiers_.a_in_tensor_memory) a = read_band(block, lane);
        compute_band({block, lane, position % form_.rows, position / form_.rows * width_}, a, b);
      }
    }
  }

 private:
  /// Sixteen lanes of D, and the row and column of the product at which they start.
  struct Band {
    Block& block;
    uint32_t lane, row, column;
  };
  using Factors = std::array<double, 4>;

  uint64_t input(size_t index) const { return warp_.address(instruction_.inputs[index], thread_); }
  /// Kernels keep the number of a factor's byte in the top bits of its address, which the hardware ignores.
  TensorAddress address(Input index) const { return TensorAddress::of(input(index) & 0x3fffffff); }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail_at(warp_, lane_bit(thread_), "invalid tcgen05.mma: " + reason);
  }

  /// `bytes` holds `rows` rows, one after another or, if it is transposed, step by step.
  Matrix decode(OperandBytes& bytes, const ProductOperand& operand, uint32_t rows, bool is_in_cells) const {
    Matrix matrix{.rows = rows};
    const uint32_t count = rows * form_.depth, per_unit = form_.depth / 2;
    std::vector<float> stored(count);
    for (size_t run = 0; run < 2 && (run == 0 || bytes.runs[0] != bytes.runs[1]); ++run) {
      const uint8_t* packed = bytes.runs[run].data();
      if (!operand.small) decode_elements(operand.type, packed, stored.data(), static_cast<int>(count));
      for (uint32_t i = 0; operand.small && i < count; ++i) {
        stored[i] = is_in_cells && per_unit == kUnit
                        ? operand.small->decode_byte(packed[i])
                        : operand.small->decode_packed(packed + size_t{i} / per_unit * kUnit, i % per_unit);
      }
      matrix.runs[run] = stored;
      for (uint32_t row = 0; !operand.transposed && row < rows; ++row) {
        for (uint32_t k = 0; k < form_.depth; ++k) matrix.runs[run][k * rows + row] = stored[row * form_.depth + k];
      }
    }
    return matrix;
  }

  /// `rows` rows from each of `members` blocks of the group.
  Matrix read_shared(Input index, const ProductOperand& operand, uint32_t rows, uint32_t first, uint32_t members) {
    const MatrixDescriptor descriptor = tensor_descriptor(warp_, thread_, input(index));
    if (descriptor.wide_atoms != (operand.transposed && modifiers_.kind == ProductKind::Tf32))
      refuse("swizzle mode 1 is for tf32 operands whose contiguous axis is M or N, and they have no other");
    OperandBytes bytes;
    const auto append = [&](uint32_t member, uint32_t at) {
      const Place unit = reader_.unit(member_of_group(warp_, thread_, member), at);
      bytes.append(unit.data, unit.second_data, kUnit);
    };
    for (uint32_t k = 0; k < (operand.transposed ? form_.depth : 1); ++k) {
      for (uint32_t member = first; member < first + members; ++member) {
        for (uint32_t byte = 0; byte < rows * kDepthBytes / (operand.transposed ? form_.depth : 1); byte += kUnit) {
          append(member, operand.transposed ? descriptor.across_depth(k, byte)
                                            : descriptor.along_depth(byte / kDepthBytes, byte % kDepthBytes));
        }
      }
    }
    return decode(bytes, operand, rows * members, false);
  }

  /// The rows of A that lie on the same lanes as a band of D.
  Matrix read_band(Block& block, uint32_t first_lane) {
    const uint32_t column = address(A).column;
    recorder_.touch(block, {first_lane, column}, kBandLanes, kDepthCells, false);
    const TensorMemory& memory = tensor_memory_of(block);
    OperandBytes bytes;
    for (uint32_t lane = first_lane; lane < first_lane + kBandLanes; ++lane)
      bytes.append(&memory.cells[lane][column], &memory.second_cells[lane][column], kDepthBytes);
    return decode(bytes, form_.a, kBandLanes, true);
  }

  /// Of `count` rows of A or columns of B. Each 32 lanes of D use the copy of the factors that is on those lanes.
  std::array<std::vector<Factors>, 2> read_factors(const Band& band, Input index, uint32_t first, uint32_t count) {
    std::array<std::vector<Factors>, 2> runs;
    if (form_.factors == 0) return runs;
    const TensorAddress base{band.lane / 32 * 32 + address(index).lane, address(index).column};
    recorder_.touch(band.block, {base.lane, base.column + first / 32}, 32, (count + 31) / 32, false);
    const TensorMemory& memory = tensor_memory_of(band.block);
    const uint32_t first_byte = (index == FactorsOfA ? form_.a : form_.b).first_factor;
    for (size_t run = 0; run < 2; ++run) {
      for (uint32_t row = first; row < first + count; ++row) {
        const uint32_t cell =
            (run == 0 ? memory.cells : memory.second_cells)[base.lane + row % 32][base.column + row / 32];
        Factors& factors = runs[run].emplace_back();
        for (uint32_t i = 0; i < form_.factors; ++i)
          factors[i] = decode_factor(cell >> 8 * (first_byte + i), form_.factors_are_powers);
      }
    }
    return runs;
  }

  void compute_band(const Band& band, const Matrix& a, const Matrix& b) {
    const uint32_t member = band.block.rank % warp_.launch.program.cta_group, column = address(D).column;
    const uint32_t disabled = input(DisabledLanes + 4 * member + band.lane / 32) >> band.lane % 32 & 0xffff;
    if (disabled == 0xffff) return;
    const auto of_a = read_factors(band, FactorsOfA, band.row, kBandLanes);
    const auto of_b = read_factors(band, FactorsOfB, band.column, width_);
    recorder_.touch(band.block, {band.lane, column}, kBandLanes, width_, true);
    TensorMemory& memory = tensor_memory_of(band.block);
    const bool inputs_agree = a.runs[1].empty() && b.runs[1].empty() && of_a[0] == of_a[1] && of_b[0] == of_b[1];
    const uint32_t first_row = modifiers_.a_in_tensor_memory ? 0 : band.row;
    const uint32_t depth = form_.depth / std::max(form_.factors, 1U);
    std::array<float, kMaxMatrixColumns> sums, part;
    for (const int i : LanesOf{~disabled & 0xffff}) {
      for (size_t run = 0; run < 2; ++run) {
        const auto multiply = [&](size_t k, float* result) {
          multiply_row(a.values(run) + k * a.rows + first_row + i, a.rows, b.values(run) + k * b.rows + band.column,
                       b.rows, depth, width_, result);
        };
        if (run == 0 || !inputs_agree) {
          form_.factors == 0 ? multiply(0, sums.data()) : sums.fill(0);
          for (size_t f = 0; f < form_.factors; ++f) {
            multiply(f * depth, part.data());
            for (uint32_t n = 0; n < width_; ++n)
              sums[n] += static_cast<float>(part[n] * of_a[run][i][f] * of_b[run][n][f]);
          }
        }
        accumulate(sums.data(), &(run == 0 ? memory.cells : memory.second_cells)[band.lane + i][column]);
      }
    }
  }

  void accumulate(const float* sums, uint32_t* cells) const {
    const uint32_t width = width_, kept = accumulates_ ? ~0U : 0;
    const float sign = form_.negates ? -1 : 1, scale = 1.0F / static_cast<float>(1U << input(Shift));
    if (form_.result.is(Scalar::Float32)) {
      for (uint32_t n = 0; n < width; ++n)
        cells[n] = std::bit_cast<uint32_t>(std::bit_cast<float>(cells[n] & kept) * scale + sign * sums[n]);
    } else if (form_.result.is_float()) {
      for (uint32_t n = 0; n < width; ++n)
        cells[n] = float_to_half(half_to_float(cells[n] & kept) * scale + sign * sums[n]);
    } else {
      for (uint32_t n = 0; n < width; ++n) {
        const int64_t sum = static_cast<int32_t>(cells[n] & kept) + static_cast<int64_t>(sums[n]);
        cells[n] = static_cast<uint32_t>(form_.saturates ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
      }
    }
  }

  Warp& warp_;
  const Instruction& instruction_;
  int thread_;
  ProductModifiers modifiers_;
  ProductForm form_;
  uint32_t width_;  // The columns of tensor memory that D takes.
  bool accumulates_;
  TensorRecorder recorder_;
  SharedReader reader_;
};

void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int thread : LanesOf{lanes}) Product(warp, instruction, thread).run();
}

ProductModifiers take_modifiers(Decoder& decoder) {
  using enum ProductKind;
  ProductModifiers modifiers{};
  modifiers.kind = static_cast<ProductKind>(decoder.take_one(
      {"kind::f16", "kind::tf32", "kind::f8f6f4", "kind::i8", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"}));
  modifiers.weight_stationary = decoder.take("ws");
  decoder.take_prefixed("collector::");  // It only saves reading an operand again.
  decoder.require(!modifiers.weight_stationary || (!modifiers.is_scaled() && decoder.program().cta_group == 1));
  if (!modifiers.is_scaled()) return modifiers;
  decoder.require(decoder.take("block_scale"));
  modifiers.blocks_of_16 = modifiers.kind == MxF4NvF4 && decoder.take_any({"block16", "scale_vec::4X"});
  decoder.take_any({"block32", modifiers.kind == MxF8F6F4 ? "scale_vec::1X" : "scale_vec::2X"});
  return modifiers;
}

}  // namespace

void decode_tensor_product(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const auto pad_to = [&](size_t inputs) {
    while (instruction.inputs.size() < inputs) decoder.input_constant(0);
  };
  ProductModifiers modifiers = take_modifiers(decoder);
  decoder.address();
  modifiers.a_in_tensor_memory = decoder.peek().kind == ptx::Argument::Kind::Address;
  modifiers.a_in_tensor_memory ? static_cast<void>(decoder.address()) : decoder.input(kB64);
  decoder.input(kB64);
  decoder.input();
  for (int side = 0; modifiers.is_scaled() && side < 2; ++side) decoder.address();
  pad_to(DisabledLanes);
  if (decoder.peek().kind == ptx::Argument::Kind::Vector) decoder.inputs(size_t{4} * decoder.program().cta_group, kB32);
  pad_to(Accumulates);
  decoder.input(Type{Type::Kind::Predicate, 1});
  const int64_t shift = decoder.has_operand() && !modifiers.weight_stationary ? decoder.immediate() : 0;
  decoder.require(shift == 0 || (shift > 0 && shift < 16 && modifiers.kind <= ProductKind::Tf32));
  decoder.input_constant(shift);
  modifiers.weight_stationary&& decoder.has_operand() ? decoder.input(kB64) : decoder.input_constant(0);
  instruction.run = multiply;
  instruction.mode = std::bit_cast<uint32_t>(modifiers);
}

}  // namespace tileweave::sim
