#include "sim/ops/matrix.h"

#include <cstring>

#include "sim/check/numbers.h"
#include "sim/check/report.h"
#include "sim/launch.h"
#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"
#include "support/text.h"

namespace tileweave::sim {
namespace {

using Eight = float __attribute__((vector_size(32)));

/// The product's columns `8 * block` to `8 * block + 7`, for each of its rows.
using ColumnBlock = std::array<std::array<float, 8>, kMatrixRows>;

TW_SIM_MULTIVERSION void multiply(const MatrixProduct& product, int block, ColumnBlock& result) {
  const int depth = product.depth;
  for (int top = 0; top < kMatrixRows; top += 8) {
    Eight sums[8] = {};
    for (int k = 0; k < depth; ++k) {
      Eight b;
      std::memcpy(&b, &product.b[k * product.columns + 8 * block], sizeof b);
#pragma GCC unroll 8
      for (int row = 0; row < 8; ++row) sums[row] += product.a[(top + row) * depth + k] * b;
    }
    std::memcpy(&result[top], sums, sizeof sums);
  }
}

/// The zeros take no part, so an infinity in B that only they would meet leaves no NaN.
TW_SIM_MULTIVERSION void multiply_sparse(const MatrixProduct& product, int block, ColumnBlock& result) {
  for (int row = 0; row < kMatrixRows; ++row) {
    Eight sum = {};
    for (int i = row * product.depth; i < (row + 1) * product.depth; ++i) {
      Eight b;
      std::memcpy(&b, &product.b[product.b_rows[i] * product.columns + 8 * block], sizeof b);
      sum += product.a[i] * b;
    }
    std::memcpy(&result[row], &sum, sizeof sum);
  }
}

/// What is wrong with the two positions of a group; empty if nothing is.
std::string_view fault_of_group(Type type, uint32_t first, uint32_t second, bool ordered) {
  if (type.bits == 32) return first % 2 == 0 && second == first + 1 ? "" : "a tf32 group takes 0b0100 or 0b1110";
  if (first == second) return "they must differ";
  return ordered && first > second ? "they must ascend" : "";
}

template <class Element, class Convert>
[[gnu::always_inline]] inline void convert_all(const uint8_t* packed, float* values, int count,
                                               const Convert& convert) {
  for (int first = 0; first < count; first += 32) {
    std::array<Element, 32> elements;
    std::memcpy(elements.data(), packed + first * sizeof(Element), sizeof elements);
    for (int i = 0; i < 32; ++i) values[first + i] = convert(elements[i]);
  }
}

TW_SIM_MULTIVERSION void decode_halves(const uint8_t* packed, float* values, int count) {
  convert_all<uint16_t>(packed, values, count, [](uint16_t bits) { return half_to_float(bits); });
}

const std::array<float, 256>& e4m3_values() {
  static const auto values = [] {
    std::array<float, 256> table{};
    for (size_t bits = 0; bits < table.size(); ++bits)
      table[bits] = static_cast<float>(decode_float(Scalar::Float8E4M3FN, bits));
    return table;
  }();
  return values;
}

uint32_t accumulate_integer(const Instruction& instruction, uint32_t c, float product) {
  const int64_t sum = int64_t{static_cast<int32_t>(c)} + static_cast<int64_t>(product);
  return static_cast<uint32_t>(instruction.saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX) : sum);
}

}  // namespace

void require_whole_warp(const Warp& warp, Mask lanes) {
  if (lanes != kAllLanes) fail_at(warp, lanes, "invalid matrix instruction: all 32 threads of a warp must execute it");
}

void decode_elements(Type type, const uint8_t* packed, float* values, int count) {
  if (type.is(Scalar::Float16)) {
    decode_halves(packed, values, count);
  } else if (type.is(Scalar::BFloat16)) {
    convert_all<uint16_t>(packed, values, count, [](uint16_t bits) { return bfloat_to_float(bits); });
  } else if (type.is(Scalar::TFloat32)) {
    convert_all<uint32_t>(packed, values, count, [](uint32_t bits) { return std::bit_cast<float>(bits & 0xffffe000); });
  } else if (type.is(Scalar::Float8E5M2)) {
    convert_all<uint8_t>(packed, values, count, [](uint8_t bits) { return half_to_float(uint32_t{bits} << 8); });
  } else if (type.is_float()) {
    convert_all<uint8_t>(packed, values, count, [&table = e4m3_values()](uint8_t bits) { return table[bits]; });
  } else {
    for (int i = 0; i < count; ++i) {
      const uint64_t bits = packed[i * type.bits / 8] >> (i * type.bits % 8);
      values[i] = static_cast<float>(static_cast<int64_t>(extend(bits, type.bits, type.is_signed())));
    }
  }
}

void read_a_fragment(const Warp& warp, Type type, std::span<const Operand> fragment, MatrixProduct& product) {
  // Four lanes hold 16 bytes of a row. Odd registers hold the lower 8 rows, and later pairs the later bytes.
  std::array<uint8_t, size_t{kMatrixRows} * 32> packed{};
  const size_t row_bytes = product.depth * type.bits / 8;
  for (size_t i = 0; i < fragment.size(); ++i) {
    for (size_t row = 0; row < 8; ++row) {
      std::memcpy(&packed[(row + i % 2 * 8) * row_bytes + i / 2 * 16], &warp.source(fragment[i])->lane[4 * row], 16);
    }
  }
  decode_elements(type, packed.data(), product.a.data(), kMatrixRows * product.depth);
}

void read_metadata(const Warp& warp, Type type, const Operand& metadata, Sparsity sparsity, MatrixProduct& product) {
  const int kept = type.bits == 32 ? 1 : 2;  // Of each group.
  const auto first_lane = static_cast<int>(sparsity.selector * metadata_lanes(type, product.depth * type.bytes()));
  product.sparse = true;
  for (int row = 0; row < kMatrixRows; ++row) {
    for (int group = 0; group < product.depth / kept; ++group) {
      // With 8-bit elements a lane has eight groups of one row. Otherwise it has four of each of two rows.
      const int lane = row % 8 * 4 + first_lane + (type.bits == 8 ? row / 8 + group / 8 * 2 : group / 4);
      const int nibble = type.bits == 8 ? group % 8 : row / 8 * 4 + group % 4;
      const auto bits = static_cast<uint32_t>(warp.get(metadata, lane) >> 4 * nibble);
      const std::array<uint32_t, 2> quarters{bits & 3, bits >> 2 & 3};
      if (const std::string_view fault = fault_of_group(type, quarters[0], quarters[1], sparsity.ordered);
          !fault.empty()) {
        fail_at(warp, lane_bit(lane),
                format("invalid sparse metadata: a group has the positions {} and {}, but {}", quarters[0], quarters[1],
                       fault));
      }
      for (int slot = 0; slot < kept; ++slot)
        product.b_rows[row * product.depth + group * kept + slot] =
            static_cast<uint8_t>((4 * group + quarters[slot]) * kept / 2);
    }
  }
}

void multiply_accumulate(Warp& warp, const Instruction& instruction, const MatrixProduct& product,
                         std::span<const Operand> c) {
  if (warp.launch.options.check_nans) check_product_for_nans(warp, instruction, product, c);
  static constexpr Slot kZero{};
  const Type type = instruction.type;
  const auto addend = [&](int index) { return c.empty() ? kZero : *warp.source(c[index]); };
  ColumnBlock sums;
  for (int block = 0; block < product.columns / 8; ++block) {
    product.sparse ? multiply_sparse(product, block, sums) : multiply(product, block, sums);
    for (int half = 0; half < 2; ++half) {
      // Lane l holds the columns 2 * (l % 4) and the next of row l / 4: elements 2l and 2l + 1 of these 8 rows.
      std::array<float, size_t{2} * kWarpSize> values;
      std::memcpy(values.data(), &sums[size_t{8} * half], sizeof values);
      if (type.is(Scalar::Float16)) {
        Slot pairs = addend(2 * block + half);
        for (size_t lane = 0; lane < kWarpSize; ++lane) {
          pairs.lane[lane] = float_to_half(half_to_float(pairs.lane[lane]) + values[2 * lane]) |
                             float_to_half(half_to_float(pairs.lane[lane] >> 16) + values[2 * lane + 1]) << 16;
        }
        *warp.destination(instruction.outputs[2 * block + half]) = pairs;
        continue;
      }
      const int index = 4 * block + 2 * half;
      Slot even = addend(index), odd = addend(index + 1);
      if (type.is_float()) {
        for (int lane = 0; lane < kWarpSize; ++lane) {
          write_lane(&even, lane, read_lane<float>(&even, lane) + values[size_t{2} * lane]);
          write_lane(&odd, lane, read_lane<float>(&odd, lane) + values[size_t{2} * lane + 1]);
        }
      } else {
        for (size_t lane = 0; lane < kWarpSize; ++lane) {
          even.lane[lane] = accumulate_integer(instruction, even.lane[lane], values[2 * lane]);
          odd.lane[lane] = accumulate_integer(instruction, odd.lane[lane], values[2 * lane + 1]);
        }
      }
      *warp.destination(instruction.outputs[index]) = even;
      *warp.destination(instruction.outputs[index + 1]) = odd;
    }
  }
}

}  // namespace tileweave::sim
