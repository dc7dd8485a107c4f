#include <algorithm>

#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using UInt128 = unsigned __int128;

enum class Part : uint8_t { Low, High, Wide };

// Flags in `Instruction::count`.
constexpr uint32_t kCarryIn = 1, kCarryOut = 2, kSubtracts = 4, kMultiplies = 8;

Int128 value_of(Type type, uint64_t bits) {
  const uint64_t extended = extend(bits, type.bits, type.is_signed());
  return type.is_signed() ? Int128{static_cast<int64_t>(extended)} : Int128{extended};
}

uint64_t product_part(const Instruction& instruction, uint64_t a, uint64_t b) {
  const Type type = instruction.source_type;
  const UInt128 product = static_cast<UInt128>(value_of(type, a)) * static_cast<UInt128>(value_of(type, b));
  if (static_cast<Part>(instruction.mode) != Part::High) return static_cast<uint64_t>(product);
  return static_cast<uint64_t>(product >> (type.bits == 24 ? 16 : type.bits));
}

uint64_t multiply_add(const Instruction& instruction, const InputBits& in) {
  return product_part(instruction, in[0], in[1]) + in[2];
}

uint64_t add_saturating(const Instruction& instruction, const InputBits& in) {
  const int64_t a = static_cast<int32_t>(in[0]), b = static_cast<int32_t>(in[1]);
  return std::clamp<int64_t>((instruction.count & kSubtracts) != 0 ? a - b : a + b, INT32_MIN, INT32_MAX);
}

void add_with_carry(Warp& warp, const Instruction& instruction, Mask lanes) {
  const int bits = instruction.type.bits;
  const uint32_t flags = instruction.count;
  for (const int lane : LanesOf{lanes}) {
    const auto input = [&](int i) { return extend(warp.get(instruction.inputs[i], lane), bits, false); };
    const bool multiplies = (flags & kMultiplies) != 0;
    const UInt128 a = multiplies ? extend(product_part(instruction, input(0), input(1)), bits, false) : input(0);
    const UInt128 b = UInt128{input(multiplies ? 2 : 1)} +
                      ((flags & kCarryIn) != 0 ? warp.get32(instruction.inputs.back(), lane) & 1 : 0);
    const UInt128 result = (flags & kSubtracts) != 0 ? a - b : a + b;
    warp.put(instruction.outputs[0], lane, static_cast<uint64_t>(result));
    if ((flags & kCarryOut) != 0) warp.put(instruction.outputs[1], lane, static_cast<uint64_t>(result >> bits) & 1);
  }
}

uint64_t sum_of_difference(const Instruction& instruction, const InputBits& in) {
  const Int128 difference = value_of(instruction.type, in[0]) - value_of(instruction.type, in[1]);
  return in[2] + static_cast<uint64_t>(difference < 0 ? -difference : difference);
}

/// `dp4a` and `dp2a`: `count` products, with bytes of b from byte `mode` on.
uint64_t dot_product(const Instruction& instruction, const InputBits& in) {
  const int width = 32 / static_cast<int>(instruction.count);
  uint64_t sum = in[2];
  for (uint32_t i = 0; i < instruction.count; ++i) {
    sum += extend(in[0] >> (i * width), width, instruction.type.is_signed()) *
           extend(in[1] >> ((instruction.mode + i) * 8), 8, instruction.second_type.is_signed());
  }
  return sum;
}

// Division by zero is unspecified, but no fault. These give what the hardware does.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? static_cast<T>(0 - static_cast<uint64_t>(a)) : a / b;
}

template <class T>
T remainder(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;
}

Handler multiply_handler(const Instruction& instruction) {
  const Type type = instruction.source_type;
  const auto part = static_cast<Part>(instruction.mode);
  if (part == Part::Low && type.bits != 24) {
    return by_width(type, []<class T>(T) { return lanewise([](T a, T b, T c) -> T { return a * b + c; }); });
  }
  if (part != Part::Wide || type.bits != 32) return each_lane<multiply_add>;
  if (type.is_signed()) return lanewise([](int32_t a, int32_t b, uint64_t c) { return int64_t{a} * b + c; });
  return lanewise([](uint32_t a, uint32_t b, uint64_t c) { return uint64_t{a} * b + c; });
}

void compute_with_carry(Decoder& decoder, std::initializer_list<Type> inputs) {
  decoder.compute(add_with_carry, inputs);
  if ((decoder.instruction.count & kCarryIn) != 0) decoder.instruction.inputs.push_back(decoder.carry_flag());
  if ((decoder.instruction.count & kCarryOut) != 0) decoder.instruction.outputs.push_back(decoder.carry_flag());
}

void decode_multiply(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  const Type type = instruction.source_type = instruction.type;
  if (opcode.ends_with("24")) instruction.source_type.bits = 24;
  instruction.mode = decoder.take_one({"lo", "hi", "wide"});
  instruction.count = kMultiplies | (opcode == "madc" ? kCarryIn : 0) | (decoder.take("cc") ? kCarryOut : 0);
  if (instruction.count != kMultiplies) return compute_with_carry(decoder, {type, type, type});
  decoder.compute(multiply_handler(instruction), {type, type});
  if (opcode.starts_with("mad")) {
    decoder.input(type);
  } else {
    decoder.input_constant(0);
  }
}

void decode_add(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const Type type = instruction.type;
  const bool subtracts = decoder.opcode().starts_with("sub");
  instruction.count = (subtracts ? kSubtracts : 0) | (decoder.opcode().ends_with('c') ? kCarryIn : 0) |
                      (decoder.take("cc") ? kCarryOut : 0);
  if ((instruction.count & ~kSubtracts) != 0) return compute_with_carry(decoder, {type, type});
  if (decoder.take("sat")) return decoder.compute(each_lane<add_saturating>, {type, type});
  const auto choose = [&]<class T>(T) {
    return subtracts ? lanewise([](T a, T b) -> T { return a - b; }) : lanewise([](T a, T b) -> T { return a + b; });
  };
  decoder.compute(by_width(type, choose), {type, type});
}

Handler binary_handler(std::string_view opcode, Type type) {
  return by_integer_type(type, [&]<class T>(T) -> Handler {
    if (opcode == "div") return lanewise([](T a, T b) { return quotient(a, b); });
    if (opcode == "rem") return lanewise([](T a, T b) { return remainder(a, b); });
    if (opcode == "min") return lanewise([](T a, T b) -> T { return a < b ? a : b; });
    if (opcode == "max") return lanewise([](T a, T b) -> T { return a > b ? a : b; });
    return nullptr;
  });
}

uint64_t absolute(const Instruction& instruction, const InputBits& in) {
  const Int128 value = value_of(instruction.type, in[0]);
  return static_cast<uint64_t>(value < 0 ? -value : value);
}

}  // namespace

bool decode_integer(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  const Type type = instruction.type;
  if (opcode == "add" || opcode == "sub" || opcode == "addc" || opcode == "subc") {
    decode_add(decoder);
  } else if (opcode == "mul" || opcode == "mad" || opcode == "madc" || opcode == "mul24" || opcode == "mad24") {
    decode_multiply(decoder);
  } else if (opcode == "neg") {
    decoder.compute(by_width(type, []<class T>(T) { return lanewise([](T a) -> T { return 0 - a; }); }), {type});
  } else if (opcode == "abs") {
    decoder.compute(each_lane<absolute>, {type});
  } else if (opcode == "sad") {
    decoder.compute(each_lane<sum_of_difference>, {type, type, type});
  } else if (opcode == "dp4a" || opcode == "dp2a") {
    instruction.second_type = decoder.take_type();
    instruction.count = opcode == "dp4a" ? 4 : 2;
    instruction.mode = opcode == "dp4a" ? 0 : 2 * decoder.take_one({"lo", "hi"});
    decoder.compute(each_lane<dot_product>, {type, type, type});
  } else if ((opcode == "min" || opcode == "max") && type.is_signed() && type.bits == 32 && decoder.take("relu")) {
    const Handler least = lanewise([](int32_t a, int32_t b) { return std::max(std::min(a, b), 0); });
    const Handler most = lanewise([](int32_t a, int32_t b) { return std::max({a, b, 0}); });
    decoder.compute(opcode == "min" ? least : most, {type, type});
  } else if (const Handler handler = binary_handler(opcode, type)) {
    decoder.compute(handler, {type, type});
  } else {
    return false;
  }
  return true;
}

}  // namespace tileweave::sim
