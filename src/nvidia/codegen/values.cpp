#include "nvidia/codegen/values.h"

#include <array>
#include <charconv>
#include <cmath>

#include "support/error.h"
#include "support/number_formats.h"

namespace tileweave::codegen {
namespace {

Code member(const Code& value, const std::string& name, DType type) {
  return {format("{}.{}", enclosed(value, Precedence::Primary), name), type};
}

Code braced(Prelude& prelude, DType type, const std::vector<Code>& members) {
  return {format("{}{{{}}}", prelude.type(type), join(members)), type};
}

template <class Float>
std::string shortest_digits(Float value) {
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

Code word_of(const Code& vector, int index) {
  return member(vector, format("word[{}]", index), word_type(vector.type));
}

Code to_register(Prelude& prelude, const Code& value) {
  const DType type = register_type(value.type);
  return type.is_float() ? value : c_cast(prelude, to_bits(prelude, value), type);
}

}  // namespace

Code int_literal(Prelude& prelude, DType type, int64_t value) {
  if (type.is_bool()) return {value != 0 ? "true" : "false", type};
  if (type.bits() < 32 || type.is_handle()) return prefix(format("({})", prelude.type(type)), number(value), type);
  if (type.is_unsigned_int()) {
    const auto bits = static_cast<uint64_t>(value);
    return {(bits > 0xFFFFF ? hexadecimal(bits) : std::to_string(bits)) + (type == kUInt64 ? "ULL" : "u"), type};
  }
  // C++ has no literal for the least value.
  if (value == (type == kInt64 ? INT64_MIN : INT32_MIN))
    return infix(int_literal(prelude, type, value + 1), "-", number(1), type);
  return {format("{}{}", value, type == kInt64 ? "LL" : ""), type, number(value).precedence};
}

Code float_literal(Prelude& prelude, DType type, double value) {
  if (is_narrow_float(type)) {
    const uint64_t bits = encode_float(type.scalar, value);
    return braced(prelude, type, {{bits == 0 && value == 0 ? "" : format("{} /* {} */", hexadecimal(bits), value)}});
  }
  if (std::signbit(value) && !std::isnan(value)) return prefix("-", float_literal(prelude, type, -value), type);
  if (std::isfinite(value)) {
    return {type == kFloat64 ? shortest_digits(value) : shortest_digits(static_cast<float>(value)) + "f", type};
  }
  const Code special = prelude.call(std::isnan(value) ? "not_a_number" : "infinity", kFloat32, {}, [&](const auto&) {
    return format("return __uint_as_float({});", hexadecimal(encode_float(Scalar::Float32, value)));
  });
  return c_cast(prelude, special, type);
}

Code c_cast(Prelude& prelude, const Code& value, DType type) {
  if (value.type == type) return value;
  Code operand = value;
  if (type.scalar == Scalar::UInt4) operand = infix(value, "&", number(15), kInt32);
  if (type.scalar == Scalar::Int4) {
    const Code high = prefix("(signed char)", infix(value, "<<", number(4), kInt32), kInt32);
    operand = infix(high, ">>", number(4), kInt32);
  }
  return prefix(format("({})", prelude.type(type)), operand, type);
}

Code to_bits(Prelude& prelude, const Code& value) {
  const DType type = value.type;
  const DType bits = unsigned_type(type.bits());
  if (is_packed(type) && word_type(type).bytes() == type.bytes()) return word_of(value, 0);
  if (type.lanes > 1) return reinterpret(prelude, value, bits);
  if (is_narrow_float(type)) return member(value, "bits", bits);
  if (type == kFloat64) return c_cast(prelude, call("__double_as_longlong", {value}, kInt64), bits);
  if (type.is_float()) return call("__float_as_uint", {value}, bits);
  return c_cast(prelude, type.scalar == Scalar::Int4 ? infix(value, "&", number(15), kInt32) : value, bits);
}

Code from_bits(Prelude& prelude, const Code& bits, DType type) {
  const DType exact = type.bits() == 4 ? DType{Scalar::UInt4} : unsigned_type(type.bits());
  if (type.is_bool() && type.lanes == 1) return infix(c_cast(prelude, bits, exact), "!=", number(0), type);
  if (type.lanes == 1 && !type.is_float()) return c_cast(prelude, bits, type);
  const Code low = c_cast(prelude, bits, exact);
  if (type.lanes > 1 && !(is_packed(type) && word_type(type) == exact)) return reinterpret(prelude, low, type);
  if (type.scalar_bits() < 32) return braced(prelude, type, {low});
  return call(type == kFloat64 ? "__longlong_as_double" : "__uint_as_float", {low}, type);
}

Code reinterpret(Prelude& prelude, const Code& value, DType type) {
  const auto is_one_word = [](DType t) { return t.lanes == 1 || (is_packed(t) && word_type(t).bytes() == t.bytes()); };
  if (value.type == type) return value;
  if (is_one_word(value.type) && is_one_word(type)) return from_bits(prelude, to_bits(prelude, value), type);
  return bit_cast(prelude, value, prelude.type(type), type);
}

Code bit_cast(Prelude& prelude, const Code& value, const std::string& type_name, DType type) {
  prelude.define("bit_cast", R"(
template <class To, class From>
TW_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
})");
  return call(format("tw::bit_cast<{}>", type_name), {value}, type);
}

Code slice(Prelude& prelude, const Code& vector, int first, int count) {
  const DType type = vector.type.with_lanes(count);
  if (type == vector.type) return vector;
  if (count == 1 && !is_packed(vector.type)) return member(vector, format("lane[{}]", first), type);
  const int word_bits = word_type(vector.type).bits();
  if (!is_packed(vector.type) || type.bits() > word_bits) {
    std::vector<Code> parts;
    const int step = is_packed(type) ? word_bits / type.scalar_bits() : 1;
    for (int lane = first; lane < first + count; lane += step) parts.push_back(slice(prelude, vector, lane, step));
    return concatenate(prelude, parts);
  }
  const int position = first * type.scalar_bits();
  const Code word = word_of(vector, position / word_bits);
  const int shift = position % word_bits;
  return from_bits(prelude, shift == 0 ? word : infix(word, ">>", number(shift), kInt32), type);
}

Code concatenate(Prelude& prelude, const std::vector<Code>& parts) {
  const DType part_type = parts[0].type;
  const DType type = part_type.with_lanes(part_type.lanes * static_cast<int>(parts.size()));
  if (parts.size() == 1) return parts[0];
  const DType word = word_type(type);
  const int step = is_packed(type) ? word.bits() / type.scalar_bits() : 1;
  if (part_type.lanes > step) {
    const std::string name = format("join_{}_from_{}", short_name(type), short_name(part_type));
    return prelude.call(name, type, parts, [&](const std::vector<Code>& parameters) {
      std::vector<Code> pieces;
      for (const Code& part : parameters) {
        for (int lane = 0; lane < part_type.lanes; lane += step) pieces.push_back(slice(prelude, part, lane, step));
      }
      return format("return {};", concatenate(prelude, pieces));
    });
  }
  if (!is_packed(type)) return braced(prelude, type, parts);
  std::vector<Code> words;
  for (size_t i = 0; i < parts.size(); ++i) {
    const int shift = static_cast<int>(i) * part_type.bits() % word.bits();
    const Code bits = to_bits(prelude, parts[i]);
    if (shift == 0) {
      words.push_back(bits);
    } else {
      words.back() =
          infix(words.back(), "|", infix(c_cast(prelude, bits, kUInt32), "<<", number(shift), kUInt32), kUInt32);
    }
  }
  for (Code& each : words) each = c_cast(prelude, each, word);
  return braced(prelude, type, words);
}

Code broadcast(Prelude& prelude, const Code& value, int lanes) {
  const DType type = value.type.with_lanes(lanes);
  return prelude.call("broadcast_" + short_name(type), type, {value}, [&](const std::vector<Code>& parameters) {
    return format("return {};", concatenate(prelude, std::vector<Code>(lanes, parameters[0])));
  });
}

Code lanewise(Prelude& prelude, const std::string& name, DType result, const std::vector<Code>& args, int step,
              const std::function<Code(const std::vector<Code>&)>& operation) {
  return prelude.call(name, result, args, [&](const std::vector<Code>& parameters) {
    std::vector<Code> parts;
    for (int lane = 0; lane < result.lanes; lane += step) {
      std::vector<Code> operands;
      operands.reserve(parameters.size());
      for (const Code& each : parameters)
        operands.push_back(each.type.lanes == 1 ? each : slice(prelude, each, lane, step));
      parts.push_back(operation(operands));
    }
    return format("return {};", concatenate(prelude, parts));
  });
}

DType register_type(DType type) {
  return type == kFloat32 || type == kFloat64 ? type : unsigned_type(std::max(type.bits(), 16));
}

std::string asm_operand(const Code& value, std::string_view access) {
  const int bits = value.type.bits();
  const char* letter = value.type.is_float() ? (bits == 64 ? "d" : "f") : bits == 64 ? "l" : bits == 32 ? "r" : "h";
  return format("\"{}{}\"({})", access, letter, value);
}

Code instruction(Prelude& prelude, const std::string& name, std::string_view instruction, DType result,
                 const std::vector<Code>& args) {
  return prelude.call(name, result, args, [&](const std::vector<Code>& parameters) {
    const Code out{"result", register_type(result)};
    std::vector<std::string> inputs;
    std::string operands = "%0";
    for (const Code& parameter : parameters) {
      inputs.push_back(asm_operand(to_register(prelude, parameter)));
      operands += format(", %{}", inputs.size());
    }
    return format("{} result;\nasm(\"{} {};\" : {} : {});\nreturn {};", prelude.type(out.type), instruction, operands,
                  asm_operand(out, "="), join(inputs), out.type.is_float() ? out : from_bits(prelude, out, result));
  });
}

}  // namespace tileweave::codegen
