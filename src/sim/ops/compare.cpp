#include "sim/ops/floats.h"
#include "sim/ops/lanewise.h"

namespace tileweave::sim {
namespace {

// A comparison is the set of outcomes for which it is true.
constexpr uint32_t kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

enum class Combine : uint8_t { And, Or, Xor };

template <class T>
bool compare(uint32_t accepted, T a, T b) {
  return (accepted & (a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered)) != 0;
}

bool compare_element(const Instruction& instruction, uint64_t a, uint64_t b, int element) {
  const Type type = instruction.source_type;
  if (type.is_float()) {
    const bool flush = instruction.flush_subnormals;
    return compare(instruction.mode, read_float(type, a, element, flush), read_float(type, b, element, flush));
  }
  const uint64_t bias = type.is_signed() ? uint64_t{1} << 63 : 0;
  return compare(instruction.mode, extend(a, type.bits, type.is_signed()) ^ bias,
                 extend(b, type.bits, type.is_signed()) ^ bias);
}

bool combine(const Instruction& instruction, bool comparison, uint64_t predicate) {
  const bool other = ((predicate & 1) != 0) != instruction.inputs[2].negated;
  const auto how = static_cast<Combine>(instruction.count);
  return how == Combine::And ? comparison && other : how == Combine::Or ? comparison || other : comparison != other;
}

void set_predicates(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const int lane : LanesOf{lanes}) {
    const uint64_t a = warp.get(instruction.inputs[0], lane), b = warp.get(instruction.inputs[1], lane);
    const uint64_t other = warp.get(instruction.inputs[2], lane);
    const bool first = compare_element(instruction, a, b, 0);
    const bool second = instruction.source_type.count == 2 ? compare_element(instruction, a, b, 1) : !first;
    warp.put(instruction.outputs[0], lane, combine(instruction, first, other) ? 1 : 0);
    warp.put(instruction.outputs[1], lane, combine(instruction, second, other) ? 1 : 0);
  }
}

uint64_t set_value(const Instruction& instruction, const InputBits& in) {
  const Type type = instruction.type;
  const int width = type.bits / instruction.source_type.count;
  const uint64_t truth = type.is_float() ? write_float(type, 1.0) : extend(~uint64_t{0}, width, false);
  uint64_t result = 0;
  for (int element = 0; element < instruction.source_type.count; ++element) {
    if (combine(instruction, compare_element(instruction, in[0], in[1], element), in[2]))
      result |= truth << (element * width);
  }
  return result;
}

template <class T>
void set_predicate(Warp& warp, const Instruction& instruction, Mask lanes) {
  const Slot *a = warp.source(instruction.inputs[0]), *b = warp.source(instruction.inputs[1]);
  const uint32_t accepted = instruction.mode;
  Slot result;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    result.lane[lane] = compare(accepted, read_lane<T>(a, lane), read_lane<T>(b, lane)) ? 1 : 0;
  }
  copy_lanes(*warp.destination(instruction.outputs[0]), result, lanes);
}

uint64_t select_by_sign(const Instruction& instruction, const InputBits& in) {
  return compare_element(instruction, in[2], 0, 0) ? in[0] : in[1];
}

uint32_t take_comparison(Decoder& decoder) {
  // In the order of their sets of outcomes, from 1 to 14.
  if (const auto index = decoder.take_any(
          {"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"})) {
    return *index + 1;
  }
  return std::array{kLess, kLess | kEqual, kGreater, kGreater | kEqual}[decoder.take_one({"lo", "ls", "hi", "hs"})];
}

void decode_comparison(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  const bool sets_predicate = decoder.opcode() == "setp";
  instruction.mode = take_comparison(decoder);
  const auto combination = decoder.take_any({"and", "or", "xor"});
  instruction.count = combination.value_or(0);
  instruction.flush_subnormals = decoder.take("ftz");
  if (!sets_predicate) instruction.type = decoder.take_type();
  const Type type = instruction.source_type = decoder.take_type();

  const bool is_simple = sets_predicate && !combination && decoder.peek().kind != ptx::Argument::Kind::Pair;
  if (is_simple && !type.is_float()) {
    return decoder.compute(by_integer_type(type, []<class T>(T) -> Handler { return set_predicate<T>; }), {type, type});
  }
  if (is_simple && type.is(Scalar::Float32) && !instruction.flush_subnormals) {
    return decoder.compute(set_predicate<float>, {type, type});
  }
  instruction.pure = true;
  instruction.run = sets_predicate ? set_predicates : each_lane<set_value>;
  sets_predicate ? decoder.output_pair() : decoder.output();
  decoder.input(type);
  decoder.input(type);
  combination ? decoder.input() : decoder.input_constant(1);
}

}  // namespace

bool decode_compare(Decoder& decoder) {
  Instruction& instruction = decoder.instruction;
  if (decoder.opcode() == "setp" || decoder.opcode() == "set") {
    decode_comparison(decoder);
  } else if (decoder.opcode() == "selp") {
    const Type type = decoder.take_type();
    const auto choose = []<class T>(T) { return lanewise([](T a, T b, uint32_t c) { return (c & 1) != 0 ? a : b; }); };
    decoder.compute(by_width(type, choose), {type, type, *parse_type("pred")});
    if (instruction.inputs[2].negated) std::swap(instruction.inputs[0], instruction.inputs[1]);
  } else if (decoder.opcode() == "slct") {
    const Type type = decoder.take_type();
    instruction.source_type = decoder.take_type();
    instruction.flush_subnormals = decoder.take("ftz");
    instruction.mode = kGreater | kEqual;
    decoder.compute(each_lane<select_by_sign>, {type, type, instruction.source_type});
  } else {
    return false;
  }
  return true;
}

}  // namespace tileweave::sim
