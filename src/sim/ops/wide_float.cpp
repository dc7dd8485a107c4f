#include <cmath>

#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"

/// Blackwell's float32 instructions that do the work of two: `.f32x2`, and `min` and `max` of three values.
namespace tileweave::sim {
namespace {

enum class Operation : uint8_t { Add, Subtract, Multiply, MultiplyAdd };

// Flags in the `Instruction::mode` of an extremum.
constexpr uint32_t kMinimum = 1, kPropagatesNan = 2, kMagnitudes = 4;

constexpr Type kSingle{Type::Kind::Float};
constexpr uint32_t kNan = 0x7fffffff;

float flushed(const Instruction& instruction, float value) {
  return instruction.flush_subnormals && std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

float read(const Instruction& instruction, uint64_t bits) {
  return flushed(instruction, std::bit_cast<float>(static_cast<uint32_t>(bits)));
}

uint64_t on_both_halves(const Instruction& instruction, const InputBits& in) {
  const auto operation = static_cast<Operation>(instruction.mode);
  const HostRounding rounding(instruction.rounding);
  uint64_t pair = 0;
  for (const int shift : {0, 32}) {
    // Volatile keeps the arithmetic between the changes of mode.
    const volatile float a = read(instruction, in[0] >> shift), b = read(instruction, in[1] >> shift),
                         c = read(instruction, in[2] >> shift);
    const volatile float result = operation == Operation::Add        ? a + b
                                  : operation == Operation::Subtract ? a - b
                                  : operation == Operation::Multiply ? a * b
                                                                     : std::fma(a, b, c);
    pair |= uint64_t{std::isnan(result) ? kNan : std::bit_cast<uint32_t>(flushed(instruction, result))} << shift;
  }
  return pair;
}

uint64_t extremum_of_three(const Instruction& instruction, const InputBits& in) {
  const float sign = (instruction.mode & kMinimum) != 0 ? -1 : 1;
  float best = std::nanf("");
  for (size_t i = 0; i < 3; ++i) {
    const float input = read(instruction, in[i]);
    const float value = sign * ((instruction.mode & kMagnitudes) != 0 ? std::fabs(input) : input);
    if (std::isnan(value) && (instruction.mode & kPropagatesNan) != 0) return kNan;
    if (std::isnan(best) || value > best || (value == best && std::signbit(best))) best = value;
  }
  return std::isnan(best) ? kNan : std::bit_cast<uint32_t>(sign * best);
}

}  // namespace

bool decode_wide_float(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  if ((opcode == "min" || opcode == "max") && decoder.operands_left() == 4 && decoder.take("f32")) {
    instruction.flush_subnormals = decoder.take("ftz");
    instruction.mode = (opcode == "min" ? kMinimum : 0) | (decoder.take("NaN") ? kPropagatesNan : 0) |
                       (decoder.take("abs") ? kMagnitudes : 0);
    decoder.compute(each_lane<extremum_of_three>, {kSingle, kSingle, kSingle});
    return true;
  }
  constexpr std::array<std::string_view, 4> kOpcodes{"add", "sub", "mul", "fma"};
  const auto position = std::ranges::find(kOpcodes, opcode) - kOpcodes.begin();
  if (position == std::ssize(kOpcodes) || !decoder.take("f32x2")) return false;
  instruction.mode = position;
  decoder.take_float_modifiers();
  decoder.require(!instruction.saturate && !instruction.relu);
  decoder.compute(each_lane<on_both_halves>, {kB64, kB64});
  if (opcode == "fma") decoder.input(kB64);
  return true;
}

}  // namespace tileweave::sim
