#include <algorithm>
#include <cmath>
#include <limits>

#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

enum class Operation : uint8_t {
  Add,
  Subtract,
  Multiply,
  MultiplyAdd,
  Divide,
  Reciprocal,
  SquareRoot,
  ReciprocalSquareRoot,
  Exp2,
  Log2,
  Sine,
  Cosine,
  Tanh,
  Minimum,
  Maximum,
  Absolute,
  Negate,
};

// Flags in `Instruction::count`.
constexpr uint32_t kPropagatesNan = 1, kXorSign = 2, kApproximate = 4;

struct Opcode {
  std::string_view name;
  Operation operation;
  int inputs;
};

constexpr Opcode kOpcodes[] = {
    {"add", Operation::Add, 2},
    {"sub", Operation::Subtract, 2},
    {"mul", Operation::Multiply, 2},
    {"fma", Operation::MultiplyAdd, 3},
    {"mad", Operation::MultiplyAdd, 3},
    {"div", Operation::Divide, 2},
    {"rcp", Operation::Reciprocal, 1},
    {"sqrt", Operation::SquareRoot, 1},
    {"rsqrt", Operation::ReciprocalSquareRoot, 1},
    {"ex2", Operation::Exp2, 1},
    {"lg2", Operation::Log2, 1},
    {"sin", Operation::Sine, 1},
    {"cos", Operation::Cosine, 1},
    {"tanh", Operation::Tanh, 1},
    {"min", Operation::Minimum, 2},
    {"max", Operation::Maximum, 2},
    {"abs", Operation::Absolute, 1},
    {"neg", Operation::Negate, 1},
};

template <class T>
T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

template <class T>
T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

/// `a * b + c` for inputs of at most 24 bits, with the last bit set if it is inexact. Rounding that to a narrower type,
/// in any direction, gives what rounding the exact result would.
double multiply_add_to_odd(double a, double b, double c, Rounding rounding) {
  const double product = a * b, sum = product + c;
  if (sum == 0 && rounding == Rounding::Down) return -(-product - c);
  const double from_c = sum - product, error = (product - (sum - from_c)) + (c - from_c);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<uint64_t>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error * std::numeric_limits<double>::infinity());
}

double rounded_double(Operation operation, Rounding rounding, double x, double y, double z) {
  const HostRounding mode(rounding);
  const volatile double a = x, b = y, c = z;  // Volatile keeps the arithmetic between the changes of mode.
  const volatile double result = operation == Operation::Add           ? a + b
                                 : operation == Operation::Subtract    ? a - b
                                 : operation == Operation::Multiply    ? a * b
                                 : operation == Operation::MultiplyAdd ? std::fma(a, b, c)
                                 : operation == Operation::Divide      ? a / b
                                 : operation == Operation::Reciprocal  ? 1 / a
                                                                       : std::sqrt(a);
  return result;
}

double extremum(const Instruction& instruction, double a, double b) {
  if ((instruction.count & kPropagatesNan) != 0 && std::isunordered(a, b)) return std::nan("");
  const auto pick = static_cast<Operation>(instruction.mode) == Operation::Minimum ? minimum<double> : maximum<double>;
  if ((instruction.count & kXorSign) == 0) return pick(a, b);
  return std::copysign(pick(std::fabs(a), std::fabs(b)), std::signbit(a) != std::signbit(b) ? -1.0 : 1.0);
}

double evaluate(const Instruction& instruction, double a, double b, double c) {
  const auto operation = static_cast<Operation>(instruction.mode);
  const Rounding rounding = instruction.rounding;
  if (instruction.type.bits == 64 && operation <= Operation::SquareRoot)
    return rounded_double(operation, rounding, a, b, c);
  switch (operation) {
    case Operation::Add: return multiply_add_to_odd(a, 1, b, rounding);
    case Operation::Subtract: return multiply_add_to_odd(a, 1, -b, rounding);
    case Operation::Multiply: return a * b;
    case Operation::MultiplyAdd: return multiply_add_to_odd(a, b, c, rounding);
    case Operation::Divide:
      // The approximate form multiplies by a reciprocal, which underflows.
      return (instruction.count & kApproximate) != 0 && std::fabs(b) > 0x1p126 ? a * std::copysign(0.0, b) : a / b;
    case Operation::Reciprocal: return 1 / a;
    case Operation::SquareRoot: return std::sqrt(a);
    case Operation::ReciprocalSquareRoot: return 1 / std::sqrt(a);
    case Operation::Exp2: return std::exp2(a);
    case Operation::Log2: return std::log2(a);
    case Operation::Sine: return std::sin(a);
    case Operation::Cosine: return std::cos(a);
    case Operation::Tanh: return std::tanh(a);
    case Operation::Minimum:
    case Operation::Maximum: return extremum(instruction, a, b);
    case Operation::Absolute: return std::fabs(a);
    case Operation::Negate: return -a;
  }
  return a;
}

uint64_t any_operation(const Instruction& instruction, const InputBits& in) {
  const Type type = instruction.type;
  uint64_t result = 0;
  for (int element = 0; element < type.count; ++element) {
    const auto input = [&](int i) { return read_float(type, in[i], element, instruction.flush_subnormals); };
    const double value = evaluate(instruction, input(0), input(1), input(2));
    result |= write_float(type, value, result_modifiers(instruction)) << (element * type.element_bits());
  }
  return result;
}

uint64_t copy_sign(const Instruction& instruction, const InputBits& in) {
  const uint64_t sign = uint64_t{1} << (instruction.type.bits - 1);
  return (in[0] & sign) | (in[1] & ~sign);
}

uint64_t test_property(const Instruction& instruction, const InputBits& in) {
  const double value = read_float(instruction.type, in[0]);
  const bool subnormal = value != 0 && read_float(instruction.type, in[0], 0, true) == 0;
  const std::array answers{std::isfinite(value),
                           std::isinf(value),
                           !std::isnan(value),
                           std::isnan(value),
                           std::isfinite(value) && !subnormal,
                           subnormal};
  return answers[instruction.mode] ? 1 : 0;
}

template <bool kFlush>
float flush(float value) {
  return kFlush && std::fabs(value) < 0x1p-126F ? std::copysign(0.0F, value) : value;
}

template <bool kFlush>
TW_SIM_MULTIVERSION void multiply_add_single(Warp& warp, const Instruction& instruction, Mask lanes) {
  constexpr auto f = flush<kFlush>;
  const Slot *a = warp.source(instruction.inputs[0]), *b = warp.source(instruction.inputs[1]),
             *c = warp.source(instruction.inputs[2]);
  Slot result;
  for (int i = 0; i < kWarpSize; ++i) {
    write_lane(&result, i,
               f(std::fma(f(read_lane<float>(a, i)), f(read_lane<float>(b, i)), f(read_lane<float>(c, i)))));
  }
  copy_lanes(*warp.destination(instruction.outputs[0]), result, lanes);
}

/// The handlers for `.f32`, rounded to nearest, which is most of what kernels compute.
template <bool kFlush>
Handler single_precision_handler(Operation operation) {
  static constexpr auto f = flush<kFlush>;
  switch (operation) {
    case Operation::Add: return lanewise([](float a, float b) { return f(f(a) + f(b)); });
    case Operation::Subtract: return lanewise([](float a, float b) { return f(f(a) - f(b)); });
    case Operation::Multiply: return lanewise([](float a, float b) { return f(f(a) * f(b)); });
    case Operation::MultiplyAdd:
      return [](Warp& w, const Instruction& i, Mask m) { multiply_add_single<kFlush>(w, i, m); };
    case Operation::Divide: return lanewise([](float a, float b) { return f(f(a) / f(b)); });
    case Operation::Exp2: return lanewise([](float a) { return f(std::exp2(f(a))); });
    case Operation::Minimum: return lanewise([](float a, float b) { return minimum(f(a), f(b)); });
    case Operation::Maximum: return lanewise([](float a, float b) { return maximum(f(a), f(b)); });
    case Operation::Absolute: return lanewise([](float a) { return std::fabs(f(a)); });
    case Operation::Negate: return lanewise([](float a) { return -f(a); });
    default: return each_lane<any_operation>;
  }
}

}  // namespace

bool decode_floating(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.type;
  if (decoder.opcode() == "copysign") {
    decoder.compute(each_lane<copy_sign>, {type, type});
    return true;
  }
  if (decoder.opcode() == "testp") {
    instruction.mode = decoder.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
    decoder.compute(each_lane<test_property>, {type});
    return true;
  }
  const auto* opcode = std::ranges::find(kOpcodes, decoder.opcode(), &Opcode::name);
  if (opcode == std::end(kOpcodes)) return false;

  instruction.mode = static_cast<uint32_t>(opcode->operation);
  decoder.take_float_modifiers();
  decoder.take("full");
  if (decoder.take("approx") && opcode->operation == Operation::Divide) instruction.count |= kApproximate;
  if (decoder.take("NaN")) instruction.count |= kPropagatesNan;
  if (decoder.take("xorsign") && decoder.take("abs")) instruction.count |= kXorSign;

  Handler handler = each_lane<any_operation>;
  if (type.is(Scalar::Float32) && instruction.rounding == Rounding::NearestEven && !instruction.saturate &&
      !instruction.relu && instruction.count == 0) {
    handler = instruction.flush_subnormals ? single_precision_handler<true>(opcode->operation)
                                           : single_precision_handler<false>(opcode->operation);
  }
  decoder.compute(handler, {});
  for (int i = 0; i < opcode->inputs; ++i) decoder.input(type);
  return true;
}

}  // namespace tileweave::sim
