#include <cstring>

#include "sim/check/report.h"
#include "sim/ops/lanewise.h"
#include "sim/ops/matrix.h"
#include "sim/ops/small_floats.h"

/// sm_120's `mma.sync` with a `.kind`: floats of 8, 6 or 4 bits, with or without block scales.
///
/// Inputs: four registers of A, two of B and four of C; then for A and again for B, the factors, their first byte and
/// which threads supply them. `count` is the depth.
namespace tileweave::sim {
namespace {

constexpr size_t kFirstOfB = 4, kFirstOfC = 6, kFactorsOfA = 10, kFactorsOfB = 13;
constexpr std::array<SmallFloat, 3> kSmallFloats{kE2M1, kE2M3, kE3M2};

/// `Instruction::mode`.
struct Form {
  std::array<uint8_t, 2> types;  // Of A and B: an index of `kSmallFloats`, or after those e4m3 and e5m2.
  uint8_t factors;               // Of each row; 0 without block scales.
  bool factors_are_powers;
};

/// Element `k` of a row of A or a column of B, whose 32 bytes lie in two registers of four threads.
float element(const Warp& warp, const Operand& low, const Operand& high, uint32_t row, uint32_t k, uint32_t depth,
              uint8_t type) {
  const uint32_t half = depth / 2;
  const auto* bytes = reinterpret_cast<const uint8_t*>(&warp.source(k < half ? low : high)->lane[size_t{4} * row]);
  if (depth == 64) return kE2M1.decode_packed(bytes, k % half);
  if (type < kSmallFloats.size()) return kSmallFloats[type].decode_byte(bytes[k % half]);
  const Scalar format = type == kSmallFloats.size() ? Scalar::Float8E4M3FN : Scalar::Float8E5M2;
  return static_cast<float>(decode_float(format, bytes[k % half]));
}

void multiply(Warp& warp, const Instruction& instruction, Mask lanes) {
  require_whole_warp(warp, lanes);
  const auto form = std::bit_cast<Form>(instruction.mode);
  const std::vector<Operand>& inputs = instruction.inputs;
  const uint32_t depth = instruction.count;
  // `threads` of each four hold the factors of an operand.
  const auto factor = [&](size_t first, uint32_t row, uint32_t threads, uint32_t k) {
    if (form.factors == 0) return 1.0;
    const uint32_t byte = warp.get32(inputs[first + 1], 0) & 0xffff,
                   selector = warp.get32(inputs[first + 2], 0) & 0xffff;
    if (byte % form.factors != 0 || byte >= 4 || selector >= 4 / threads)
      fail_at(warp, lanes, "invalid matrix instruction: it selects a byte or a thread that holds no factors");
    const uint32_t word = warp.get32(inputs[first], static_cast<int>(row % 8 * 4 + selector * threads + row / 8));
    return decode_factor(word >> 8 * (byte + k * form.factors / depth), form.factors_are_powers);
  };
  std::array<std::array<double, kMaxMatrixDepth>, kMatrixRows> a;
  std::array<std::array<double, kMaxMatrixDepth>, 8> b;
  for (uint32_t k = 0; k < depth; ++k) {
    for (uint32_t row = 0; row < a.size(); ++row) {
      a[row][k] = element(warp, inputs[row / 8], inputs[row / 8 + 2], row % 8, k, depth, form.types[0]) *
                  factor(kFactorsOfA, row, 2, k);
    }
    for (uint32_t column = 0; column < b.size(); ++column) {
      b[column][k] = element(warp, inputs[kFirstOfB], inputs[kFirstOfB + 1], column, k, depth, form.types[1]) *
                     factor(kFactorsOfB, column, 1, k);
    }
  }
  std::array<Slot, 4> results;
  for (size_t i = 0; i < results.size(); ++i) {
    for (const int lane : LanesOf{lanes}) {
      double sum = read_lane<float>(warp.source(inputs[kFirstOfC + i]), lane);
      for (uint32_t k = 0; k < depth; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      write_lane(&results[i], lane, static_cast<float>(sum));
    }
  }
  for (size_t i = 0; i < results.size(); ++i) *warp.destination(instruction.outputs[i]) = results[i];
}

}  // namespace

bool decode_scaled_mma(Decoder& decoder) {
  if (decoder.opcode() != "mma") return false;
  const auto kind = decoder.take_any({"kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"});
  if (!kind) return false;
  Instruction& instruction = decoder.instruction;
  for (const char* modifier : {"sync", "aligned", "row", "col", "f32", "f32", *kind < 2 ? "m16n8k32" : "m16n8k64"})
    decoder.require(decoder.take(modifier));
  instruction.count = *kind < 2 ? 32 : 64;
  Form form{};
  for (uint8_t& type : form.types) {
    type = decoder.take_one({"e2m1", "e2m3", "e3m2", "e4m3", "e5m2"});
    decoder.require(*kind < 2 || type == 0);
  }
  decoder.outputs(4);
  decoder.inputs(4, kB32);
  decoder.inputs(2, kB32);
  decoder.inputs(4, Type{Type::Kind::Float});
  if (*kind > 0) {
    decoder.require(decoder.take("block_scale"));
    form.factors = *kind == 3 && decoder.take("scale_vec::4X") ? 4 : instruction.count / 32;
    decoder.take(form.factors == 1 ? "scale_vec::1X" : "scale_vec::2X");
    form.factors_are_powers = decoder.take_one({"ue8m0", "ue4m3"}) == 0;
    for (int side = 0; side < 2; ++side) {
      decoder.input();
      decoder.inputs(2, kB32);
    }
  }
  instruction.run = multiply;
  instruction.pure = true;
  instruction.convergence = Convergence::WholeWarp;
  instruction.mode = std::bit_cast<uint32_t>(form);
  return true;
}

}  // namespace tileweave::sim
