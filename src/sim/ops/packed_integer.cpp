#include <algorithm>
#include <cstdlib>

#include "sim/ops/lanewise.h"

/// Arithmetic on the halves or bytes of a word, which `__vadd2`, `__vsadu4` and their kin compile to.
namespace tileweave::sim {
namespace {

enum class Operation : uint8_t { Add, Min, Max };

uint64_t combine_halves(const Instruction& instruction, const InputBits& in) {
  const auto operation = static_cast<Operation>(instruction.mode);
  uint64_t result = 0;
  for (const int shift : {0, 16}) {
    const auto half = [&](int i) {
      return static_cast<int64_t>(extend(in[i] >> shift, 16, instruction.type.is_signed()));
    };
    const int64_t a = half(0), b = half(1);
    const int64_t value = operation == Operation::Add   ? a + b
                          : operation == Operation::Min ? std::min(a, b)
                                                        : std::max(a, b);
    result |= static_cast<uint64_t>(instruction.relu && value < 0 ? 0 : value & 0xffff) << shift;
  }
  return result;
}

/// The distances between elements of `count` bits: side by side or, if `mode` is set, added to the third input.
uint64_t distances(const Instruction& instruction, const InputBits& in) {
  const int bits = static_cast<int>(instruction.count);
  uint64_t result = instruction.mode != 0 ? in[2] : 0;
  for (int shift = 0; shift < 32; shift += bits) {
    const auto element = [&](int i) { return static_cast<int64_t>(extend(in[i] >> shift, bits, false)); };
    result += static_cast<uint64_t>(std::abs(element(0) - element(1))) << (instruction.mode != 0 ? 0 : shift);
  }
  return result;
}

}  // namespace

bool decode_packed_integer(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const std::string_view opcode = decoder.opcode();
  if (opcode == "vabsdiff2" || opcode == "vabsdiff4") {
    decoder.require(decoder.take("u32") && decoder.take("u32") && decoder.take("u32"));
    instruction.count = opcode == "vabsdiff2" ? 16 : 8;
    instruction.mode = decoder.take("add") ? 1 : 0;
    decoder.compute(each_lane<distances>, {kB32, kB32, kB32});
    return true;
  }
  if (opcode != "add" && opcode != "min" && opcode != "max") return false;
  const auto type = decoder.take_any({"u16x2", "s16x2"});
  if (!type) return false;
  instruction.type = *parse_type(*type == 0 ? "u16" : "s16");
  instruction.mode = static_cast<uint32_t>(opcode == "add"   ? Operation::Add
                                           : opcode == "min" ? Operation::Min
                                                             : Operation::Max);
  instruction.relu = decoder.take("relu");
  decoder.compute(each_lane<combine_halves>, {kB32, kB32});
  return true;
}

}  // namespace tileweave::sim
