#include <cmath>

#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

// Flags in `Instruction::mode`.
constexpr uint32_t kToInteger = 1, kFinite = 2;

uint64_t largest(Type type) { return ~uint64_t{0} >> (64 - type.bits + (type.is_signed() ? 1 : 0)); }
uint64_t smallest(Type type) { return type.is_signed() ? ~largest(type) : 0; }

uint64_t clamp_integer(Type to, uint64_t value, bool negative) {
  if (!negative) return std::min(value, largest(to));
  return to.is_signed() ? std::max(value, smallest(to)) : 0;
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::TowardZero: return std::trunc(value);
    case Rounding::Up: return std::ceil(value);
    case Rounding::Down: return std::floor(value);
    default: return std::nearbyint(value);
  }
}

uint64_t integer_to_integer(const Instruction& instruction, const InputBits& in) {
  const Type to = instruction.type, from = instruction.source_type;
  const uint64_t value = extend(in[0], from.bits, from.is_signed());
  if (instruction.saturate) return clamp_integer(to, value, from.is_signed() && static_cast<int64_t>(value) < 0);
  return extend(value, to.bits, to.is_signed());
}

uint64_t integer_to_float(const Instruction& instruction, const InputBits& in) {
  const Type from = instruction.source_type;
  const uint64_t value = extend(in[0], from.bits, from.is_signed());
  const bool negative = from.is_signed() && static_cast<int64_t>(value) < 0;
  uint64_t magnitude = negative ? 0 - value : value;
  if (instruction.type.bits == 64) {
    const HostRounding mode(instruction.rounding);
    const volatile uint64_t input = value;
    const volatile double result =
        negative ? static_cast<double>(static_cast<int64_t>(input)) : static_cast<double>(input);
    return std::bit_cast<uint64_t>(value == 0 ? 0.0 : double{result});
  }
  // Folding the bits that a double cannot hold into one that it can avoids rounding twice.
  if (magnitude >> 53 != 0 && (magnitude & 0x7ff) != 0) magnitude = (magnitude & ~uint64_t{0x7ff}) | 0x800;
  const auto exact = static_cast<double>(magnitude);
  return write_float(instruction.type, negative ? -exact : exact, result_modifiers(instruction));
}

double float_input(const Instruction& instruction, uint64_t bits, int element) {
  const Type from = instruction.source_type;
  const double value = read_float(from, bits, element, instruction.flush_subnormals && from.is(Scalar::Float32));
  return (instruction.mode & kToInteger) != 0 ? round_to_integer(value, instruction.rounding) : value;
}

uint64_t float_to_integer(const Instruction& instruction, const InputBits& in) {
  const Type to = instruction.type;
  const double value = float_input(instruction, in[0], 0);
  if (std::isnan(value)) {
    const bool is_wide = to.bits == 64 || instruction.source_type.bits == 64;
    return is_wide ? extend(uint64_t{1} << (to.bits - 1), to.bits, to.is_signed()) : 0;
  }
  if (value >= 0x1p64) return largest(to);
  if (value <= -0x1p63) return smallest(to);
  return clamp_integer(to, value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value), value < 0);
}

uint64_t float_to_float(const Instruction& instruction, const InputBits& in) {
  const Type to = instruction.type;
  FloatResult modifiers = result_modifiers(instruction);
  modifiers.flush = modifiers.flush && to.is(Scalar::Float32);
  modifiers.finite = (instruction.mode & kFinite) != 0;
  const bool from_two = instruction.inputs.size() == 2;  // Then the first goes to the upper half.
  uint64_t result = 0;
  for (int element = 0; element < to.count; ++element) {
    const double value =
        from_two ? float_input(instruction, in[1 - element], 0) : float_input(instruction, in[0], element);
    result |= write_float(to, value, modifiers) << (element * to.element_bits());
  }
  return result;
}

uint64_t pack_saturating(const Instruction& instruction, const InputBits& in) {
  const Type to = instruction.type;
  const auto narrow = [&](uint64_t bits) {
    return extend(clamp_integer(to, extend(bits, 32, true), static_cast<int32_t>(bits) < 0), to.bits, false);
  };
  return (in[2] << to.bits | narrow(in[0])) << to.bits | narrow(in[1]);
}

/// The common conversions, where no modifier but the default rounding applies.
Handler fast_handler(Type to, Type from) {
  if (from.is(Scalar::Float32) && to.is(Scalar::Float16)) {
    if (to.count == 1) return lanewise([](float a) { return float_to_half(a); });
    return lanewise([](float a, float b) { return float_to_half(a) << 16 | float_to_half(b); });
  }
  if (from.is(Scalar::Float32) && to.is(Scalar::BFloat16)) {
    if (to.count == 1) return lanewise([](float a) { return float_to_bfloat(a); });
    return lanewise([](float a, float b) { return float_to_bfloat(a) << 16 | float_to_bfloat(b); });
  }
  if (to.is(Scalar::Float32)) {
    if (from.is(Scalar::Float16)) return lanewise([](uint32_t a) { return half_to_float(a); });
    if (from.is(Scalar::BFloat16)) return lanewise([](uint32_t a) { return a << 16; });
    if (from.is_signed() && from.bits == 32) return lanewise([](int32_t a) { return static_cast<float>(a); });
  }
  if (to.is_float() || from.is_float() || to.bits < 32 || from.bits < 32) return nullptr;
  if (to.bits == 32) return lanewise([](uint32_t a) { return a; });
  if (from.bits == 64) return nullptr;
  return from.is_signed() ? lanewise([](int32_t a) { return int64_t{a}; })
                          : lanewise([](uint32_t a) { return uint64_t{a}; });
}

void decode_pack(Decoder& decoder) {
  decoder.require(decoder.take("sat") && decoder.take("s32"));
  const Type to = decoder.instruction.type = decoder.take_type();
  decoder.require(to.bits <= 16 && !to.is_float());
  decoder.compute(each_lane<pack_saturating>, {kB32, kB32});
  if (decoder.take("b32")) decoder.input();
}

}  // namespace

bool decode_convert(Decoder& decoder) {
  if (decoder.opcode() != "cvt") return false;
  if (decoder.take("pack")) {
    decode_pack(decoder);
    return true;
  }
  Instruction& instruction = decoder.instruction;
  const Type to = instruction.type = decoder.take_type(), from = instruction.source_type = decoder.take_type();
  decoder.require(to.bits >= 8 && from.bits >= 8 && from.count <= to.count);
  decoder.take_float_modifiers();
  if (const auto rounding = decoder.take_any({"rni", "rzi", "rpi", "rmi"})) {
    using enum Rounding;
    instruction.rounding = std::array{NearestEven, TowardZero, Up, Down}[*rounding];
    instruction.mode |= kToInteger;
  }
  if (decoder.take("satfinite")) instruction.mode |= kFinite;

  const Handler general = from.is_float()
                              ? (to.is_float() ? each_lane<float_to_float> : each_lane<float_to_integer>)
                              : (to.is_float() ? each_lane<integer_to_float> : each_lane<integer_to_integer>);
  decoder.compute(general, {from});
  if (to.count == 2 && from.count == 1) decoder.input(from);
  const bool is_plain = instruction.mode == 0 && instruction.rounding == Rounding::NearestEven &&
                        !instruction.saturate && !instruction.relu && !instruction.flush_subnormals &&
                        instruction.outputs[0].wide == (to.bits == 64);
  if (const Handler fast = is_plain ? fast_handler(to, from) : nullptr) instruction.run = fast;
  return true;
}

}  // namespace tileweave::sim
