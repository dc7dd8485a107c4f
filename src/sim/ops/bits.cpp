#include <algorithm>

#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

uint64_t low_bits(uint64_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }
uint64_t unsigned_input(const Instruction& instruction, uint64_t bits) {
  return bits & low_bits(instruction.type.bits);
}

uint64_t count_ones(const Instruction& instruction, const InputBits& in) {
  return std::popcount(unsigned_input(instruction, in[0]));
}

uint64_t count_leading_zeros(const Instruction& instruction, const InputBits& in) {
  return instruction.type.bits - std::bit_width(unsigned_input(instruction, in[0]));
}

uint64_t find_top_bit(const Instruction& instruction, const InputBits& in) {
  const Type type = instruction.type;
  const bool negative = type.is_signed() && (in[0] >> (type.bits - 1) & 1) != 0;
  const uint64_t width = std::bit_width(unsigned_input(instruction, negative ? ~in[0] : in[0]));
  if (width == 0) return 0xffffffff;
  return instruction.mode != 0 ? type.bits - width : width - 1;
}

/// `fns`: the position of the `n`th set bit from `base` on, upwards or downwards. For an `n` of 0, only `base` counts.
uint64_t find_nth_bit(const Instruction& /*instruction*/, const InputBits& in) {
  const auto n = static_cast<int32_t>(in[2]);
  int64_t wanted = std::max<int64_t>(std::abs(int64_t{n}), 1);
  for (auto position = static_cast<uint32_t>(in[1]); position<32; position += n> 0 ? 1 : -1) {
    if ((in[0] >> position & 1) != 0 && --wanted == 0) return position;
    if (n == 0) break;
  }
  return 0xffffffff;
}

uint64_t reverse(const Instruction& instruction, const InputBits& in) {
  uint64_t result = 0;
  for (int bit = 0; bit < instruction.type.bits; ++bit) result = result << 1 | (in[0] >> bit & 1);
  return result;
}

uint64_t extract_field(const Instruction& instruction, const InputBits& in) {
  const uint64_t bits = instruction.type.bits, start = in[1] & 0xff, length = in[2] & 0xff;
  const uint64_t inside = start >= bits ? 0 : std::min(length, bits - start);
  const uint64_t field = inside == 0 ? 0 : in[0] >> start & low_bits(inside);
  const bool negative =
      instruction.type.is_signed() && length > 0 && (in[0] >> (std::min(start + length, bits) - 1) & 1) != 0;
  return negative ? field | ~low_bits(inside) : field;
}

uint64_t insert_field(const Instruction& instruction, const InputBits& in) {
  const uint64_t start = in[2] & 0xff;
  if (start >= instruction.type.bits) return in[1];
  const uint64_t field = low_bits(in[3] & 0xff) << start;
  return (in[1] & ~field) | (in[0] << start & field);
}

uint64_t clamped_or_wrapped(const Instruction& instruction, uint64_t amount) {
  return instruction.saturate ? std::min<uint64_t>(static_cast<uint32_t>(amount), 32) : amount & 31;
}

uint64_t funnel_shift(const Instruction& instruction, const InputBits& in) {
  const uint64_t both = in[1] << 32 | static_cast<uint32_t>(in[0]), amount = clamped_or_wrapped(instruction, in[2]);
  return instruction.mode == 0 ? both << amount >> 32 : both >> amount;
}

uint64_t bit_mask(const Instruction& instruction, const InputBits& in) {
  return low_bits(clamped_or_wrapped(instruction, in[1])) << clamped_or_wrapped(instruction, in[0]);
}

uint64_t extend_field(const Instruction& instruction, const InputBits& in) {
  const int bits = static_cast<int>(clamped_or_wrapped(instruction, in[1]));
  return bits == 0 ? 0 : extend(in[0], bits, instruction.type.is_signed());
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  const uint64_t bytes = uint64_t{b} << 32 | a;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = bytes >> (selectors & 7) * 8 & 0xff;
    result |= ((selectors & 8) != 0 ? (byte >> 7) * 0xff : byte) << i * 8;
  }
  return result;
}

uint64_t permute_by_mode(const Instruction& instruction, const InputBits& in) {
  static constexpr uint32_t kSelectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123}, {0x0000, 0x1111, 0x2222, 0x3333},
      {0x3210, 0x3211, 0x3222, 0x3333}, {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232},
  };
  return permute(in[0], in[1], kSelectors[instruction.mode][in[2] & 3]);
}

uint32_t apply_truth_table(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    result |=
        (0 - (table >> row & 1)) & ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
  }
  return result;
}

Handler logic_handler(std::string_view opcode, Type type) {
  return by_width(type, [&]<class T>(T) -> Handler {
    if (opcode == "and") return lanewise([](T a, T b) -> T { return a & b; });
    if (opcode == "or") return lanewise([](T a, T b) -> T { return a | b; });
    if (opcode == "xor") return lanewise([](T a, T b) -> T { return a ^ b; });
    if (opcode == "shl") return lanewise([](T a, uint32_t b) -> T { return b < sizeof(T) * 8 ? a << b : 0; });
    return nullptr;
  });
}

Handler shift_right_handler(Type type) {
  return by_integer_type(type, []<class T>(T) {
    return lanewise([](T a, uint32_t b) -> T {
      constexpr uint32_t kLast = sizeof(T) * 8 - 1;
      return std::is_signed_v<T> || b <= kLast ? a >> std::min(b, kLast) : 0;
    });
  });
}

bool decode_field(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  const Type type = instruction.type;
  if (opcode == "shf" || opcode == "bmsk" || opcode == "szext")
    instruction.saturate = decoder.take_one({"wrap", "clamp"}) == 1;
  if (opcode == "bfe") {
    decoder.compute(each_lane<extract_field>, {type, kB32, kB32});
  } else if (opcode == "bfi") {
    decoder.compute(each_lane<insert_field>, {type, type, kB32, kB32});
  } else if (opcode == "shf") {
    instruction.mode = decoder.take_one({"l", "r"});
    decoder.compute(each_lane<funnel_shift>, {type, type, kB32});
  } else if (opcode == "bmsk" || opcode == "szext") {
    decoder.compute(opcode == "bmsk" ? each_lane<bit_mask> : each_lane<extend_field>, {type, kB32});
  } else if (opcode == "prmt") {
    const auto mode = decoder.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
    instruction.mode = mode.value_or(0);
    const Handler plain = lanewise([](uint32_t a, uint32_t b, uint32_t c) { return permute(a, b, c); });
    decoder.compute(mode ? each_lane<permute_by_mode> : plain, {type, type, type});
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool decode_bits(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode();
  const Type type = decoder.instruction.type;
  if (const Handler handler = logic_handler(opcode, type)) {
    decoder.compute(handler, {type, type});
    for (const Operand& input : decoder.instruction.inputs) decoder.require(!input.negated);
  } else if (opcode == "shr") {
    decoder.compute(shift_right_handler(type), {type, kB32});
  } else if (opcode == "not") {
    decoder.compute(by_width(type, []<class T>(T) { return lanewise([](T a) -> T { return ~a; }); }), {type});
  } else if (opcode == "cnot") {
    decoder.compute(by_integer_type(type, []<class T>(T) { return lanewise([](T a) -> T { return a == 0; }); }),
                    {type});
  } else if (opcode == "lop3") {
    const auto apply = [](uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
      return apply_truth_table(a, b, c, table);
    };
    decoder.compute(lanewise(apply), {type, type, type, kB32});
  } else if (opcode == "popc" || opcode == "clz") {
    decoder.compute(opcode == "popc" ? each_lane<count_ones> : each_lane<count_leading_zeros>, {type});
  } else if (opcode == "bfind") {
    decoder.instruction.mode = decoder.take("shiftamt") ? 1 : 0;
    decoder.compute(each_lane<find_top_bit>, {type});
  } else if (opcode == "fns") {
    decoder.compute(each_lane<find_nth_bit>, {type, kB32, kB32});
  } else if (opcode == "brev") {
    decoder.compute(each_lane<reverse>, {type});
  } else {
    return decode_field(decoder);
  }
  return true;
}

}  // namespace tileweave::sim
