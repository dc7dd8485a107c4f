#include "nvidia/codegen/software_floats.h"

#include <bit>
#include <cmath>

#include "nvidia/codegen/values.h"
#include "support/number_formats.h"
#include "support/text.h"

namespace tileweave::codegen {
namespace {

using ir::CastMode;

/// The shape of a format, read off its encodings of a few numbers.
struct Layout {
  explicit Layout(DType type)
      : scalar(type.scalar),
        padding(scalar == Scalar::TFloat32 ? 13 : 0),
        mantissa_bits(std::countr_zero(code(2) - code(1))),
        bias(static_cast<int>(code(1) >> mantissa_bits)),
        sign(code(-1) - code(1)),
        largest(code(largest_finite(scalar))) {}

  uint64_t code(double value) const { return encode_float(scalar, value) >> padding; }
  bool has_negative_zero() const { return code(-0.0) != 0; }
  bool has_infinity() const { return std::isinf(decode_float(scalar, code(INFINITY) << padding)); }

  Scalar scalar;
  int padding, mantissa_bits, bias;
  uint64_t sign, largest;
};

/// What to add to `significand` before the bits under `dropped` are cut off.
std::string_view increment(CastMode mode) {
  switch (mode) {
    case CastMode::TowardZero: return "0";
    case CastMode::Up: return "(sign ? 0 : dropped)";
    case CastMode::Down: return "(sign ? dropped : 0)";
    case CastMode::Stochastic: return "(b & dropped)";
    default: return "(dropped >> 1) + (significand >> shift & 1)";
  }
}

/// Whether a finite value that is too large stops at the largest one.
std::string_view stays_finite(CastMode mode) {
  switch (mode) {
    case CastMode::TowardZero: return "bits < 0x7f800000";
    case CastMode::Up: return "sign && bits < 0x7f800000";
    case CastMode::Down: return "!sign && bits < 0x7f800000";
    default: return "false";
  }
}

std::string exponent_only_encoder(CastMode mode) {
  const bool truncates = mode == CastMode::TowardZero || mode == CastMode::Down;
  const char* carry = mode == CastMode::Stochastic ? "(b & 0x7fffff)"
                      : mode == CastMode::Up       ? "0x7fffff"
                      : truncates                  ? "0"
                                                   : "0x400000";
  return format(
      "unsigned bits = __float_as_uint(a) & 0x7fffffff;\n"
      "if (bits > 0x7f800000) return {{0xff}};\n"
      "if (bits < 0x800000) bits = bits < 0x400000 ? 0 : bits * 2 - 0x800000;\n"
      "return {{(unsigned char)min((bits + {}) >> 23, {}u)}};",
      carry, mode == CastMode::Unsaturated ? 255 : 254);
}

std::string overflow_code(const Layout& layout, DType type, CastMode mode) {
  std::string largest = "sign | " + hexadecimal(layout.largest);
  if (type.bits() == 4 || (type.bits() == 8 && mode != CastMode::Unsaturated)) return largest;
  if (!layout.has_infinity()) return hexadecimal(layout.code(NAN));
  return format("{} ? {} : sign | {}", stays_finite(mode), largest, hexadecimal(layout.code(INFINITY)));
}

}  // namespace

std::string encoder_body(Prelude& prelude, DType type, CastMode mode) {
  if (type.scalar == Scalar::Float8E8M0) return exponent_only_encoder(mode);
  const Layout layout(type);
  std::string body = format(
      "const unsigned bits = __float_as_uint(a) & 0x7fffffff, sign = __float_as_int(a) < 0 ? {} : 0;\n"
      "const unsigned significand = bits < 0x800000 ? bits : (bits & 0x7fffff) | 0x800000;\n"
      "const int exponent = max((int)(bits >> 23), 1) - {};\n"
      "const int shift = min({} + max(1 - exponent, 0), 31);\n"
      "const unsigned dropped = (1u << shift) - 1;\n"
      "const unsigned magnitude = (max(exponent - 1, 0) << {}) + ((significand + {}) >> shift);\n"
      "unsigned code = {};\n"
      "if (magnitude > {}) code = {};\n"
      "if (bits > 0x7f800000) code = {};\n",
      hexadecimal(layout.sign), 127 - layout.bias, 23 - layout.mantissa_bits, layout.mantissa_bits, increment(mode),
      layout.has_negative_zero() ? "sign | magnitude" : "magnitude ? sign | magnitude : 0", hexadecimal(layout.largest),
      overflow_code(layout, type, mode), hexadecimal(layout.code(NAN)));
  const Code code{"code", kUInt32};
  const Code padded = layout.padding == 0 ? code : infix(code, "<<", number(layout.padding), kUInt32);
  return body + format("return {};", from_bits(prelude, padded, type));
}

std::string decoder_body(DType type) {
  if (type.scalar == Scalar::Float8E8M0) {
    return "return __uint_as_float(a.bits == 0 ? 0x400000 : a.bits == 0xff ? 0x7fffffff : a.bits << 23);";
  }
  const Layout layout(type);
  std::string body = format("const unsigned magnitude = a.bits & {};\n", hexadecimal(layout.sign - 1));
  if (type.bits() == 8) {
    const std::string is_nan = layout.has_negative_zero() ? "magnitude == 0x7f" : "a.bits == 0x80";
    body += format("if ({}) return __uint_as_float(0x7fffffff);\n", is_nan);
  }
  return body +
         format(
             "const unsigned bits = magnitude < {} ? __float_as_uint(magnitude * {}f) : (magnitude + {}) << {};\n"
             "return __uint_as_float(bits | (a.bits & {}u) << {});",
             1 << layout.mantissa_bits, decode_float(type.scalar, 1), (127 - layout.bias) << layout.mantissa_bits,
             23 - layout.mantissa_bits, hexadecimal(layout.sign), 32 - type.bits());
}

}  // namespace tileweave::codegen
